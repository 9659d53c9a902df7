"""Steps that take two columns as the edges of a graph."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, ClassVar, Literal, Self

import pyarrow as pa
from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from spillflow.backend import BackendName
from spillflow.backend.graph import require_louvain
from spillflow.core.errors import ConfigError, InputError, under_config_key
from spillflow.core.types import scalar, type_name
from spillflow.engine import Executor, Table, Task
from spillflow.expr.types import common_type
from spillflow.graph import results
from spillflow.graph.bfs import bfs
from spillflow.graph.build import Graph, build
from spillflow.graph.components import connected_components
from spillflow.graph.louvain import louvain, require_library
from spillflow.graph.pagerank import PageRankProgram, pagerank
from spillflow.graph.vertices import VERTEX, EdgeColumns, EdgeList, EdgeWeights
from spillflow.ops.base import Job, Selection, Shape, TableOperator, register
from spillflow.ops.options import Names, Source, one_or_more
from spillflow.ops.schema import ColumnSchema, Schema
from spillflow.sources.adjacency import Adjacency

_FLOAT32_TOLERANCE = 1e-6


def _widened(kind: pa.DataType, column: ColumnSchema) -> pa.DataType:
    """The type that holds the ids so far, and those of one more column."""
    own = column.type
    if not (pa.types.is_integer(own) or pa.types.is_string(own) or pa.types.is_null(own)):
        raise ConfigError(
            f"`{column.name}` is {type_name(own)}, and the id of a vertex is an integer or a "
            "string. `cast` it, or declare it in `dtypes`."
        )
    wide = common_type(kind, own)
    if wide is None or pa.types.is_decimal(wide):
        raise ConfigError(
            f"`{column.name}` is {type_name(own)}, and the graph's other ids are "
            f"{type_name(kind)}. `cast` one, or declare it in `dtypes`."
        )
    return wide


def _require_numbers(column: ColumnSchema) -> None:
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    if not any(check(column.type) for check in checks):
        raise ConfigError(f"`{column.name}` is {type_name(column.type)}, and a weight is a number.")


class GraphOperator(TableOperator):
    """A step that finds one value for each vertex."""

    takes_columns = "none"
    positional = ("source", "target")
    source_options = ("edges", "vertices")
    extends = True
    whole_table = True

    result: ClassVar[str]
    """The value's name, unless `name` gives another."""
    follows_direction: ClassVar[bool] = True

    source: str = "src"
    """The column with the vertex that each edge leaves: integers or strings."""
    target: str = "dst"
    """The column with the vertex that each edge leads to."""
    directed: bool = True
    """Whether an edge leads only from `source` to `target`. Those of a symmetric Matrix Market
    file always lead both ways."""
    join_to: Annotated[Names, Field(min_length=1)] | None = None
    """Keep the rows, and add the value of the vertex that this column names, or null. With
    several columns, the new ones are named `<column>_<name>`."""
    name: str | None = None
    """Another name for the value's column."""
    edges: Source = None
    """A name under `sources` that has the edges, in place of the rows; it needs `join_to`. In
    Python, a `Dataset`, a frame or a path."""
    vertices: Source = None
    """A name under `sources` whose first column lists vertices, which need not have edges."""
    null_ids: Literal["fail", "skip"] = "fail"
    """What to do with an edge or a listed vertex whose id is null."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.source == self.target:
            raise ValueError("`source` and `target` should be different columns")
        if self.edges is not None and self.join_to is None:
            raise ValueError("with `edges`, `join_to` should name the rows' column of vertices")
        if self.name == VERTEX and self.join_to is None:
            raise ValueError(f"`name` should differ from `{VERTEX}`, which has the ids")
        return self

    @property
    def carries_columns(self) -> bool:
        return self.join_to is not None

    @property
    def reads_other_rows(self) -> bool:
        return self.edges is None

    @property
    def keeps_rows(self) -> bool:
        return self.join_to is not None

    @property
    def result_type(self) -> pa.DataType | None:
        """The value's type, unless it is an id."""
        return None

    @property
    def edge_weights(self) -> EdgeWeights | None:
        """Where the edges' weights come from, if they have any."""
        return None

    @abstractmethod
    def solver(self, executor: Executor, ids: pa.DataType) -> Callable[[Graph], Task]:
        """What gives a task for the values. It is asked for before any edge is read."""

    def id_type(self, columns: Schema, side_sources: Mapping[str, Schema]) -> pa.DataType:
        """The type that holds all ids. Raises `ConfigError` if there is none."""
        edges = columns if self.edges is None else side_sources[self.edges]
        named = [("source", edges, self.source), ("target", edges, self.target)]
        if self.vertices is not None:
            listed = side_sources[self.vertices]
            named.append(("vertices", listed, listed.column_names[0]))
        kind = pa.null()
        for option, schema, name in [
            *named,
            *(("join_to", columns, n) for n in self.join_to or ()),
        ]:
            with under_config_key(option):
                kind = _widened(kind, schema[name])
        return pa.int64() if pa.types.is_null(kind) else kind

    def _keys(self) -> dict[str, str]:
        """The column of ids behind each new column."""
        name, keys = self.name or self.result, self.join_to or []
        return {name if len(keys) == 1 else f"{key}_{name}": key for key in keys}

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        ids = self.id_type(columns, side_sources)
        kind, ends = self.result_type or ids, [self.source, self.target]
        if (weights := self.edge_weights) is not None:
            with under_config_key("weight"):
                edges = columns if self.edges is None else side_sources[self.edges]
                _require_numbers(edges[weights.name])
            ends = list(dict.fromkeys([*ends, weights.name]))
        if self.join_to is None:
            adds = [ColumnSchema(VERTEX, ids), ColumnSchema(self.name or self.result, kind)]
            return Shape(ends, adds)
        reads = dict.fromkeys([*(ends if self.edges is None else ()), *self.join_to])
        return Shape(list(reads), [ColumnSchema(name, kind) for name in self._keys()])

    def run(self, table: Table, job: Job) -> Table:
        side_sources = {name: Schema(each.schema) for name, each in job.side_sources.items()}
        ids = self.id_type(Schema(table.schema), side_sources)
        solve = self.solver(job.executor, ids)
        graph = build(job.executor, self._edge_list(table, job, ids))
        values = solve(graph) if graph.size else results.no_values(graph, self.result_type or ids)
        if self.join_to is None:
            return results.vertex_table(graph, values, self.name or self.result, job.schema)
        return results.join_vertex_values(graph, values, table, self._keys(), ids, job.schema)

    def _edge_list(self, table: Table, job: Job, ids: pa.DataType) -> EdgeList:
        table = table if self.edges is None else job.side_sources[self.edges]
        matrix = Adjacency.of(table.schema.field(self.source), table.schema.field(self.target))
        if matrix and matrix.rows != matrix.columns:
            raise InputError(
                f"The matrix has {matrix.rows:,} rows and {matrix.columns:,} columns, and that of "
                "a graph is square. To make both into vertices, set the columns' ids apart first: "
                f'{{op: derive, expressions: {{{self.target}: "{self.target} + {matrix.rows}"}}}}'
            )
        directed = self.directed and self.follows_direction and not (matrix and matrix.symmetric)
        skips = self.null_ids == "skip"
        ends = EdgeColumns(self.source, self.target, ids, directed, skips, self.edge_weights)
        listed = None if self.vertices is None else job.side_sources[self.vertices]
        listing = None if listed is None else (listed, listed.schema.names[0])
        return EdgeList(table, ends, matrix.rows if matrix else 0, listing)


