"""A value for each vertex as a table of its own, or joined to the rows of another."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from spillflow.backend import Backend, Frame
from spillflow.engine import Table, Task
from spillflow.engine.derived import MappedTable, persist
from spillflow.engine.state import Tables
from spillflow.expr.casts import convert
from spillflow.graph.build import Graph
from spillflow.graph.pregel import VALUE
from spillflow.graph.vertices import VERTEX, vertex_numbers

_USUAL_ROW_BYTES = 32


def no_values(graph: Graph, kind: pa.DataType) -> Task:
    """A task for the values of a graph without vertices."""
    return graph.executor.task("values", partial(_no_values, kind))


def vertex_table(graph: Graph, values: Task, name: str, schema: pa.Schema) -> Table:
    """The columns of `schema`, among `VERTEX` and the values as `name`, in the order of the ids."""
    executor = graph.executor
    count = max(1, min(graph.size, -(-graph.size * _USUAL_ROW_BYTES // executor.part_size)))
    spans = itertools.pairwise(graph.size * i // count for i in range(count + 1))
    cuts = [partial(_cut, name, *span) for span in spans]
    frames = [executor.task("results", cut, graph.vertices, values) for cut in cuts]
    return persist(executor, schema, frames, "")


def join_vertex_values(
    graph: Graph,
    values: Task,
    table: Table,
    keys: Mapping[str, str],
    kind: pa.DataType,
    schema: pa.Schema,
) -> Table:
    """`table` with a new column for each of `keys`: the value of the vertex that its key names."""
    inputs = [graph.vertices, *graph.executor.persist([values], "")]
    look_up, reads = partial(_look_up, keys, kind), list(keys.values())
    return MappedTable(schema, table.parts, table, look_up, reads, list(keys), lambda _: inputs)


def _no_values(kind: pa.DataType, backend: Backend) -> Frame:
    return Frame(backend, {VALUE: backend.full(None, 0, kind)})


def _cut(name: str, start: int, stop: int, _: Backend, vertices: Tables, values: Frame) -> Frame:
    return vertices[VERTEX].assign({name: values[VALUE]}).slice(start, stop)


def _look_up(
    keys: Mapping[str, str],
    kind: pa.DataType,
    frame: Frame,
    columns: Sequence[str],
    vertices: Tables,
    values: Frame,
) -> Frame:
    ids = {name: convert(frame[key], kind) for name, key in keys.items() if name in columns}
    return frame.assign(
        {n: values[VALUE].take(vertex_numbers(vertices, i)) for n, i in ids.items()}
    )
