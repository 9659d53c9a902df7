"""Helpers for tests of any part."""

import dataclasses
import functools
import importlib.util
import itertools
import logging
import shutil

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from spillflow.cluster.spec import ClusterSpec
from spillflow.engine import Executor, Partition, Table
from spillflow.memory.budget import MemoryBudget
from spillflow.ops.schema import Schema
from spillflow.plan.nodes import MAIN, SourceInfo, side
from spillflow.plan.parsing import StepConfig
from spillflow.plan.plan import Plan
from spillflow.plan.rewrites import ALL
from spillflow.plan.steps import Steps
from spillflow.runtime import Execution, FittedState, Runtime
from spillflow.runtime.saved import SavedState, save_state
from spillflow.sources.frames.base import FrameSource


@functools.cache
def has_gpu():
    return bool(shutil.which("nvidia-smi") and importlib.util.find_spec("cudf"))


def _read(rows, backend, columns):
    return backend.frame(rows.select(columns))


def partitioned(data, parts=1):
    """An Arrow table, or a dict of columns, as an engine table of that many partitions."""
    data = pa.table(data)
    edges = np.linspace(0, len(data), parts + 1).astype(int).tolist()
    return Table(
        data.schema,
        [
            Partition(functools.partial(_read, data[start:stop]), start, stop - start, data.nbytes)
            for start, stop in itertools.pairwise(edges)
        ],
    )


def assert_tables_equal(actual, expected, rtol=0.0):
    """Equal names, types, order and values. NaN equals NaN, and floats may differ by `rtol`."""
    expected = pa.table(expected)
    assert list(zip(actual.column_names, actual.schema.types, strict=True)) == list(
        zip(expected.column_names, expected.schema.types, strict=True)
    )
    for name in expected.column_names:
        _assert_values_equal(
            actual[name].combine_chunks(), expected[name].combine_chunks(), rtol, name
        )


def _assert_values_equal(actual, expected, rtol, name):
    assert actual.is_null().equals(expected.is_null()), f"nulls differ in {name}"
    if pa.types.is_list(expected.type):
        assert actual.value_lengths().equals(expected.value_lengths()), f"lengths differ in {name}"
        _assert_values_equal(actual.flatten(), expected.flatten(), rtol, name)
    elif pa.types.is_floating(expected.type):
        found, wanted = (values.to_numpy(zero_copy_only=False) for values in (actual, expected))
        np.testing.assert_allclose(found, wanted, rtol=rtol, atol=rtol, err_msg=name)
    elif not actual.equals(expected):
        assert actual.to_pylist() == expected.to_pylist(), name


def logged(caplog, *packages, level=logging.NOTSET):
    """The messages of these packages alone.

    `caplog` also gets what earlier tests left behind: asyncio reports a closed cluster's future
    whenever the garbage collector comes to it.
    """
    return [
        record.getMessage()
        for record in caplog.records
        if record.name.partition(".")[0] in packages and record.levelno >= level
    ]


def parse_steps(steps):
    return TypeAdapter(list[StepConfig]).validate_python(steps)


class Partitions(FrameSource):
    """An engine table as a source."""

    def __init__(self, table):
        self._table, self.schema = table, table.schema
        self.rows, self.decoded_bytes = table.rows, table.nbytes

    def table(self, executor, columns):
        return self._table

    def describe(self):
        return "partitions"

    def fingerprint(self):
        return str(id(self))


def plan_steps(steps, schema, sides=None):
    """The plan of YAML-style steps. `sides` has the schemas of side sources."""
    schemas = {MAIN: schema, **{side(name): each for name, each in (sides or {}).items()}}
    sources = {n: SourceInfo(Schema(each), 1000, 8000, True) for n, each in schemas.items()}
    return Steps(parse_steps(steps)).plan(sources, {})


def whole_table_steps(plan):
    return [
        (node.step, node.operator.op) for node in plan.relational if node.operator.reads_other_rows
    ]


@dataclasses.dataclass
class Fitted:
    """A plan with its state, to be run on any table."""

    plan: Plan
    state: FittedState
    executor: Executor
    sides: dict

    def start(self, table):
        execution = Execution(
            self.plan, self.executor, {MAIN: Partitions(table), **self.sides}, self.state
        )
        execution.scan()
        return execution

    def transform(self, table):
        return self.start(table).output

    def save(self, folder):
        save_state(self.plan, self.state, self.executor, folder)

    def loaded(self, folder):
        return Fitted(
            *SavedState.read(folder).load(self.plan, self.executor), self.executor, self.sides
        )


def fit_steps(executor, steps, train, parts=1, sources=None, rewrites=ALL):
    table = partitioned(train, parts)
    sides = {name: Partitions(partitioned(rows, parts)) for name, rows in (sources or {}).items()}
    plan = plan_steps(steps, table.schema, {name: each.schema for name, each in sides.items()})
    sides = {side(name): each for name, each in sides.items()}
    execution = Fitted(
        dataclasses.replace(plan, rules=rewrites), FittedState(), executor, sides
    ).start(table)
    execution.fit()
    return Fitted(execution.plan, execution.state, executor, sides)


def run_steps(executor, steps, train, apply_to=None, parts=1, sources=None, rewrites=ALL):
    """Fits YAML-style steps on `train`, and transforms it or `apply_to`."""
    fitted = fit_steps(executor, steps, train, parts, sources, rewrites)
    if apply_to is not None:
        fitted.state = fitted.state.for_other_rows()
    table = partitioned(train if apply_to is None else apply_to, parts)
    result = fitted.transform(table).to_arrow(executor)
    assert result.schema == fitted.plan.schema
    return result


def runtime_of(executor):
    """The runtime whose tasks that executor runs."""
    return Runtime(
        executor, ClusterSpec(executor.backend, 1, MemoryBudget(1, 1, 1, 0), "in this process")
    )
