"""The statistics in a Delta output's log, as its readers use them."""

import datetime as dt
import math
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from spillflow.sinks.choose import existing_output
from spillflow.sinks.rollback import roll_back

MOMENT = dt.datetime(2025, 1, 2, 3, 4, 5, 678901)


@pytest.fixture
def lake(project):
    return project.configure(export={"format": "delta", "mode": "append"})


def statistics(project):
    (action,) = pa.table(DeltaTable(project.output).get_add_actions()).to_pylist()
    return {name: (action["min"].get(name), action["max"].get(name)) for name in action["min"]}


def test_each_column_has_bounds_that_hold_its_values(lake):
    lake.add(
        "a",
        tags=[["a"], None],
        n=[2, None],
        x=[0.5, -1.5],
        text=["é", "z" * 40],
        day=[dt.date(2025, 1, 2), dt.date(1999, 1, 1)],
        at=[MOMENT, None],
        fee=[Decimal("0.10"), Decimal("2.30")],
        nothing=pa.nulls(2, pa.int64()),
    )
    lake.run()
    assert statistics(lake) == {
        "n": (2, 2),
        "x": (-1.5, 0.5),
        "text": ("z" * 32, "é"),
        "day": (dt.date(1999, 1, 1), dt.date(2025, 1, 2)),
        "at": (MOMENT.replace(microsecond=678000), MOMENT.replace(microsecond=679000)),
        "fee": (Decimal("0.10"), Decimal("2.30")),
        "nothing": (None, None),
    }
    (action,) = pa.table(DeltaTable(lake.output).get_add_actions()).to_pylist()
    assert (action["null_count"]["n"], action["null_count"]["nothing"]) == (1, 2)


def test_readers_skip_files_and_lose_no_row(lake):
    for number, x in enumerate([1.0, math.nan]):
        lake.add(f"{number}", n=[number] * 2, x=[0.0, x], text=["a", "z" * 40 + str(number)])
        lake.run()
    table = DeltaTable(lake.output)
    for condition in ("n = 1", "x > 5", f"text = '{'z' * 40}1'"):
        files = table.file_uris(file_pruning_predicate=condition)
        assert any("part-000002" in file for file in files)
        assert len(files) == 1 or "text" in condition


def test_floats_have_bounds_in_a_partitioned_table_too(lake):
    lake.configure(source={"part_size": 16}, export={"partition_by": ["k"]})
    lake.add("a", k=[1] * 4, x=[1.0, 2.0, 3.0, 4.0])
    lake.run()
    assert statistics(lake) == {"x": (1, 4)}


def test_a_restored_file_has_statistics_too(cpu_project):
    cpu_project.configure(export={"format": "delta"})
    for value in (1, 2):
        cpu_project.add("a", n=[value])
        cpu_project.run()
    roll_back(existing_output(str(cpu_project.output)), None, 0, print)
    assert statistics(cpu_project) == {"n": (1, 1)}
