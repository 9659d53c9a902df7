"""Small tables with nulls and repeats, and a query's rows beside DuckDB's."""

import dataclasses
import datetime as dt
import functools
import math
import random
from decimal import Decimal

import duckdb
import pyarrow as pa

from spillflow.plan.nodes import SourceInfo, side
from spillflow.plan.rewrites import ALL
from spillflow.plan.sql.recipe import Query
from spillflow.runtime import Execution
from tests.support import Partitions, partitioned


def _table(seed, rows):
    rng = random.Random(seed)

    def some(values, kind):
        return pa.array(
            [None if rng.random() < 0.15 else rng.choice(values) for _ in range(rows)], kind
        )

    days = [dt.date(2024, 2, 25) + dt.timedelta(days=n) for n in range(12)]
    return pa.table(
        {
            "id": pa.array(rng.sample(range(rows + 5), rows), pa.int64()),
            "k": some(range(6), pa.int32()),
            "j": some(range(3), pa.int64()),
            "x": some([-2.5, 0.0, 0.5, 1.25, 3.0, 8.0, 1e3], pa.float64()),
            "s": some(["", "a", "b", "ab", "é"], pa.string()),
            "d": some(days, pa.date32()),
            "m": some([Decimal(n) / 4 for n in range(-3, 9)], pa.decimal128(9, 2)),
            "l": some([[], [1], [2, 1], [3, None, 3]], pa.list_(pa.int64())),
        }
    )


TABLES = {"t": _table(1, 40), "u": _table(2, 24), "v": _table(3, 7), "none": _table(4, 0)}


def plan_of(sql, tables=TABLES, dialect="duckdb"):
    sources = {side(n): SourceInfo.of(Partitions(partitioned(t))) for n, t in tables.items()}
    return Query(sql, dialect).plan(sources, {})


def run_query(executor, sql, tables=TABLES, parts=1, rewrites=ALL, dialect="duckdb"):
    plan = dataclasses.replace(plan_of(sql, tables, dialect), rules=rewrites)
    sources = {side(name): Partitions(partitioned(rows, parts)) for name, rows in tables.items()}
    execution = Execution(plan, executor, sources)
    execution.scan()
    rows = execution.output.to_arrow(executor)
    assert rows.schema == plan.schema
    return rows


@functools.cache
def _database():
    return duckdb.connect(config={"threads": 1})


def in_duckdb(sql, tables=TABLES):
    cursor = _database().cursor()
    for name, rows in tables.items():
        cursor.register("given", rows)
        cursor.execute(f'CREATE TEMP TABLE "{name}" AS FROM given')
    return cursor.sql(sql).to_arrow_table()


def plain(value):
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return value
    return "NaN" if math.isnan(value) else float(f"{round(float(value), 9) + 0.0:.9g}")


def rows_of(table, ordered=False):
    rows = [plain(list(row)) for row in zip(*(c.to_pylist() for c in table.columns), strict=True)]
    return rows if ordered else sorted(rows, key=repr)


def assert_like_duckdb(executor, sql, tables=TABLES, ordered=False, **options):
    found, expected = run_query(executor, sql, tables, **options), in_duckdb(sql, tables)
    assert rows_of(found, ordered) == rows_of(expected, ordered), sql
    return found, expected