@register
class PageRank(GraphOperator):
    """One row for each `vertex`, in order, with its `pagerank`. The ranks add up to 1.

    Without weights a repeated edge counts once. The rank of a vertex without edges out is spread
    evenly. See [Graphs](graphs.md).
    """

    op = "pagerank"
    result = "pagerank"

    damping: Annotated[float, Field(ge=0, lt=1)] = 0.85
    """The chance of following an edge, rather than jumping to any vertex."""
    tolerance: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1e-9
    """Stop once an iteration changes all ranks together by less than this. With `float32` the
    default is 1e-6, since rounding changes them by more than 1e-9."""
    max_iterations: PositiveInt = 1000
    """Fail if the ranks have not converged by then."""
    iterations: PositiveInt | None = None
    """Run exactly this many iterations from even ranks, in place of `tolerance`."""
    weight: str | None = None
    """A column of numbers from 0 up. A vertex shares out its rank in proportion to them, and those
    of a repeated edge add up."""
    dtype: Literal["float32", "float64"] = "float64"
    """The type of the ranks, and of what goes along the edges."""

    @property
    def result_type(self) -> pa.DataType:
        return pa.type_for_alias(self.dtype)

    @property
    def edge_weights(self) -> EdgeWeights | None:
        return None if self.weight is None else EdgeWeights(self.weight, self.result_type)

    @model_validator(mode="after")
    def _one_way_to_stop(self) -> Self:
        if self.iterations and self.model_fields_set & {"tolerance", "max_iterations"}:
            raise ValueError("takes either `iterations`, or `tolerance` and `max_iterations`")
        return self

    def solver(self, executor: Executor, ids: pa.DataType) -> Callable[[Graph], Task]:
        coarse = self.dtype == "float32" and "tolerance" not in self.model_fields_set
        tolerance = None if self.iterations else _FLOAT32_TOLERANCE if coarse else self.tolerance
        rounds = self.iterations or self.max_iterations
        rule = PageRankProgram(self.damping, rounds, tolerance, self.result_type)
        return partial(pagerank, rule=rule)


