"""A table or query of a database as a source."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError, MissingInputError, SpillflowError
from spillflow.pipeline.retries import is_transient
from spillflow.sources import open_source
from spillflow.sources.database import reader
from spillflow.sources.database.reader import RangeReader
from tests.sources.support import collect

NUMBERS = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}) SELECT {} FROM n"
)


def opened(database, **options):
    named = {} if "query" in options else {"table": "t"}
    return open_source(SourceConfig(database=database.url, **named | options))


def read(executor, database, **options):
    return collect(executor, opened(database, **options).open(executor))


@pytest.fixture
def counted(database):
    database.execute(
        "CREATE TABLE t (id bigint, v bigint)", f"INSERT INTO t {NUMBERS.format(3000, 'i, 0')}"
    )
    return database


def test_ranges_give_every_row_once_and_in_order(executor, counted):
    source = opened(counted, part_size=20_000)
    table = source.open(executor, ["id"]).table
    assert len(table.parts) > 2
    assert table.to_arrow(executor).to_pydict() == {"id": list(range(1, 3001))}
    assert source.head(2).to_pydict() == {"id": [1, 2], "v": [0, 0]}


def test_a_query_keeps_its_order_and_is_cut_into_partitions(executor, counted):
    query = "SELECT id, id / 2.0 + 0.5 AS half FROM t ORDER BY id DESC -- the newest first\n;"
    table = (
        opened(counted, query=query, part_size=9_000, dtypes={"half": "float64"})
        .open(executor)
        .table
    )
    rows = table.to_arrow(executor)
    assert len(table.parts) > 2
    assert (rows["id"].to_pylist(), rows["half"][-1].as_py()) == (list(range(3000, 0, -1)), 1)


def test_all_ranges_come_from_one_snapshot(executor, counted, monkeypatch):
    call, calls = RangeReader.__call__, []

    def write_meanwhile(*arguments):
        pieces = call(*arguments)
        if not calls:
            calls.append(counted.execute("UPDATE t SET v = v + 1"))
        return pieces

    monkeypatch.setattr(RangeReader, "__call__", write_meanwhile)
    rows = read(executor, counted, part_size=5_000)
    assert (len(rows), len(rows["v"].unique())) == (3000, 1)


def test_rows_that_a_lost_worker_held_are_never_read_again_unnoticed(
    executor, counted, monkeypatch
):
    receipt = reader.Receipt("of another execution", 1, [])
    monkeypatch.setattr("spillflow.sources.database.source.receipt_of", lambda *_: receipt)
    with pytest.raises(SpillflowError, match="was lost"):
        read(executor, counted)


def test_names_are_never_taken_for_sql(executor, database):
    database.execute('CREATE TABLE "a""; DROP" ("x""y" bigint, "select" text)')
    assert read(executor, database, table='a"; DROP').to_pydict() == {'x"y': [], "select": []}
    database.execute("""INSERT INTO "a""; DROP" VALUES (1, 'it''s')""")
    rows = read(executor, database, table='a"; DROP', cursor="select")
    assert rows.to_pydict() == {'x"y': [1], "select": ["it's"]}


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"table": "absent"}, "no such table|does not exist"),
        ({"query": "SELECT nope FROM t"}, "nope"),
        ({"query": "DELETE FROM t RETURNING id"}, "syntax error"),
        ({"cursor": "idd"}, "Did you mean `id`"),
        ({"query": "SELECT nullif(id, 2) AS id FROM t", "cursor": "id"}, "null in some rows"),
    ],
)
def test_what_the_database_refuses_is_a_plain_error(counted, options, problem):
    with pytest.raises(SpillflowError, match=problem):
        opened(counted, **options)
    assert counted.rows("SELECT count(*) FROM t") == [(3000,)]


def test_a_missing_file_is_not_created(sqlite, tmp_path):
    with pytest.raises(MissingInputError, match="no SQLite database"):
        opened(sqlite)
    assert not list(tmp_path.glob("*.db"))


def test_sqlite_columns_have_their_declared_types_however_late_their_values_come(executor, sqlite):
    columns = {
        "n INTEGER": ("9007199254740993", 9007199254740993),
        "x REAL": ("0.1 + 0.2", 0.1 + 0.2),
        "zip VARCHAR(5)": ("'007'", "007"),
        "fee DECIMAL(10, 2)": ("19.9", Decimal("19.90")),
        "ok BOOLEAN": ("1", True),
        "raw BLOB": ("x'ff00'", b"\xff\0"),
        "day DATE": ("'2025-01-02'", dt.date(2025, 1, 2)),
        "at DATETIME": ("'2025-01-02 03:04:05.5'", dt.datetime(2025, 1, 2, 3, 4, 5, 500000)),
        "utc TIMESTAMP": ("'2025-01-02T03:00:00+02:00'", dt.datetime(2025, 1, 2, 1, tzinfo=dt.UTC)),
        "epoch TIMESTAMP": ("1700000000", 1700000000),
        "anything": ("2.5", 2.5),
    }
    sqlite.execute(
        f"CREATE TABLE t ({', '.join(columns)})",
        f"INSERT INTO t (anything) {NUMBERS.format(70_000, 'i')}",
        f"INSERT INTO t VALUES ({', '.join(sql for sql, _ in columns.values())})",
    )
    (last,) = read(executor, sqlite)[-1:].to_pylist()
    assert list(last.values()) == [value for _, value in columns.values()]


@pytest.mark.parametrize("before", [1, 70_000])
def test_a_sqlite_value_of_another_type_is_an_error_until_one_is_declared(executor, sqlite, before):
    sqlite.execute(
        "CREATE TABLE t (n INTEGER)",
        f"INSERT INTO t {NUMBERS.format(before, 'i')}",
        "INSERT INTO t VALUES ('n/a')",
    )
    with pytest.raises(InputError, match="Column `n` holds values other than whole numbers"):
        read(executor, sqlite)
    assert read(executor, sqlite, dtypes={"n": "string"})["n"][-1].as_py() == "n/a"


@pytest.mark.ops
def test_postgresql_values_stay_exact(executor, postgresql):
    id = "d167100b-e82f-4df9-a15c-783266df1ded"
    columns = {
        "n int2": ("7", 7),
        "fee numeric(30, 10)": (
            "-12345678901234567890.0123456789",
            Decimal("-12345678901234567890.0123456789"),
        ),
        "free numeric": ("0.000000000000000001", Decimal("1e-18")),
        "wide numeric(50)": ("1e45", str(10**45)),
        "cash money": ("1.5", Decimal("1.5")),
        "utc timestamptz": ("'2025-01-02 03:00+02'", dt.datetime(2025, 1, 2, 1, tzinfo=dt.UTC)),
        "at timestamp": ("'2025-01-02 03:00:00.000001'", dt.datetime(2025, 1, 2, 3, 0, 0, 1)),
        "id uuid": (f"'{id}'", id),
        "doc jsonb": ("""'{"a": 1}'""", '{"a": 1}'),
        "mood mood": ("'fine'", "fine"),
        "span interval": ("'1 day'", "1 day"),
        "fees numeric(5, 1)[]": ("'{1.5, NULL}'", [Decimal("1.5"), None]),
        "ns int4[]": ("'{1}'", [1]),
    }
    postgresql.execute(
        "CREATE SCHEMA other",
        "CREATE TYPE mood AS ENUM ('fine')",
        f"CREATE TABLE other.t ({', '.join(columns)})",
        f"INSERT INTO other.t VALUES ({', '.join(sql for sql, _ in columns.values())})",
    )
    rows = read(executor, postgresql, table="other.t")
    assert list(rows.to_pylist()[0].values()) == [value for _, value in columns.values()]
    assert rows["fee"].type == pa.decimal128(30, 10)
    for value in ("1e-19", "'NaN'::numeric"):
        with pytest.raises(InputError, match=r"Column `x` cannot be read as decimal128\(38, 18\)"):
            read(executor, postgresql, query=f"SELECT {value} AS x")


@pytest.mark.ops
@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
@pytest.mark.parametrize("value", ["infinity", "-infinity"])
def test_an_infinite_time_is_an_error_and_not_some_other_time(executor, postgresql, kind, value):
    query = f"SELECT '{value}'::{kind} AS at"
    with pytest.raises(InputError, match="infinit"):
        read(executor, postgresql, query=query)
    assert read(executor, postgresql, query=query, dtypes="string")["at"].to_pylist() == [value]


@pytest.mark.ops
def test_a_partitioned_table_and_a_view(executor, postgresql):
    postgresql.execute(
        "CREATE TABLE t (id bigint) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (500)",
        "CREATE TABLE high PARTITION OF t DEFAULT",
        "INSERT INTO t SELECT generate_series(1, 3000)",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    for table in ("t", "v"):
        ids = read(executor, postgresql, table=table, part_size=20_000)["id"].to_pylist()
        assert sorted(ids) == list(range(1, 3001))


@pytest.mark.ops
def test_a_failed_login_shows_no_password_and_is_not_tried_again(postgresql):
    for password in ("wrong", "bad%zzescape"):
        url = postgresql.url.replace("p%40ss%2Ffor-the-tests", password)
        with pytest.raises(InputError) as raised:
            open_source(SourceConfig(database=url, table="t"))
        assert password not in str(raised.value)
        assert not is_transient(raised.value)
