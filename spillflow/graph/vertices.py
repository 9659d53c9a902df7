"""Finding a graph's vertices, and their numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.base import Aggregation
from spillflow.core.errors import InputError
from spillflow.core.types import type_name
from spillflow.engine import Executor, Table, Task
from spillflow.engine.exchange import TARGET, exchange, hash_targets
from spillflow.engine.state import Tables
from spillflow.engine.statistics import COUNT, count_values
from spillflow.expr.casts import convert

VERTEX = "vertex"
LEAVING = "leaving"
MOST_VERTICES = 2**31 - 2
_PARTS_PER_BUCKET = 2


@dataclass(frozen=True)
class EdgeWeights:
    """The column that has them, and the type in which they are held."""

    name: str
    kind: pa.DataType


@dataclass(frozen=True)
class EdgeColumns:
    """How rows are read as edges. `kind` is the type of the ids."""

    source: str
    target: str
    kind: pa.DataType
    directed: bool
    skip_nulls: bool = False
    weights: EdgeWeights | None = None

    @property
    def columns(self) -> list[str]:
        """The columns of ids."""
        return [self.source, self.target]

    def of(self, frame: Frame) -> list[Column]:
        """The ids of each edge's source and target."""
        return ids_of(frame, self.columns, self.kind, self.skip_nulls)

    def weights_of(self, frame: Frame) -> Column | None:
        """The weight of each edge that `of` gives, if they have any."""
        if self.weights is None:
            return None
        for name in self.columns:
            frame = frame.filter(frame[name].is_valid()) if frame[name].null_count else frame
        name, kind = self.weights.name, self.weights.kind
        weights = convert(frame[name], pa.float64()).cast_unchecked(kind)
        usable = weights.filter(weights.compare(">=", 0.0)).compare("<", math.inf)
        if len(weights) and (not len(usable) or usable.sum() < len(weights)):
            raise InputError(
                f"`{name}` has a weight that is null, negative or not a finite {type_name(kind)}. "
                "Filter out those rows, or fill them."
            )
        return weights


@dataclass(frozen=True)
class EdgeList:
    """A table of edges, and the vertices that exist even without one.

    Those are the ids from 1 to `declared`, and those in a column of the table in `listed`.
    """

    table: Table
    ends: EdgeColumns
    declared: int = 0
    listed: tuple[Table, str] | None = None


def ids_of(frame: Frame, names: Sequence[str], kind: pa.DataType, skip_nulls: bool) -> list[Column]:
    """Those columns as ids of one type, none of which is null."""
    for name in names:
        if frame[name].null_count:
            if not skip_nulls:
                raise InputError(
                    f"`{name}` has nulls, which name no vertex. Set `null_ids: skip` to leave "
                    "those rows out of the graph."
                )
            frame = frame.filter(frame[name].is_valid())
    return [convert(frame[name], kind) for name in names]


def count_vertices(executor: Executor, edges: EdgeList) -> Task:
    """A task for the ids in order as `VERTEX`, with the rows into (`COUNT`) and `LEAVING` each."""
    ends, count = edges.ends, -(-len(edges.table.parts) // _PARTS_PER_BUCKET)
    if edges.declared > MOST_VERTICES:
        raise _too_many(edges.declared)
    seen = edges.table.map(executor, "vertices", partial(_in_edges, ends, count), ends.columns)
    if edges.listed is not None:
        table, name = edges.listed
        seen += table.map(executor, "vertices", partial(_listed, ends, count), [name])
    if edges.declared:
        seen.append(executor.task("vertices", partial(_declared, ends, edges.declared, count)))
    return executor.task("number", _in_order, *exchange(executor, seen, count, _merged))


def vertex_index(_: Backend, counted: Frame) -> Tables:
    """The function of a task that keeps the ids, for `vertex_numbers`."""
    return Tables({VERTEX: counted.select([VERTEX])})


def vertex_numbers(vertices: Tables, ids: Column) -> Column:
    """Each id's int32 number, or -1 if it is no vertex."""
    known = vertices[VERTEX][VERTEX]
    if not len(known) or not len(ids):
        return ids.backend.full(-1, len(ids), pa.int32())
    return vertices.derived("index", lambda: ids.backend.lookup([known])).find([ids])


def _counted(ids: Column, arriving: bool = False, leaving: bool = False) -> Frame:
    counts = count_values(Frame(ids.backend, {VERTEX: ids}))
    own, none = counts[COUNT], ids.backend.full(0, counts.rows, pa.int64())
    return counts.assign({COUNT: own if arriving else none, LEAVING: own if leaving else none})


def _aimed(counts: Frame, buckets: int) -> Frame:
    return counts.assign({TARGET: hash_targets([counts[VERTEX]], buckets)})


def _in_edges(ends: EdgeColumns, buckets: int, frame: Frame) -> Frame:
    sources, targets = ends.of(frame)
    both = _counted(sources, not ends.directed, True), _counted(targets, True, not ends.directed)
    return _aimed(_merged(frame.backend.concat(both)), buckets)


def _listed(ends: EdgeColumns, buckets: int, frame: Frame) -> Frame:
    (ids,) = ids_of(frame, frame.names, ends.kind, ends.skip_nulls)
    return _aimed(_counted(ids), buckets)


def _declared(ends: EdgeColumns, size: int, buckets: int, backend: Backend) -> Frame:
    return _aimed(_counted(convert(backend.arange(1, size), ends.kind)), buckets)


def _merged(counts: Frame) -> Frame:
    sums: dict[str, tuple[Column, Aggregation]] = {n: (counts[n], "sum") for n in (COUNT, LEAVING)}
    return counts.backend.aggregate(counts.select([VERTEX]), sums)


def _in_order(backend: Backend, *buckets: Frame) -> Frame:
    if (size := sum(bucket.rows for bucket in buckets)) > MOST_VERTICES:
        raise _too_many(size)
    counts = backend.concat(buckets)
    return counts.take(backend.sort_order([counts[VERTEX]]))


def _too_many(size: int) -> InputError:
    return InputError(f"The graph has {size:,} vertices. The limit is {MOST_VERTICES:,}.")
