"""Answers of Spark and PostgreSQL themselves, one query a line in `<dialect>.jsonl`.

To add a case, add a line `["query"]`, and run `python -m tests.plan.sql.dialects.answers DIALECT`.
That needs pyspark and Java, or PostgreSQL's programs.
"""

import asyncio
import contextlib
import datetime as dt
import json
import os
import sys
import time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

from tests.databases import postgresql_server
from tests.plan.sql.oracle import plain

_TIMES = ["2024-03-10 08:05:09.123", "2024-11-03 23:59:59", None, "2023-01-01", "2024-09-01 12:30"]
_JSON = ['{"a":{"b":"x"},"n":5,"l":[1,2]}', '{"a":null,"n":"7"}', None, "{}", '{"n":1.5,"l":[]}']
ROWS = pa.table(
    {
        "id": pa.array([1, 2, 3, 4, 5], pa.int32()),
        "k": pa.array([7, -7, None, 0, 2], pa.int32()),
        "b": [10, 3, None, 5, 3],
        "x": [2.5, -3.5, None, 0.75, 10.0],
        "m": pa.array(["1.25", "-2.5", None, "0.05", "3"]).cast(pa.decimal128(9, 2)),
        "s": ["Hello World", " ab12 ", None, "", "12"],
        "w": ["a,b,,c", "x", None, "", "a,a"],
        "d": pa.array(["2024-01-31", "2023-12-31", None, "2024-02-29", "2024-09-01"]).cast(
            "date32"
        ),
        "t": pa.array(_TIMES).cast(pa.timestamp("us")),
        "l": [[3, 1, 2], [], None, [1, None, 1], [5]],
        "j": _JSON,
    }
)
_COLUMNS = (
    "id int, k int, b bigint, x {}, m decimal(9, 2), s {text}, w {text}, d date, t timestamp, "
    "l {}, j {text}"
)


def recorded(dialect):
    return [json.loads(line) for line in _file(dialect).read_text().splitlines()]


def _file(dialect):
    return Path(__file__).with_name(f"{dialect}.jsonl")


def query_of(case):
    """An expression stands for its value in each row."""
    return case if case.startswith(("SELECT", "WITH")) else f"SELECT id, {case} FROM r"


def answer_of(case, rows):
    rows = sorted((_as_json(list(row)) for row in rows), key=repr)
    return rows if query_of(case) == case else [value for _, value in rows]


def _as_json(value):
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, dt.datetime):
        value = value.replace(tzinfo=None)
    if isinstance(value, dt.date | dt.time | dt.timedelta):
        return str(value)
    if isinstance(value, float | Decimal) or type(value) is int:
        return int(value) if value % 1 == 0 else plain(value)
    return value


@contextlib.contextmanager
def _spark():
    from pyspark.sql import SparkSession

    os.environ.update(TZ="UTC", SPARK_LOCAL_IP="127.0.0.1")
    time.tzset()
    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    with builder.config("spark.sql.shuffle.partitions", "1").getOrCreate() as session:
        columns = _COLUMNS.format("double", "array<bigint>", text="string")
        session.createDataFrame(ROWS.to_pylist(), columns).cache().createOrReplaceTempView("r")
        yield lambda query: session.sql(query).collect()


@contextlib.contextmanager
def _postgres():
    import asyncpg

    with postgresql_server() as url, asyncio.Runner() as loop:
        session = loop.run(asyncpg.connect(url, server_settings={"timezone": "UTC"}))
        columns = _COLUMNS.format("float8", "bigint[]", text="text")
        loop.run(session.execute(f"CREATE TABLE r ({columns})"))
        rows = [tuple(row.values()) for row in ROWS.to_pylist()]
        loop.run(session.copy_records_to_table("r", records=rows))
        yield lambda query: loop.run(_fetch(session, query))


async def _fetch(session, query):
    return await session.fetch(query)


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    with {"spark": _spark, "postgres": _postgres}[name]() as ask:
        cases = [(case, answer_of(case, ask(query_of(case)))) for case, *_ in recorded(name)]
    _file(name).write_text("".join(f"{json.dumps(each)}\n" for each in cases))
