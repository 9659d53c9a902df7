"""A plan as a list of steps over lists of Python values."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.api.serving.index import finder
from spillflow.api.serving.kernels import DeclinedError, Kernel, kernels_for
from spillflow.backend import Backend, Frame, get_backend
from spillflow.backend.rows import distinct_rows, positions
from spillflow.engine import ROW, Executor, Partition, Table
from spillflow.engine.derived import DerivedTable
from spillflow.engine.state import State
from spillflow.ops import Dropna, Join, JoinExternal
from spillflow.ops.base import Job, operator_errors
from spillflow.plan.nodes import (
    MAIN,
    Apply,
    Call,
    ColumnRef,
    Project,
    Relational,
    Scan,
    StateKey,
    lineage,
    walk,
)
from spillflow.runtime import Execution

Values = dict[str, list[Any]]
"""Columns by id, and under `ROW` each row's place in the request."""

Step = Callable[[Values], None]

_PLACE = "__spillflow_place__"
_NO_STATE = State({})


class NeedsAllRowsError(Exception):
    """The plan has a step that looks at other rows, and so takes the engine."""


class Program:
    """A plan's steps for the columns that it has. Running it changes nothing in it.

    `execution` has opened its sources. The side sources are read now, and never again.
    """

    def __init__(self, execution: Execution, states: Mapping[StateKey, State]) -> None:
        plan = execution.plan
        scan, *nodes = reversed(list(lineage(plan.root)))
        if not isinstance(scan, Scan) or not all(map(_is_row_wise, nodes)):
            raise NeedsAllRowsError
        self._inputs = {ref.column.name: ref.id for ref in scan.read}
        self._outputs = {name: ref.id for name, ref in plan.steps.outputs.items()}
        self._steps: list[Step] = []
        for node in nodes:
            if isinstance(node, Apply):
                for call in node.calls:
                    self._steps += _call_steps(call, states.get(call.key, _NO_STATE))
            elif isinstance(node, Relational):
                self._steps.append(_relational_step(node, execution))

    def __call__(self, columns: Mapping[str, list[Any]], rows: int) -> dict[str, list[Any]]:
        """The output's columns, given the source's."""
        values = {key: columns[name] for name, key in self._inputs.items()}
        values[ROW] = list(range(rows))
        for step in self._steps:
            step(values)
        return {name: values[key] for name, key in self._outputs.items()}


def _is_row_wise(node: Any) -> bool:
    if isinstance(node, Relational):
        own_rows = node.operator.carries_columns and not node.operator.reads_other_rows
        scans = (each for side in node.inputs[1:] for each in walk(side) if isinstance(each, Scan))
        return own_rows and all(scan.name != MAIN for scan in scans)
    return isinstance(node, Apply | Project)


def _frame(values: Values, refs: Sequence[ColumnRef]) -> Frame:
    host = get_backend("cpu")
    columns = {r.column.name: host.column(pa.array(values[r.id], r.column.type)) for r in refs}
    return Frame(host, columns, len(values[ROW]))


def _keep(values: Values, places: Sequence[int]) -> None:
    if places != list(range(len(values[ROW]))):
        values.update({key: [each[i] for i in places] for key, each in values.items()})


# Row-wise calls


def _call_steps(call: Call, state: State) -> list[Step]:
    on_arrow = partial(_apply, call, state)
    if (kernels := kernels_for(call, state)) is None:
        return [on_arrow]
    pairs = zip(kernels, call.outputs, strict=True)
    return [_kernel_step(kernel, output.id, on_arrow) for kernel, output in pairs]


def _kernel_step(kernel: Kernel, output: str, on_arrow: Step) -> Step:
    function, inputs = kernel.function, [ref.id for ref in kernel.inputs]
    only = inputs[0]

    def of_one(values: Values) -> None:
        try:
            values[output] = list(map(function, values[only]))
        except DeclinedError:
            on_arrow(values)

    def of_several(values: Values) -> None:
        values[output] = list(map(function, *[values[key] for key in inputs]))

    return of_one if len(inputs) == 1 else of_several


def _apply(call: Call, state: State, values: Values) -> None:
    frame = _frame(values, call.inputs)
    if call.operator.uses_rows:
        frame = frame.assign({ROW: frame.backend.full(None, frame.rows, pa.int64())})
    with operator_errors(call.operator):
        outputs = call.operator.apply(frame, state)
    values.update((ref.id, c.to_list()) for ref, c in zip(call.outputs, outputs, strict=True))


