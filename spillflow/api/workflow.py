"""Workflows: a graph of operators, and what it has learned."""

import copy
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from distributed import Client

from spillflow.api.bound import Transformed, open_all
from spillflow.api.dataset import Dataset
from spillflow.api.inverse import Decoded
from spillflow.api.learned import Learned
from spillflow.api.output import replacing
from spillflow.api.runtime import remarks_as_warnings
from spillflow.backend import get_backend
from spillflow.core.errors import ConfigError, suggest
from spillflow.core.formats import schema_from_json, schema_to_json
from spillflow.core.urls import is_url
from spillflow.engine import Executor
from spillflow.engine.derived import gather
from spillflow.ops import BaseOperator, DataStats, LambdaOp
from spillflow.ops.graph import Node
from spillflow.ops.options import importable_name
from spillflow.ops.schema import Schema
from spillflow.sinks.choose import existing_output
from spillflow.sinks.manifest import SIDE_FOLDER, STATE_FOLDER
from spillflow.sinks.rollback import require_output
from spillflow.sources import Source
from spillflow.sources.frames.convert import is_cudf, is_frame
from spillflow.sources.frames.metadata import WithMetadata
from spillflow.workflow import Program, fit, load_fitted, save_fitted
from spillflow.workflow.graphs import Graph
from spillflow.workflow.program import Recipe
from spillflow.workflow.saved import load_program

_SOURCES_FOLDER = "sources"
_SCHEMA_FILE = "_schema.json"


