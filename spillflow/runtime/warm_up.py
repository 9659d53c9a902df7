"""Warm-up: a little of the usual work, since CUDA loads each kernel when it is first called.

Ours are compiled then, too. In a run, every other thread would wait meanwhile.
"""

import os
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from spillflow.backend import Backend, BackendName, Frame, get_backend
from spillflow.config.source import SourceConfig
from spillflow.engine import Executor, Table, statistics
from spillflow.plan.nodes import MAIN, SourceInfo, side
from spillflow.plan.parsing import StepConfig
from spillflow.plan.steps import Steps
from spillflow.runtime.execution import Execution
from spillflow.sources import Source, open_source

_RELATIONAL = [
    {"op": "filter", "where": "day > date '1970-01-02' and text <> ''"},
    {"op": "join", "source": "same", "how": "inner", "on": "long", "prefix": "other_"},
    {
        "op": "aggregate",
        "by": ["text", "other_day"],
        "aggregates": {"total": "sum(money * money * (1 - money))", "mean": "avg(money)"},
    },
    {"op": "sort", "by": ["total", "other_day"], "limit": 9},
]


def warm_up(name: BackendName) -> int:
    """Reads, counts, joins, groups, sorts and writes a small table. Gives the sort's rows."""
    backend, executor = get_backend(name), Executor(name)
    numbers = pa.array([None, *range(999)], pa.int32())
    kinds = {"int": pa.int32(), "long": pa.int64(), "float": pa.float32(), "double": pa.float64()}
    kinds |= {"text": pa.string(), "day": pa.date32(), "money": pa.decimal128(15, 2)}
    rows = pa.table({column: numbers.cast(kind) for column, kind in kinds.items()})
    _fit_columns(backend, backend.frame(rows.drop_columns(["day", "money"])))
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(rows, os.path.join(folder, "in.parquet"), store_decimal_as_integer=True)
        result = _relate(open_source(SourceConfig(path=folder)), executor).to_arrow(executor)
        with open(os.path.join(folder, "out.parquet"), "wb") as sink:
            backend.write_parquet(backend.frame(rows), sink, "snappy")
    return len(result)


def _fit_columns(backend: Backend, frame: Frame) -> None:
    backend.summarize(list(frame.columns.values()))
    list(backend.count_each(list(frame.columns.values())))
    for name, column in frame.columns.items():
        counts = statistics.merge_counts([statistics.count_values(frame.select([name]))] * 2)
        counts = counts.take(backend.sort_order([counts[statistics.COUNT], counts[name]]))
        backend.lookup([counts[name]]).find([column])
        if name != "text":
            statistics.Moments.of(column.fill_null(0).clip(0, None))


def _relate(source: Source, executor: Executor) -> Table:
    steps = Steps(TypeAdapter(list[StepConfig]).validate_python(_RELATIONAL))
    sources = dict.fromkeys([MAIN, side("same")], source)
    plan = steps.plan(dict.fromkeys(sources, SourceInfo.of(source)), {})
    execution = Execution(plan, executor, sources)
    execution.scan()
    return execution.output
