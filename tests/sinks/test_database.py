"""An output that is a table in a database."""

import datetime as dt
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError, InputError
from spillflow.sinks.base import ConflictError
from spillflow.sinks.choose import existing_output
from spillflow.sinks.database import sink
from spillflow.sources import open_source
from tests.project import CATEGORIFY, NOT_NULL
from tests.sinks.keyed_model import canonical, merged
from tests.sinks.support import on_another_machine


def writing(project, database, **export):
    project.sections["export"] = {}
    return project.configure(export={"database": database.key, "table": "t", **export})


@pytest.fixture
def appending(cpu_project, database):
    return writing(cpu_project, database, mode="append")


def xs(database):
    return [x for (x,) in database.rows("SELECT x FROM t ORDER BY x")]


def test_values_come_back_as_they_were(project, database):
    chance = random.Random(1)
    long = [Decimal(chance.randrange(-(10**n), 10**n)).scaleb(-9) for n in range(1, 28)]
    rows = {
        'a "name"': ["it's; --", None, ""] * 9,
        "n": [2**63 - 1, None, -1] * 9,
        "x": [0.1 + 0.2, None, float("inf")] * 9,
        "ok": [True, None, False] * 9,
        "raw": [b"\xff\0", None, b"a"] * 9,
        "fee": pa.array([Decimal("1234567890123.10"), None, 0] * 9, pa.decimal128(15, 2)),
        "long": pa.array(long, pa.decimal128(38, 9)),
        "day": [dt.date(2025, 1, 2), None, dt.date(1, 1, 1)] * 9,
        "at": [dt.datetime(2025, 1, 2, 3, 4, 5, 6), None, dt.datetime(1900, 1, 1)] * 9,
        "zoned": pa.array([1, None, 10**12] * 9, pa.timestamp("ms", "Asia/Tokyo")),
    }
    project.add("a", **rows)
    writing(project, database, table='odd "table"').run()
    back = open_source(SourceConfig(database=database.url, table='odd "table"')).head(99)
    assert back.to_pydict() == pa.table(rows).to_pydict()
    project.executor.notes()


def test_an_append_keeps_its_inputs_state_and_quarantine_in_the_database(appending, database):
    gate = {"expectations": [NOT_NULL], "on_failure": "quarantine"}
    appending.configure(transform=[CATEGORIFY], validate=gate)
    appending.add("1", x=[1, None], c=["p", "q"])
    assert "_spillflow_state" in appending.run().quarantine
    appending.add("2", x=[2], c=["p"])
    with on_another_machine(appending.root):
        assert appending.run().rows.read == 1
        assert appending.run().status == "up to date"
    assert database.rows("SELECT count(*), count(DISTINCT c) FROM t") == [(2, 1)]
    assert database.rows(
        "SELECT count(*) FROM _spillflow_state WHERE file LIKE 'quarantine/%'"
    ) == [(1,)]
    appending.configure(source={"path": "data/2.parquet"}).run(force=True)
    assert (xs(database), database.tables()) == ([1, 2], {"t", "_spillflow_state"})


def test_an_overwrite_keeps_the_table_itself_unless_its_columns_must_change(cpu_project, database):
    database.execute("CREATE TABLE t (x bigint CHECK (x > 0), note text DEFAULT 'ours')")
    cpu_project.add("a", x=[1])
    writing(cpu_project, database).run()
    cpu_project.add("a", x=[2, -1])
    with pytest.raises(InputError, match=r"(?i)check constraint"):
        cpu_project.run()
    assert database.records("t") == [{"x": 1, "note": "ours"}]
    assert database.tables() == {"t", "_spillflow_state"}
    cpu_project.add("a", x=["text"])
    cpu_project.run()
    assert database.records("t") == [{"x": "text"}]


@pytest.mark.parametrize("order_by", [None, "t"])
def test_a_merge_equals_the_model(project, database, order_by):
    export = {"keys": ["id", "shop"], "order_by": order_by, "delete_when": "op = 'D'"}
    writing(project, database, mode="merge", new_columns="add", **export)
    chance, seen = random.Random(2), []
    project.executor.part_size = 600
    for run in range(4):
        rows = [
            {"id": chance.randrange(9), "shop": chance.choice("xy"), "op": chance.choice("UUD")}
            | {"t": chance.choice([None, *range(6)]), "v": number, f"w{run // 2}": run}
            for number in range(30)
        ]
        seen += rows
        project.add(f"{run}", **pa.Table.from_pylist(rows).to_pydict())
        project.run()
        expected = merged(seen, export["keys"], order_by)
        assert canonical(database.records("t")) == canonical(expected)
        assert project.plan().destination.current().files[0].rows == len(expected)


def test_a_task_that_ran_twice_adds_its_rows_once(appending, database, monkeypatch):
    insert = sink._insert
    monkeypatch.setattr(sink, "_insert", lambda *given: [insert(*given), insert(*given)][1])
    appending.add("a", x=[1, 2])
    appending.run()
    assert xs(database) == [1, 2]


def test_the_run_that_loses_a_race_changes_nothing(appending, database, monkeypatch):
    stage = sink.DatabaseSink._stage

    def let_another_commit(*given):
        monkeypatch.setattr(sink.DatabaseSink, "_stage", stage)
        with on_another_machine(appending.root):
            appending.run()
        stage(*given)

    monkeypatch.setattr(sink.DatabaseSink, "_stage", let_another_commit)
    appending.add("a", x=[1])
    with pytest.raises(ConflictError):
        appending.run()
    assert (xs(database), database.tables()) == ([1], {"t", "_spillflow_state"})


def test_other_programs_rows_are_never_replaced_and_a_lost_table_is_noticed(appending, database):
    database.execute("CREATE TABLE t (x bigint)", "INSERT INTO t VALUES (7)")
    appending.add("a", x=[1])
    with pytest.raises(ConfigError, match="rows that Spillflow did not write"):
        appending.run()
    database.execute("DELETE FROM t")
    output = appending.run().output
    database.execute("DROP TABLE t")
    with pytest.raises(InputError, match="has lost its table"):
        appending.run()
    appending.run(refit=True)
    assert xs(database) == [1]
    with pytest.raises(ConfigError, match="keeps no earlier versions"):
        existing_output(output)


@pytest.mark.parametrize(
    ("values", "problem"),
    [([{"a": 1}], "no type for column `x`"), (pa.array([1], pa.timestamp("ns")), "cannot hold")],
)
def test_what_the_database_cannot_hold_is_refused(appending, values, problem):
    appending.add("a", x=values)
    with pytest.raises((ConfigError, InputError), match=problem):
        appending.run()


def test_one_table_feeds_another_in_the_same_database(appending, database):
    database.execute("CREATE TABLE s (x bigint)")
    appending.sections["source"] = {"database": database.key, "table": "s", "cursor": "x"}
    for x in (1, 2):
        database.execute(f"INSERT INTO s VALUES ({x})")
        appending.configure().run()
    assert xs(database) == [1, 2]
    with pytest.raises(ConfigError, match="overlaps the source"):
        appending.configure(source={"table": "t"}).run()