class Workflow:
    """Fits a graph to a dataset, and transforms datasets and frames with it.

    Work on datasets goes to `client`, or else the current Dask client, or else this process.
    """

    def __init__(self, output_node: Any, client: Client | None = None) -> None:
        self.client = client
        self._sources: dict[str, Dataset] = {}
        self._recipe: Recipe = Graph(Node.of(output_node)).rewritten(self._with_named_sources)
        self._program: Program | None = None
        self._learned = Learned()

    def _with_named_sources(self, operator: BaseOperator) -> BaseOperator:
        """Tables that an operator was given become named sources, as a pipeline file has them."""
        names = {}
        for option in operator.source_options:
            if (given := getattr(operator, option)) is not None:
                names[option] = f"table_{len(self._sources)}"
                self._sources[names[option]] = Dataset.of(given)
        return operator.model_copy(update=names) if names else operator

    def _compile(self, schema: Schema, params: Mapping[str, Any]) -> Program:
        further = {name: each.schema for name, each in self._sources.items()}
        return self._recipe.compile(schema, further, params)

    # Fitting

    def fit(self, dataset: Any) -> Self:
        """Learns the operators' state anew, with one pass for each level of dependency."""
        data = Dataset.of(dataset)
        columns = self._compile(data.schema, {}).source_columns
        with data.running(self.client) as executor:
            table = data.open(executor, columns)
            further, schemas = open_all(self._sources, executor)
            program = self._recipe.compile(data.annotated(table.schema), schemas, {})
            if len(program.fit_passes) > 1 and not isinstance(data.origin, Transformed | Decoded):
                table = table.cached(executor, "Reading")
            fitted = fit(program, table, executor, further)
            by_row = any(unit.operator.uses_rows for unit in program.units)
            learned = Learned.of(fitted, executor, data.origin.fingerprint() if by_row else None)
        self._adopt(fitted.program, learned)
        return self

    def _adopt(self, program: Program, learned: Learned) -> None:
        self._program, self._learned = program, learned
        for unit in program.units:
            if isinstance(unit.operator, DataStats) and unit.key in learned.params:
                figures = learned.params[unit.key]["figures"]
                unit.operator.output[unit.inputs[0].column.name] = figures

    def fit_schema(self, input_schema: Schema | pa.Schema) -> Self:
        """Checks the graph against the columns, and gives it an `output_schema`, without data."""
        self._program = self._compile(Schema(input_schema), self._learned.params)
        return self

    def fit_transform(self, dataset: Any) -> Any:
        """`fit`, and then `transform` of the same data."""
        return self.fit(dataset).transform(dataset)

    def clear_stats(self) -> None:
        """Forgets what was learned."""
        self._program, self._learned = None, Learned()

    # Transforming

    def transform(self, data: Any) -> Any:
        """A lazy dataset for a dataset. For one frame, a frame of that kind, made here and now."""
        if self._program is None:
            program = self._compile(Dataset.of(data).schema, {})
            for unit in (unit for units in program.fit_passes for unit in units):
                if not isinstance(unit.operator, LambdaOp):
                    raise _not_fitted(unit.operator)
            # Nothing is learned from the values, and at most the types that functions return.
            self.fit(data)
        program = self._fitted_program()

        def make(dataset: Dataset) -> tuple[Source, Schema]:
            origin = Transformed(dataset, program, self._learned, self._sources)
            return origin, origin.program.output_schema

        return self._produce(data, make, all(b.operator.keeps_rows for b in program.barriers))

    def inverse_transform(self, data: Any) -> Any:
        """Turns the ids that Categorify gave back into values. Other columns stay as they are.

        The ids for null and for unseen values give null, and a combo gives each of its columns.
        """
        program = self._fitted_program()
        return self._produce(data, lambda d: (Decoded(d, program, self._learned), Schema()), True)

    def _produce(
        self, data: Any, make: Callable[[Dataset], tuple[Source, Schema]], same_rows: bool
    ) -> Any:
        dataset = Dataset.of(data)
        origin, schema = make(dataset)
        if not is_frame(data):
            client = self.client or dataset.client
            return Dataset(
                origin, part_size=dataset.part_size, cpu=dataset.cpu, schema=schema, client=client
            )
        executor = Executor("gpu" if is_cudf(data) else "cpu", part_size=2**40)
        with remarks_as_warnings(executor):
            table = origin.open(executor, None).table
            (rows,) = executor.compute([gather(executor, table, table.schema.names)], "")
        if isinstance(data, pa.Table):
            return rows.to_arrow()
        native = get_backend(executor.backend).to_native(rows)
        if same_rows and len(native) == len(data):
            native.index = data.index
        return native

    def _fitted_program(self) -> Program:
        if self._program is None:
            raise ConfigError("The workflow has no schema yet. Call `fit` first.")
        for unit in (unit for units in self._program.fit_passes for unit in units):
            if unit.key not in self._learned.params:
                raise _not_fitted(unit.operator)
        return self._program

    # Schemas and parts

    @property
    def input_schema(self) -> Schema:
        """The columns that fitting reads."""
        program = self._program or self._fitted_program()
        return program.input_schema.select_by_name(program.source_columns)

    @property
    def output_schema(self) -> Schema:
        """The columns that `transform` gives, with their tags and properties."""
        return (self._program or self._fitted_program()).output_schema

    @property
    def input_dtypes(self) -> dict[str, pa.DataType]:
        """The Arrow types of `input_schema`."""
        return {column.name: column.type for column in self.input_schema}

    @property
    def output_dtypes(self) -> dict[str, pa.DataType]:
        """The Arrow types of `output_schema`."""
        return {column.name: column.type for column in self.output_schema}

    def remove_inputs(self, input_cols: Iterable[str]) -> Self:
        """Drops the outputs that need these source columns, such as a label. The state stays."""
        graph, names = self._graph(), frozenset(input_cols)
        if self._program is not None:
            self._program.input_schema.select_by_name(names)
        self._use(Graph(graph.root, graph.without | names))
        return self

    def get_subworkflow(self, subgraph_name: str) -> "Workflow":
        """The part of the graph that `Subgraph` gave that name, with its state."""
        graph = self._graph()
        named = {node.names[0]: node for node in graph.root.walk() if node.kind == "subgraph"}
        if subgraph_name not in named:
            raise ConfigError(
                f"No subgraph is named `{subgraph_name}`. {suggest(subgraph_name, named)}"
            )
        part = copy.copy(self)
        part._use(Graph(named[subgraph_name], graph.without))
        return part

    def _graph(self) -> Graph:
        if not isinstance(self._recipe, Graph):
            raise ConfigError("This workflow is a pipeline's list of steps, and has no graph.")
        return self._recipe

    def _use(self, graph: Graph) -> None:
        if (program := self._program) is not None:
            params = self._learned.params
            self._program = graph.compile(program.input_schema, program.further, params)
        self._recipe = graph

    # Saving

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder of JSON and Parquet with all that `load` needs, wherever it moves."""
        program = self._fitted_program()
        if is_url(os.fspath(path)):
            raise ConfigError("A workflow is saved in a local folder, which can then be copied.")
        if isinstance(self._recipe, Graph):
            for node in self._recipe.root.walk():
                _require_importable(node.operator)
        executor = Executor("cpu")
        with replacing(os.fspath(path)) as folder:
            for name, source in self._sources.items():
                source.to_parquet(Path(folder, _SOURCES_FOLDER, name))
                if any(field.metadata for field in source.origin.schema):
                    described = json.dumps(schema_to_json(source.origin.schema))
                    Path(folder, _SOURCES_FOLDER, name, _SCHEMA_FILE).write_text(described)
            fitted = self._learned.on(executor, program)
            save_fitted(fitted, executor, Path(folder), self._learned.fingerprint)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        client: Client | None = None,
        sources: Mapping[str, Any] | None = None,
    ) -> "Workflow":
        """Loads what `save` wrote, or the steps and state of a pipeline from its `export.path`.

        `sources` gives a pipeline's further sources by name. Functions that the workflow names
        are imported, so load only what you would run.
        """
        folder = _state_folder(os.fspath(path))
        program, fingerprint = load_program(folder)
        workflow = cls([], client)
        workflow._recipe = program.recipe
        for name in program.further:
            given, saved = (sources or {}).get(name), folder / _SOURCES_FOLDER / name
            if given is None and not saved.is_dir():
                raise ConfigError(
                    f"The steps use the source `{name}`. Pass `sources={{{name!r}: ...}}`."
                )
            workflow._sources[name] = _saved_source(saved) if given is None else Dataset.of(given)
        executor = Executor("cpu")
        fitted = load_fitted(program, executor, folder)
        workflow._adopt(program, Learned.of(fitted, executor, fingerprint))
        return workflow


def _state_folder(path: str) -> Path:
    """A saved workflow's own folder, or the one that has the state of a pipeline's output."""
    folder = Path(path).expanduser().absolute()
    if (folder / SIDE_FOLDER / STATE_FOLDER).is_dir():
        return folder / SIDE_FOLDER / STATE_FOLDER
    if not (is_url(path) or (folder / SIDE_FOLDER).is_dir()):
        return folder
    output = existing_output(path)
    return output.side_folder(require_output(output)) / STATE_FOLDER


def _saved_source(folder: Path) -> Dataset:
    rows = Dataset.of(folder)
    if not (folder / _SCHEMA_FILE).exists():
        return rows
    described = schema_from_json(json.loads((folder / _SCHEMA_FILE).read_text()))
    return Dataset(WithMetadata(rows.origin, described))


def _not_fitted(operator: BaseOperator) -> ConfigError:
    return ConfigError(f"{type(operator).__name__} has not been fitted. Call `fit` first.")


def _require_importable(operator: BaseOperator | None) -> None:
    for option, value in operator or ():
        if callable(value) and importable_name(value) is None:
            name = getattr(value, "__qualname__", repr(value))
            raise ConfigError(
                f"The workflow cannot be saved: `{option}` of {type(operator).__name__} is "
                f"`{name}`, which another process cannot import. A lambda never can be. Define "
                "the function at the top level of a module other than `__main__`."
            )