@register
class BFS(GraphOperator):
    """One row for each `vertex`, in order, with its `distance` in edges from `start`, as int64.

    It is null where no path leads. See [Graphs](graphs.md).
    """

    op = "bfs"
    result = "distance"

    start: Annotated[list[int | str], BeforeValidator(one_or_more), Field(min_length=1)]
    """The id of the vertex to start from. With several, the nearest counts."""
    max_depth: PositiveInt | None = None
    """Leave the distances beyond this null."""

    def _starts(self, ids: pa.DataType) -> pa.Array:
        for start in self.start:
            try:
                scalar(start, ids)
            except ValueError:
                quote = " Put it in quotes." if pa.types.is_string(ids) else ""
                problem = f"{start!r} cannot be a vertex: the ids are {type_name(ids)}.{quote}"
                raise ConfigError(problem, ("start",)) from None
        return pa.array(self.start, ids)

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        self._starts(self.id_type(columns, side_sources))
        return super().shape(selection, columns, side_sources)

    @property
    def result_type(self) -> pa.DataType:
        return pa.int64()

    def solver(self, executor: Executor, ids: pa.DataType) -> Callable[[Graph], Task]:
        return partial(bfs, starts=self._starts(ids), max_depth=self.max_depth)


@register
class ConnectedComponents(GraphOperator):
    """One row for each `vertex`, in order, with the lowest id in its `component`.

    The edges' direction makes no difference: components are weakly connected. See
    [Graphs](graphs.md).
    """

    op = "connected_components"
    result = "component"
    follows_direction = False

    def solver(self, executor: Executor, ids: pa.DataType) -> Callable[[Graph], Task]:
        return connected_components


@register
class Louvain(GraphOperator):
    """One row for each `vertex`, in order, with the lowest id in its `community`.

    The edges' direction, repeats and loops make no difference. The graph must fit one worker.
    GPUs and CPUs use different libraries, which find different communities. See
    [Graphs](graphs.md).
    """

    op = "louvain"
    result = "community"
    follows_direction = False

    resolution: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    """Higher values give more, smaller communities."""

    def solver(self, executor: Executor, ids: pa.DataType) -> Callable[[Graph], Task]:
        require_library(executor)
        return partial(louvain, resolution=self.resolution)

    def require_installed(self, backend: BackendName) -> None:
        require_louvain(backend)
