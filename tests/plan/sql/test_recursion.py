"""Recursive CTEs give DuckDB's rows."""
# ruff: noqa: E501 - one query a line

import pyarrow as pa
import pytest

from spillflow.core.errors import InputError
from spillflow.plan.explain import explain
from spillflow.runtime import recursion
from tests.plan.sql.oracle import TABLES, assert_like_duckdb, plan_of, run_query

EDGES = pa.table({"boss": [None, 1, 1, 2, 2, 4, 9], "id": [1, 2, 3, 4, 5, 6, 7]})
WITH_EDGES = TABLES | {"e": EDGES}
CHAIN = "r AS (SELECT id, 0 AS depth FROM e WHERE boss IS NULL UNION ALL SELECT e.id, depth + 1 FROM r JOIN e ON boss = r.id)"
QUERIES = f"""
r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < 70) SELECT i FROM r
r(d) AS (SELECT min(d) FROM t UNION ALL SELECT d + 1 FROM r WHERE d < (SELECT max(d) FROM t)) SELECT r.d, count(id) FROM r LEFT JOIN t USING (d) GROUP BY 1
{CHAIN} FROM r
{CHAIN} SELECT count(*) FROM r
{CHAIN} SELECT id FROM r WHERE depth = 2
{CHAIN} SELECT a.id, b.id FROM r a JOIN r b ON a.depth = b.depth + 2
r AS (SELECT id, [id] AS path, id::TEXT AS s FROM e UNION ALL SELECT boss, list_append(path, boss), s || '/' || boss FROM e JOIN r USING (id) WHERE boss IS NOT NULL) FROM r
r(a, b) AS (SELECT k, j FROM v UNION SELECT a, u.j FROM r JOIN u ON u.k = b) FROM r
r(i) AS (VALUES (1), (1) UNION SELECT (i * 2) % 7 FROM r) FROM r
r(i) AS (SELECT k FROM "none" UNION ALL SELECT i + 1 FROM r) FROM r
r(i, x) AS (SELECT 1, 8 UNION ALL SELECT 2, 9 UNION ALL SELECT i + 1, x / 3 FROM r WHERE i < 4) FROM r
r(i) AS (SELECT id FROM e UNION ALL SELECT sum(i) // 9 FROM r HAVING count(*) > 1) FROM r
r(i) AS (SELECT 1 UNION SELECT a.i + b.i FROM r a, r b WHERE a.i < 20) FROM r
r(i) AS (SELECT 1 UNION ALL SELECT id FROM e WHERE EXISTS (FROM r WHERE i = boss)) FROM r
c AS (SELECT boss, max(id) AS id FROM e GROUP BY boss), r(i) AS (SELECT 1 UNION ALL SELECT id FROM c, r WHERE boss = i) SELECT i, c.id FROM r, c
{CHAIN}, s(i) AS (SELECT 6 UNION ALL SELECT id FROM s, r WHERE id = i - 2) FROM s
r(i) AS (SELECT 1 UNION ALL (WITH RECURSIVE s(n) AS (SELECT i FROM r UNION ALL SELECT n + 1 FROM s WHERE n % 3 > 0) SELECT max(n) + 1 FROM s HAVING max(n) < 9)) FROM r
""".strip().splitlines()


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("sql", QUERIES)
def test_it_gives_duckdb_s_rows(executor, sql, parts):
    assert_like_duckdb(executor, f"WITH RECURSIVE {sql}", WITH_EDGES, parts=parts)


def test_its_rows_have_one_order_at_any_partition_size(executor):
    sql = f"WITH RECURSIVE {CHAIN} SELECT list(id) AS ids FROM r"
    found = [run_query(executor, sql, WITH_EDGES, parts)["ids"].to_pylist() for parts in (1, 4)]
    assert found == [[[1, 2, 3, 4, 5, 6]]] * 2


def test_a_column_that_starts_as_null_takes_its_later_type(executor):
    step = "SELECT e.id, r.id FROM r, e WHERE boss = r.id AND e.id > 3"
    sql = f"WITH RECURSIVE r(id, parent) AS (SELECT 2, NULL UNION ALL {step}) FROM r ORDER BY id"
    assert run_query(executor, sql, WITH_EDGES)["parent"].to_pylist() == [None, 2, 2, 4]


def test_one_that_does_not_end_is_stopped(executor, monkeypatch):
    monkeypatch.setattr(recursion, "MOST_ROUNDS", 5)
    with pytest.raises(InputError, match="`r` still gives rows after 5 rounds"):
        run_query(executor, "WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL FROM r) FROM r")


def test_the_plan_shows_it():
    lines = "\n".join(explain(plan_of(f"WITH RECURSIVE {CHAIN} FROM r", WITH_EDGES)))
    assert "Recurring: id, depth" in lines
    assert "Recursion #" in lines