# Steps that drop, repeat or join rows, each on its own


def _relational_step(node: Relational, execution: Execution) -> Step:
    executor, inputs = execution.executor, node.side_inputs.items()
    sides = {name: execution.table(Project((side,), node.sides[name])) for name, side in inputs}
    if type(node.operator) is Dropna:
        return partial(_drop_missing, [ref.id for ref in node.reads])
    return _lookup_step(node, sides, executor) or _partition_step(node, sides, executor)


def _drop_missing(keys: Sequence[str], values: Values) -> None:
    rows = enumerate(zip(*[values[key] for key in keys], strict=True))
    _keep(values, [i for i, row in rows if all(v is not None and v == v for v in row)])


def _lookup_step(node: Relational, sides: Mapping[str, Table], executor: Executor) -> Step | None:
    """A left or inner join with a table whose keys are distinct integers or text."""
    join = node.operator
    if type(join) is Join and join.how in ("left", "inner") and join.where is None:
        names, null_matches = join.right_keys, False
    elif type(join) is JoinExternal:
        names, null_matches = join.on_ext or join.on, True
    else:
        return None
    ((name, table),) = sides.items()
    for ref, key in zip(node.reads, names, strict=True):
        kinds = ref.column.type, table.schema.field(key).type
        if not (all(map(pa.types.is_integer, kinds)) or all(map(pa.types.is_string, kinds))):
            return None
    sources = join.joined_columns(node.side_schemas[name])
    wanted = list(dict.fromkeys([*names, *(sources[ref.column.name] for ref in node.adds)]))
    pieces = executor.compute(table.map(executor, "read", Frame.to_arrow, wanted), "")
    right = get_backend("cpu").frame(pa.concat_tables(pieces))
    if not right.rows or distinct_rows(right.select(names), names).rows < right.rows:
        return None
    arrays = {each: right[each].to_arrow().chunk(0) for each in wanted}
    find, keys = finder([arrays[each] for each in names]), [ref.id for ref in node.reads]
    added = {ref.id: arrays[sources[ref.column.name]] for ref in node.adds}
    is_inner = join.how == "inner"

    def step(values: Values) -> None:
        rows = [
            find(key if len(key) > 1 else key[0]) if null_matches or None not in key else None
            for key in zip(*[values[each] for each in keys], strict=True)
        ]
        for key, array in added.items():
            values[key] = [None if row is None else array[row].as_py() for row in rows]
        if is_inner:
            _keep(values, [place for place, row in enumerate(rows) if row is not None])

    return step


def _unreadable(_: Backend, __: Sequence[str]) -> Frame:
    raise NeedsAllRowsError


def _schema(refs: Sequence[ColumnRef]) -> pa.Schema:
    return pa.schema({ref.column.name: ref.column.type for ref in refs})


def _partition_step(node: Relational, sides: Mapping[str, Table], executor: Executor) -> Step:
    """The functions that the operator has a task call on a partition, and what they need.

    It is shown a table so long that a join broadcasts the other one.
    """
    reads, carried = _schema(node.reads), pa.schema({_PLACE: pa.int32()})
    part = Partition(_unreadable, 0, 2**40, 0)
    request = Table(pa.schema([*reads, *carried]), [part])
    adds = _schema(node.adds)
    job = Job(executor, node.selection, reads.names, carried, adds, sides, node.one_to_one)
    table = node.operator.run(request, dataclasses.replace(job, read_schema=reads))
    columns: Sequence[str] = job.schema.names
    chain: list[tuple[Callable[..., Frame], list[Any]]] = []
    while isinstance(table, DerivedTable):
        derivation = table.derivation(part, columns)
        chain.insert(0, (derivation.make, executor.compute(derivation.inputs, "")))
        table, columns = table.parent, derivation.reads
    if table is not request:
        raise NeedsAllRowsError

    def step(values: Values) -> None:
        frame = _frame(values, node.reads)
        numbers = frame.backend.column(pa.array(values[ROW], pa.int64()))
        frame = frame.assign({ROW: numbers, _PLACE: positions(frame.backend, frame.rows)})
        frame = frame.select(columns)
        for make, inputs in chain:
            frame = make(frame, *inputs)
        _keep(values, frame[_PLACE].to_list())
        values.update((ref.id, frame[ref.column.name].to_list()) for ref in node.adds)

    return step
