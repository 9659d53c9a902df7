"""NVTabular's `Workflow`."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import cloudpickle
import fsspec
import pandas as pd
import pyarrow as pa

from spillflow import ops
from spillflow.api import dataset as core_dataset
from spillflow.api import saving
from spillflow.api import workflow as core
from spillflow.api.nvtabular.dataset import Dataset
from spillflow.api.nvtabular.operators import Categorify
from spillflow.api.nvtabular.schema import Schema, needs_all, standard_tags
from spillflow.api.output import replacing
from spillflow.api.transformed import keeps_rows
from spillflow.core.errors import ConfigError
from spillflow.engine.statistics import COUNT
from spillflow.ops.categorify import FIRST_BUCKET
from spillflow.ops.graph import Node
from spillflow.ops.udf import NumpyBacked, numpy_backed
from spillflow.plan.graphs import Graph


class Workflow(core.Workflow):
    """Spillflow's, with NVTabular's tags, schemas and files, and plain pandas on a CPU."""

    def __init__(self, output_node: Any, client: Any = None) -> None:
        super().__init__(Node.of(output_node).rewritten(_as_in_nvtabular), client)

    @staticmethod
    def _dataset_type() -> type[core_dataset.Dataset]:
        return Dataset

    @property
    def graph(self) -> Self:
        """Has `output_node` and the schemas, as the workflow itself does."""
        return self

    @property
    def input_schema(self) -> Schema:
        """The columns that fitting reads."""
        return Schema(super().input_schema)

    @property
    def output_schema(self) -> Schema:
        """The columns that `transform` gives, with their tags and properties."""
        return Schema(super().output_schema)

    @property
    def input_dtypes(self) -> dict[str, Any]:
        """The NumPy types of `input_schema`."""
        return {name: self.input_schema[name].dtype for name in super().input_dtypes}

    @property
    def output_dtypes(self) -> dict[str, Any]:
        """The NumPy types of `output_schema`."""
        return {name: self.output_schema[name].dtype for name in super().output_dtypes}

    def fit(self, dataset: Any) -> Self:
        """Learns the operators' state anew, and writes the vocabularies under their `out_path`."""
        super().fit(dataset)._write_vocabularies()
        return self

    def grow(self, dataset: Any) -> Self:
        """Gives new values the next free ids, and writes the vocabularies again."""
        super().grow(dataset)._write_vocabularies()
        return self

    def transform(self, data: Any) -> Any:
        """A lazy dataset for a dataset. Anything else is answered in kind, here and now."""
        result = super().transform(data)
        if isinstance(data, Dataset) and keeps_rows(self._fitted_plan()):
            result.origin = data.origin
        return numpy_backed(result)

    def inverse_transform(self, data: Any) -> Any:
        """Turns the ids that Categorify gave back into values."""
        return numpy_backed(super().inverse_transform(data))

    def save(
        self,
        path: str | os.PathLike[str],
        modules_byvalue: Iterable[ModuleType] | None = None,
        *,
        allow_pickle: bool = False,
    ) -> None:
        """Writes Spillflow's folder, and the vocabularies to its `categories/`.

        With `allow_pickle`, the pickle holds the code of the functions from `modules_byvalue`.
        """
        plan, target = self._fitted_plan(), saving.local_folder(path)
        if modules_byvalue and (isinstance(modules_byvalue, str) or not allow_pickle):
            raise ConfigError("Takes a list of modules, and `allow_pickle`.", ("modules_byvalue",))
        with ExitStack() as registered:
            for module in modules_byvalue or ():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
            pickled = saving.pickled_operators(plan, allow_pickle)
        with replacing(target, shared=True) as folder:
            saving.write(Path(folder), plan, self._state, self._side_sources, pickled)
            self._write_vocabularies(folder)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *arguments: Any, **options: Any) -> Self:
        """Spillflow's `load`. Each `cat_path` is then in the saved folder, if that has the file."""
        workflow = super().load(path, *arguments, **options)

        def in_folder(operator: ops.BaseOperator) -> ops.BaseOperator:
            if type(operator) is not ops.Categorify:
                return operator
            return Categorify(**operator.options(), out_path=os.fspath(path))

        if isinstance(workflow._recipe, Graph) and Path(path, "categories").is_dir():
            workflow._use(workflow._recipe.rewritten(in_folder))
        return workflow

    def _write_vocabularies(self, folder: str | None = None) -> None:
        for call in self._fitted_plan().fitted_calls:
            if isinstance(operator := call.operator, Categorify):
                operator = operator.model_copy(update={"out_path": folder or operator.out_path})
                params, pieces = self._state.params[call.key], self._state.tables[call.key]
                files = _vocabulary_files(
                    pa.concat_tables(pieces.values()), call.key.columns, params
                )
                for kind, frame in files:
                    with fsspec.open(operator.vocabulary_file(params["name"], kind), "wb") as file:
                        frame.to_parquet(file)


def _vocabulary_files(
    table: pa.Table, columns: tuple[str, ...], params: dict[str, Any]
) -> Iterator[tuple[str, pd.DataFrame]]:
    name, first, offset = params["name"], params["first_id"], params["offset"]
    labels = {f"value_{place}": column for place, column in enumerate(columns)}
    unique = table.to_pandas(integer_object_nulls=True)
    unique = unique.rename(columns={"value": name, COUNT: f"{name}_size", **labels})
    yield "unique", unique.set_axis(pd.RangeIndex(offset + first, offset + first + len(unique)))
    observed = int(unique[f"{name}_size"].sum()) if COUNT in table.column_names else None
    meta = {
        "kind": ["pad", "null", "oov", "unique"],
        "offset": [offset + each for each in (0, 1, FIRST_BUCKET, first)],
        "num_indices": [1, 1, first - FIRST_BUCKET, len(unique)],
        "num_observed": pd.array([0, None, None, observed], "Int64"),
    }
    yield "meta", pd.DataFrame(meta)


def _as_in_nvtabular(node: Node) -> Node:
    """Tags get their standard spelling, and functions get plain pandas."""
    if needs_all(node.tags):
        owner, other = map(str, standard_tags(node.tags))
        both = Node("select", (Node("select", node.parents, tags=(owner,)),), tags=(other,))
        return dataclasses.replace(node, tags=()) + both if node.names else both
    operator, changes = node.operator, dict[str, Any]()
    if tags := getattr(operator, "tags", None):
        changes["tags"] = list(map(str, standard_tags(tags)))
    if type(operator) in (ops.LambdaOp, ops.Filter):
        function = getattr(operator, "f", None)
        if function is not None and not isinstance(function, NumpyBacked):
            changes["f"] = NumpyBacked(function)
    if operator is not None and changes:
        operator = operator.model_copy(update=changes)
    tags = tuple(map(str, standard_tags(node.tags)))
    return dataclasses.replace(node, operator=operator, tags=tags)
