"""Workflows: a graph of operators, and what it has learned.

Methods import what they need, so that a program can name the class without waiting for the engine.
"""

from __future__ import annotations

import copy
import dataclasses
import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from spillflow.core.errors import ConfigError, suggest

if TYPE_CHECKING:
    import pyarrow as pa
    from distributed import Client

    from spillflow.api.dataset import Dataset
    from spillflow.api.serving.server import Server
    from spillflow.api.state import HostState
    from spillflow.ops import BaseOperator
    from spillflow.ops.graph import Node
    from spillflow.ops.schema import Schema
    from spillflow.plan.graphs import Graph
    from spillflow.plan.plan import Plan, Recipe
    from spillflow.sources import Source

_starting_a_server = threading.Lock()


class Workflow:
    """Fits a graph to a dataset, and transforms datasets, frames and requests with it.

    Work on datasets goes to `client`, or else the current Dask client, or else this process.
    """

    def __init__(self, output_node: Any, client: Client | None = None) -> None:
        from spillflow.ops.graph import Node
        from spillflow.plan.graphs import Graph

        self.client = client
        self._side_sources: dict[str, Dataset] = {}
        self._recipe: Recipe = Graph(Node.of(output_node)).rewritten(self._with_named_sources)
        self._plan: Plan | None
        self._state: HostState
        self._server: Server | None
        self.clear_stats()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_server": None}

    @staticmethod
    def _dataset_type() -> type[Dataset]:
        from spillflow.api.dataset import Dataset

        return Dataset

    def _with_named_sources(self, operator: BaseOperator) -> BaseOperator:
        """Tables that an operator was given become named sources, as a pipeline file has them."""
        names = {}
        for option in operator.source_options:
            if (given := getattr(operator, option)) is not None:
                names[option] = f"table_{len(self._side_sources)}"
                self._side_sources[names[option]] = self._dataset_type().of(given)
        return operator.model_copy(update=names) if names else operator

    def _inputs(self, data: Any = None) -> dict[str, Dataset]:
        from spillflow.plan.nodes import MAIN, side

        sides = {side(name): each for name, each in self._side_sources.items()}
        return sides if data is None else {MAIN: self._dataset_type().of(data), **sides}

    def explain(self, dataset: Any) -> str:
        """The plan that fitting and transforming this dataset would run, a node on each line."""
        from spillflow.api.transformed import describe
        from spillflow.plan.explain import explain

        return "\n".join(explain(self._recipe.plan(describe(self._inputs(dataset), {}), {})))

    # Fitting

    def fit(self, dataset: Any) -> Self:
        """Learns the operators' state anew, with one pass for each level of dependency."""
        from spillflow.api.fitting import fit

        self._adopt(*fit(self._recipe, self._inputs(dataset), self.client))
        return self

    def grow(self, dataset: Any) -> Self:
        """Gives new values the next free ids, in each Categorify with `grow`. The rest stays."""
        from spillflow.api.fitting import grown

        self._adopt(*grown(self._fitted_plan(), self._state, self._inputs(dataset), self.client))
        return self

    def _adopt(self, plan: Plan | None, state: HostState) -> None:
        from spillflow.api.fitting import show_figures

        with _starting_a_server:
            self._plan, self._state, self._server = plan, state, None
        if plan is not None:
            show_figures(plan, state)

    def fit_schema(self, input_schema: Schema | pa.Schema) -> Self:
        """Checks the graph against the columns, and gives it an `output_schema`, without data."""
        from spillflow.api.transformed import describe
        from spillflow.ops.schema import Schema
        from spillflow.plan.nodes import MAIN, SourceInfo

        sources = {MAIN: SourceInfo(Schema(input_schema)), **describe(self._inputs(), {})}
        self._adopt(self._recipe.plan(sources, self._state.params), self._state)
        return self

    def fit_transform(self, dataset: Any) -> Any:
        """`fit`, and then `transform` of the same data."""
        return self.fit(dataset).transform(dataset)

    def clear_stats(self) -> None:
        """Forgets what was learned."""
        from spillflow.api.state import HostState

        self._adopt(None, HostState())

    # Transforming

    def transform(self, data: Any) -> Any:
        """A lazy dataset for a dataset. Anything else is answered in kind, here and now.

        That is a frame, a dict of one row's values or of columns, or a list of dicts. Several
        threads may call it at once.
        """
        if isinstance(data, Mapping) or (
            isinstance(data, list | tuple) and (not data or isinstance(data[0], Mapping))
        ):
            return (self._server or self._start_server()).answer(data)

        from spillflow.api import fitting, transformed
        from spillflow.sources.frames.convert import is_cudf, is_frame, to_table

        if self._plan is None:
            fitting.require_nothing_to_learn(self._recipe, self._inputs(data))
            self.fit(data)
        plan = self._fitted_plan()
        if is_frame(data) and not is_cudf(data):
            rows = (self._server or self._start_server()).transform_table(to_table(data))
            return transformed.in_kind(rows, data, transformed.keeps_rows(plan))
        dataset = self._dataset_type().of(data)
        source = transformed.Transformed(self._inputs(dataset), plan, self._state)
        if is_frame(data):
            return transformed.in_kind(source, data, transformed.keeps_rows(plan))
        return self._lazy(source, dataset, source.plan.output_schema)

    def _start_server(self) -> Server:
        from spillflow.api.serving.server import Server

        with _starting_a_server:
            if self._server is None:
                self._server = Server(self._fitted_plan(), self._state, self._inputs())
            return self._server

    def inverse_transform(self, data: Any) -> Any:
        """Turns the ids that Categorify gave back into values. Other columns stay as they are.

        The ids for null and for unseen values give null, and a combo gives each of its columns.
        """
        from spillflow.api.inverse import Decoded
        from spillflow.api.transformed import in_kind
        from spillflow.sources.frames.convert import is_frame

        plan, dataset = self._fitted_plan(), self._dataset_type().of(data)
        source = Decoded(dataset, plan, self._state)
        return in_kind(source, data, True) if is_frame(data) else self._lazy(source, dataset, None)

    def _lazy(self, source: Source, like: Dataset, schema: Schema | None) -> Dataset:
        client, make = self.client or like.client, self._dataset_type()
        return make(source, part_size=like.part_size, cpu=like.cpu, schema=schema, client=client)

    def _fitted_plan(self) -> Plan:
        from spillflow.api.fitting import not_fitted

        if self._plan is None:
            raise ConfigError("The workflow has no schema yet. Call `fit` first.")
        for call in self._plan.fitted_calls:
            if call.key not in self._state.params:
                raise not_fitted(call.operator)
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

    @property
    def output_node(self) -> Node:
        """The graph's last node."""
        return self._graph().root

    def remove_inputs(self, input_cols: Iterable[str]) -> Self:
        """Drops the outputs that need these source columns, such as a label. The state stays."""
        from spillflow.api.transformed import without_inputs
        from spillflow.plan.graphs import Graph

        names = frozenset([input_cols] if isinstance(input_cols, str) else input_cols)
        if self._plan is not None:
            self._plan.input_schema.select_by_name(names)
        if isinstance(self._recipe, Graph):
            self._use(dataclasses.replace(self._recipe, without=self._recipe.without | names))
        else:
            self._use(without_inputs(self._fitted_plan(), names))
        return self

    def get_subworkflow(self, subgraph_name: str) -> Self:
        """The part of the graph that `Subgraph` gave that name, with its state."""
        graph = self._graph()
        named = {node.names[0]: node for node in graph.root.walk() if node.kind == "subgraph"}
        if subgraph_name not in named:
            raise ConfigError(
                f"No subgraph is named `{subgraph_name}`. {suggest(subgraph_name, named)}"
            )
        part = copy.copy(self)
        part._use(dataclasses.replace(graph, root=named[subgraph_name]))
        return part

    def _graph(self) -> Graph:
        from spillflow.plan.graphs import Graph

        if not isinstance(self._recipe, Graph):
            raise ConfigError("This workflow is a pipeline's list of steps, and has no graph.")
        return self._recipe

    def _use(self, graph: Recipe) -> None:
        """A step's number is its place in the graph, so the state takes the new graph's keys."""
        if (old := self._plan) is not None:
            known = self._state.params
            keys = {call.id: call.key for call in old.calls if call.key in known}
            plan = graph.plan(old.sources, {id: known[key] for id, key in keys.items()})
            calls = (call for call in plan.calls if call.id in keys)
            self._adopt(plan, self._state.renamed({call.key: keys[call.id] for call in calls}))
        self._recipe = graph

    # Saving

    def save(self, path: str | os.PathLike[str], *, allow_pickle: bool = False) -> None:
        """Writes a folder of JSON and Parquet with all that `load` needs, wherever it moves.

        A function that cannot be imported, such as a lambda, takes `allow_pickle`.
        """
        from spillflow.api import output, saving

        plan, target = self._fitted_plan(), saving.local_folder(path)
        pickled = saving.pickled_operators(plan, allow_pickle)
        with output.replacing(target) as folder:
            saving.write(Path(folder), plan, self._state, self._side_sources, pickled)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        client: Client | None = None,
        sources: Mapping[str, Any] | None = None,
        *,
        allow_pickle: bool = False,
    ) -> Self:
        """Loads what `save` wrote, or the steps and state of a pipeline from its `export.path`.

        `sources` gives a pipeline's side sources by name. Functions that the workflow names
        are imported, and `allow_pickle` lets the folder run any code: load only what you trust.
        """
        from spillflow.api import saving

        workflow = cls([], client)
        plan, state, sides = saving.read(os.fspath(path), sources or {}, allow_pickle)
        workflow._recipe, workflow._side_sources = plan.recipe, sides
        workflow._adopt(plan, state)
        return workflow
