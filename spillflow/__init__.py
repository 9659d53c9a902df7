"""GPU data pipelines: ingest, validate, transform, export."""

import importlib
from typing import TYPE_CHECKING, Any

from spillflow.core.version import __version__

if TYPE_CHECKING:
    from spillflow import ops
    from spillflow.api.dataset import Dataset
    from spillflow.api.output import Shuffle
    from spillflow.api.sql import query
    from spillflow.api.workflow import Workflow
    from spillflow.ops.graph import ColumnSelector, Subgraph
    from spillflow.ops.schema import ColumnSchema, Schema, Tags, get_embedding_sizes
    from spillflow.runtime import Runtime

__all__ = [
    "ColumnSchema",
    "ColumnSelector",
    "Dataset",
    "Runtime",
    "Schema",
    "Shuffle",
    "Subgraph",
    "Tags",
    "Workflow",
    "__version__",
    "get_embedding_sizes",
    "ops",
    "query",
]

# Loaded on first use, so that the command line starts without pyarrow and Dask.
_HOMES = {
    "Dataset": "api.dataset",
    "Runtime": "runtime",
    "Shuffle": "api.output",
    "Workflow": "api.workflow",
    "query": "api.sql",
    **dict.fromkeys(["ColumnSelector", "Subgraph"], "ops.graph"),
    **dict.fromkeys(["ColumnSchema", "Schema", "Tags", "get_embedding_sizes"], "ops.schema"),
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module("spillflow.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'spillflow' has no attribute {name!r}")
    return getattr(importlib.import_module(f"spillflow.{_HOMES[name]}"), name)
