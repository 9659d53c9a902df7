"""Workflows: a graph of operators, and what it has learned."""

import copy
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from distributed import Client

from spillflow.api.dataset import Dataset
from spillflow.api.inverse import Decoded
from spillflow.api.output import replacing
from spillflow.api.runtime import with_warnings
from spillflow.api.state import HostState
from spillflow.api.transformed import Transformed, describe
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
from spillflow.plan.explain import explain
from spillflow.plan.graphs import Graph
from spillflow.plan.nodes import MAIN, Alias, Relational, SourceInfo, lineage, side
from spillflow.plan.plan import Plan, Recipe
from spillflow.runtime import Execution
from spillflow.runtime.saved import SavedState, save_state
from spillflow.sinks.choose import existing_output
from spillflow.sinks.manifest import SIDE_FOLDER, STATE_FOLDER
from spillflow.sinks.rollback import require_output
from spillflow.sources import Source
from spillflow.sources.frames.convert import is_cudf, is_frame
from spillflow.sources.frames.metadata import WithMetadata

_SOURCES_FOLDER = "sources"
_SCHEMA_FILE = "_schema.json"


class Workflow:
    """Fits a graph to a dataset, and transforms datasets and frames with it.

    Work on datasets goes to `client`, or else the current Dask client, or else this process.
    """

    def __init__(self, output_node: Any, client: Client | None = None) -> None:
        self.client = client
        self._side_sources: dict[str, Dataset] = {}
        self._recipe: Recipe = Graph(Node.of(output_node)).rewritten(self._with_named_sources)
        self._plan: Plan | None = None
        self._state = HostState()

    def _with_named_sources(self, operator: BaseOperator) -> BaseOperator:
        """Tables that an operator was given become named sources, as a pipeline file has them."""
        names = {}
        for option in operator.source_options:
            if (given := getattr(operator, option)) is not None:
                names[option] = f"table_{len(self._side_sources)}"
                self._side_sources[names[option]] = Dataset.of(given)
        return operator.model_copy(update=names) if names else operator

    def _inputs(self, data: Dataset | None) -> dict[str, Dataset]:
        sides = {side(name): each for name, each in self._side_sources.items()}
        return sides if data is None else {MAIN: data, **sides}

    def explain(self, dataset: Any) -> str:
        """The plan that fitting and transforming this dataset would run, a node on each line."""
        sources = describe(self._inputs(Dataset.of(dataset)), {})
        return "\n".join(explain(self._recipe.plan(sources, {})))

    # Fitting

    def fit(self, dataset: Any) -> Self:
        """Learns the operators' state anew, with one pass for each level of dependency."""
        data = Dataset.of(dataset)
        inputs = self._inputs(data)

        def plan(final: Mapping[str, pa.Schema]) -> Plan:
            return self._recipe.plan(describe(inputs, final), {})

        def work(executor: Executor) -> tuple[Plan, HostState]:
            execution = Execution(first, executor, {n: each.source for n, each in inputs.items()})
            execution.scan(plan, only_fitting=True)
            execution.fit()
            fingerprint = data.source.fingerprint() if execution.plan.uses_rows else None
            return execution.plan, HostState.of(execution.state, executor, fingerprint)

        first = plan({})
        self._adopt(*data.run(work, self.client))
        return self

    def _adopt(self, plan: Plan, state: HostState) -> None:
        self._plan, self._state = plan, state
        for call in plan.calls:
            if isinstance(call.operator, DataStats) and call.key in state.params:
                call.operator.output[call.key.columns[0]] = state.params[call.key]["figures"]

    def fit_schema(self, input_schema: Schema | pa.Schema) -> Self:
        """Checks the graph against the columns, and gives it an `output_schema`, without data."""
        sources = {MAIN: SourceInfo(Schema(input_schema)), **describe(self._inputs(None), {})}
        self._plan = self._recipe.plan(sources, self._state.params)
        return self

    def fit_transform(self, dataset: Any) -> Any:
        """`fit`, and then `transform` of the same data."""
        return self.fit(dataset).transform(dataset)

    def clear_stats(self) -> None:
        """Forgets what was learned."""
        self._plan, self._state = None, HostState()

    # Transforming

    def transform(self, data: Any) -> Any:
        """A lazy dataset for a dataset. For one frame, a frame of that kind, made here and now."""
        if self._plan is None:
            sources = describe(self._inputs(Dataset.of(data)), {})
            for call in self._recipe.plan(sources, {}).fitted_calls:
                if not isinstance(call.operator, LambdaOp):
                    raise _not_fitted(call.operator)
            # Nothing is learned from the values, and at most the types that functions return.
            self.fit(data)
        plan = self._fitted_plan()

        def make(dataset: Dataset) -> tuple[Source, Schema]:
            source = Transformed(self._inputs(dataset), plan, self._state)
            return source, source.plan.output_schema

        steps = (node for node in lineage(plan.steps) if isinstance(node, Relational | Alias))
        same_rows = all(isinstance(node, Relational) and node.operator.keeps_rows for node in steps)
        return self._produce(data, make, same_rows)

    def inverse_transform(self, data: Any) -> Any:
        """Turns the ids that Categorify gave back into values. Other columns stay as they are.

        The ids for null and for unseen values give null, and a combo gives each of its columns.
        """
        plan = self._fitted_plan()
        return self._produce(data, lambda d: (Decoded(d, plan, self._state), Schema()), True)

    def _produce(
        self, data: Any, make: Callable[[Dataset], tuple[Source, Schema]], same_rows: bool
    ) -> Any:
        dataset = Dataset.of(data)
        source, schema = make(dataset)
        if not is_frame(data):
            client = self.client or dataset.client
            return Dataset(
                source, part_size=dataset.part_size, cpu=dataset.cpu, schema=schema, client=client
            )
        executor = Executor("gpu" if is_cudf(data) else "cpu", part_size=2**40)
        table = source.open(executor).table
        whole = gather(executor, table, table.schema.names)
        (rows,) = with_warnings(executor, executor.compute([whole], ""))
        if isinstance(data, pa.Table):
            return rows.to_arrow()
        native = get_backend(executor.backend).to_native(rows)
        if same_rows and len(native) == len(data):
            native.index = data.index
        return native

    def _fitted_plan(self) -> Plan:
        if self._plan is None:
            raise ConfigError("The workflow has no schema yet. Call `fit` first.")
        for call in self._plan.fitted_calls:
            if call.key not in self._state.params:
                raise _not_fitted(call.operator)
        return self._plan

    # Schemas and parts

    @property
    def input_schema(self) -> Schema:
        """The columns that fitting reads."""
        plan = self._plan or self._fitted_plan()
        return plan.input_schema.select_by_name(plan.source_columns)

    @property
    def output_schema(self) -> Schema:
        """The columns that `transform` gives, with their tags and properties."""
        return (self._plan or self._fitted_plan()).output_schema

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
        if self._plan is not None:
            self._plan.input_schema.select_by_name(names)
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
        """A step's number is its place in the graph, so the state takes the new graph's keys."""
        if (old := self._plan) is not None:
            known = self._state.params
            keys = {call.id: call.key for call in old.calls if call.key in known}
            self._plan = graph.plan(old.sources, {id: known[key] for id, key in keys.items()})
            calls = (call for call in self._plan.calls if call.id in keys)
            self._state = self._state.renamed({call.key: keys[call.id] for call in calls})
        self._recipe = graph

    # Saving

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder of JSON and Parquet with all that `load` needs, wherever it moves."""
        plan = self._fitted_plan()
        if is_url(os.fspath(path)):
            raise ConfigError("A workflow is saved in a local folder, which can then be copied.")
        if isinstance(self._recipe, Graph):
            for node in self._recipe.root.walk():
                _require_importable(node.operator)
        executor = Executor("cpu")
        with replacing(os.fspath(path)) as folder:
            for name, source in self._side_sources.items():
                source.to_parquet(Path(folder, _SOURCES_FOLDER, name))
                if any(field.metadata for field in source.source.schema):
                    described = json.dumps(schema_to_json(source.source.schema))
                    Path(folder, _SOURCES_FOLDER, name, _SCHEMA_FILE).write_text(described)
            state = self._state.on(executor)
            save_state(plan, state, executor, Path(folder), self._state.fingerprint)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        client: Client | None = None,
        sources: Mapping[str, Any] | None = None,
    ) -> "Workflow":
        """Loads what `save` wrote, or the steps and state of a pipeline from its `export.path`.

        `sources` gives a pipeline's side sources by name. Functions that the workflow names
        are imported, so load only what you would run.
        """
        folder = _state_folder(os.fspath(path))
        saved = SavedState.read(folder)
        plan = saved.plan()
        workflow = cls([], client)
        workflow._recipe = plan.recipe
        for name in saved.document["sources"]:
            given, stored = (sources or {}).get(name), folder / _SOURCES_FOLDER / name
            if given is None and not stored.is_dir():
                raise ConfigError(
                    f"The steps use the source `{name}`. Pass `sources={{{name!r}: ...}}`."
                )
            workflow._side_sources[name] = (
                _saved_source(stored) if given is None else Dataset.of(given)
            )
        executor = Executor("cpu")
        plan, state = saved.load(plan, executor)
        workflow._adopt(plan, HostState.of(state, executor, saved.fingerprint))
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
    return Dataset(WithMetadata(rows.source, described))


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
