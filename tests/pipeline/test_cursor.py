"""A database that is read run after run, by a cursor."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from spillflow.config.layers import bundled_path
from spillflow.core.errors import ConfigError, InputError
from spillflow.pipeline.describe import describe_plan
from spillflow.pipeline.run import TableRun
from spillflow.sinks.choose import existing_output
from spillflow.sinks.rollback import roll_back
from spillflow.sources.database import feed
from tests.pages import code_blocks
from tests.project import NOT_NULL
from tests.sinks.support import Killed, read_delta


@pytest.fixture
def loading(project, database):
    database.execute("CREATE TABLE t (x bigint, at timestamptz)")
    source = {"database": database.key, "table": "t", "cursor": "at"}
    project.sections["source"] = {}
    return project.configure(source=source, export={"mode": "append"})


def insert(database, *rows):
    values = ", ".join(f"({x}, '2025-01-{day:02} 00:00:00.000001Z')" for x, day in rows)
    database.execute(f"INSERT INTO t (x, at) VALUES {values}")


@pytest.mark.parametrize("compared_in_the_plan", [10, 0])
def test_rows_that_tie_with_the_cursor_are_read_once(
    loading, database, monkeypatch, compared_in_the_plan
):
    monkeypatch.setattr(feed, "_MOST_TIES_PLANNED", compared_in_the_plan)
    assert loading.run().rows.read == 0
    assert loading.run().status == "up to date"
    insert(database, (1, 1), (2, 9))
    assert loading.run().rows.read == 2
    insert(database, (2, 9), (3, 9))
    assert loading.run().rows.read == 2
    again = loading.run()
    assert (again.rows.read, again.status == "up to date") == (0, bool(compared_in_the_plan))
    insert(database, (6, 11), (5, 10), (4, 9))
    assert loading.run().rows.read == 3
    assert loading.column("x") == [1, 2, 2, 3, 4, 5, 6]
    roll_back(existing_output(str(loading.output)), None, 0, print)
    loading.run()
    loading.run(force=True)
    assert sorted(loading.column("x")) == [1, 2, 2, 3, 4, 5, 6]


def test_a_number_is_ranked_as_one(loading, database):
    loading.configure(source={"cursor": "x"})
    for values in ([9, 10], [11, 100]):
        insert(database, *((x, 1) for x in values))
        loading.run()
    assert loading.column("x") == [9, 10, 11, 100]


def test_an_update_within_the_same_instant_is_merged(loading, database):
    database.execute("ALTER TABLE t ADD COLUMN v text")
    loading.configure(export={"mode": "merge", "keys": ["x"], "order_by": "at"})
    insert(database, (1, 1), (2, 1))
    loading.run()
    database.execute("UPDATE t SET v = 'new' WHERE x = 1")
    assert (loading.run().rows.read, loading.column("v")) == (1, ["new", None])


def test_a_new_column_or_query_repeats_no_row(loading, database):
    loading.configure(source={"table": None, "query": "SELECT x, at FROM t"})
    insert(database, (1, 1))
    loading.run()
    insert(database, (2, 1))
    loading.configure(source={"query": "SELECT *, 'a' AS y FROM t"}, export={"new_columns": "add"})
    loading.run()
    assert loading.table().drop_columns("at").to_pydict() == {"x": [1, 2], "y": [None, "a"]}
    with pytest.raises(InputError, match="cannot tell which rows are new"):
        loading.configure(source={"cursor": "x"}).run()


def test_a_rebuild_that_would_lose_rows_is_refused(loading, database):
    insert(database, (1, 1), (2, 2))
    loading.run()
    database.execute("DELETE FROM t WHERE x = 1")
    insert(database, (3, 3))
    with pytest.raises(InputError, match="would lose them"):
        loading.run(refit=True)


def test_a_rerun_checks_the_rows_that_it_reads_and_not_those_of_the_failed_run(loading, database):
    loading.configure(validate={"expectations": [NOT_NULL], "on_failure": "quarantine"})
    insert(database, ("NULL", 1), (1, 1))

    def die(_):
        raise Killed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TableRun, "transform", die)
        with pytest.raises(Killed):
            loading.run()
    database.execute("DELETE FROM t WHERE x IS NULL")
    assert (loading.run().resumed, loading.column("x")) == ([], [1])


def test_without_a_cursor_an_overwrite_always_reads_and_an_append_is_refused(loading, database):
    loading.configure(source={"cursor": None})
    with pytest.raises(ConfigError, match="would append all rows again"):
        loading.run()
    loading.configure(export={"mode": "overwrite"})
    for x in (1, 2):
        insert(database, (x, 1))
        assert loading.run().rows.read == x


def test_a_sqlite_column_without_a_type_keeps_the_one_that_was_published(cpu_project, sqlite):
    sqlite.execute("CREATE TABLE t (id INTEGER, x, y)")
    cpu_project.sections["source"] = {"database": sqlite.key, "table": "t", "cursor": "id"}
    for values in ("(1, 'a', 0.5), (2, 2.0, 2)", "(3, 3, 3)", "(4, NULL, NULL)"):
        sqlite.execute(f"INSERT INTO t VALUES {values}")
        cpu_project.configure(export={"mode": "append"}).run()
    assert cpu_project.column("x") == ["a", "2.0", "3", None]
    assert cpu_project.column("y") == [0.5, 2, 3, None]


def test_a_database_can_be_a_side_source(cpu_project, sqlite):
    sqlite.execute("CREATE TABLE t (x INTEGER, name TEXT)", "INSERT INTO t VALUES (1, 'one')")
    cpu_project.add("a", x=[1])
    cpu_project.configure(
        sources={"names": {"database": "sqlite:///shop.db", "table": "t"}},
        transform=[{"op": "join", "source": "names", "on": ["x"]}],
    ).run()
    assert cpu_project.column("name") == ["one"]


def test_no_password_is_shown_or_stored(loading, database):
    insert(database, (1, 1))
    plan = loading.plan()
    shown = [
        describe_plan(plan),
        repr(plan.config),
        json.dumps(loading.run().model_dump(), default=str),
    ]
    stored = [path.read_bytes() for path in loading.root.rglob("*") if path.is_file()]
    assert not any(b"for-the-tests" in each for each in [*stored, *map(str.encode, shown)])


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (
            {"database": "postgresql://me:hunter2@db/shop", "table": "t"},
            "cannot be written in place",
        ),
        ({"database": "postgresql://db/shop?password=hunter2", "table": "t"}, "written in place"),
        ({"database": "postgresql://me:hun/ter2@db/shop", "table": "t"}, "percent-encoded"),
        ({"catalog": {"uri": "postgresql://me:hunter2@db/c"}, "table": "t"}, "written in place"),
        ({"path": "postgresql://me:hunter2@db/shop"}, "under `database`"),
        ({"database": "sqlite:///a.db"}, "either `table` or `query`"),
        ({"database": "sqlite:///{{ date }}.db", "table": "t", "cursor": "at"}, "on each date"),
        ({"path": "data", "cursor": "at"}, "need `database`"),
    ],
)
def test_a_source_that_is_wrongly_named_is_refused_without_its_password(
    cpu_project, source, problem
):
    cpu_project.sections["source"] = {}
    with pytest.raises(ConfigError, match=problem) as raised:
        cpu_project.configure(source=source).plan()
    assert "ter2" not in str(raised.value)


def test_the_example_keeps_a_delta_table_in_step_with_sqlite(project):
    shutil.copytree(bundled_path("data", "shop"), project.root / "conf/data/shop")
    (project.root / "conf/pipelines").mkdir()
    project.file = shutil.copy(
        bundled_path("pipelines", "orders.yaml"), project.root / "conf/pipelines"
    )
    cluster = {"cluster": project.sections["cluster"]}
    assert project.run(overrides=cluster).rows.written == 4
    (change,) = (text for kind, text in code_blocks("tables.md") if kind == "sql")
    with contextlib.closing(sqlite3.connect(project.root / "conf/data/shop/shop.db")) as shop:
        shop.executescript(change)
    assert project.run(overrides=cluster).rows.read == 2
    rows = read_delta(project.root / "out/orders").sort_by("id").select(["id", "status"])
    assert rows.to_pydict() == {"id": [1, 2, 4], "status": ["shipped"] * 3}
