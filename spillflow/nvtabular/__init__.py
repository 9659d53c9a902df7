"""The drop-in for NVTabular: `import spillflow.nvtabular as nvt`."""

from spillflow.api.nvtabular.dataset import Dataset
from spillflow.api.nvtabular.schema import ColumnSchema, Schema, Tags
from spillflow.api.nvtabular.workflow import Workflow
from spillflow.api.output import Shuffle
from spillflow.nvtabular import io, ops, utils, workflow
from spillflow.ops.graph import ColumnSelector, Subgraph
from spillflow.ops.graph import Node as WorkflowNode

ColumnGroup = ColumnSelector

__all__ = [
    "ColumnGroup",
    "ColumnSchema",
    "ColumnSelector",
    "Dataset",
    "Schema",
    "Shuffle",
    "Subgraph",
    "Tags",
    "Workflow",
    "WorkflowNode",
    "io",
    "ops",
    "utils",
    "workflow",
]
