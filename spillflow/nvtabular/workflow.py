"""Stands in for `nvtabular.workflow`."""

from spillflow.api.nvtabular.workflow import Workflow
from spillflow.ops.graph import Node as WorkflowNode

__all__ = ["Workflow", "WorkflowNode"]
