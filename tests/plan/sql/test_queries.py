"""Each kind of query gives DuckDB's rows, from one partition and from many small ones."""
# ruff: noqa: E501 - one query a line

import pyarrow as pa
import pytest

from spillflow.core.errors import InputError
from tests.plan.sql.oracle import TABLES, assert_like_duckdb, in_duckdb, rows_of, run_query

SELECTS = """
SELECT 1 AS a, 'b' AS b, NULL::INT AS c
SELECT * EXCLUDE (l, m) REPLACE (k + 1 AS k) RENAME (x AS y) FROM t
SELECT t.* EXCLUDE (s), u.s AS other FROM t JOIN u USING (id)
FROM v
SELECT ID, "K", T.x FROM T
SELECT k + 1 AS a, a * 2 AS b FROM t WHERE b > 4
SELECT k AS j, j AS k FROM t WHERE k = 1
SELECT DISTINCT k, s FROM t
SELECT DISTINCT ON (k) k, id FROM t ORDER BY k, x DESC, id
SELECT a, b FROM (VALUES (1, 'x'), (2.5, NULL), (NULL, 'z')) AS w(a, b)
SELECT w.a, w.j FROM (SELECT k, j FROM t) AS w(a)
WITH a AS (SELECT k, sum(x) AS x FROM t GROUP BY k), b(n) AS (SELECT max(x) FROM a) SELECT k FROM a, b WHERE x = n
WITH t AS (SELECT k + 10 AS k FROM t) SELECT * FROM (WITH t AS (SELECT k * 2 AS k FROM t) FROM t)
WITH a AS (SELECT id, k FROM t WHERE j = 1) SELECT p.id, q.id AS other FROM a p JOIN a q ON p.k = q.k + 1
SELECT id FROM t WHERE false
SELECT count(*) AS n FROM t WHERE s <> '' AND try_cast(s AS INT) IS NOT NULL AND s::INT > 0
"""
RESHAPES = """
SELECT * FROM t PIVOT (sum(m) FOR s IN ('a', b, '' AS empty, NULL) GROUP BY j)
SELECT * FROM (SELECT j, k, s, x FROM t) PIVOT (abs(sum(x)) AS size, count(*) FOR s IN ('a', 'é') k IN (1, 2))
SELECT p.one, v.id FROM (SELECT j, k FROM t) PIVOT (count(*) FOR k IN (1)) p(a, one) JOIN v ON v.j = p.a
SELECT * FROM (SELECT k, x FROM "none") PIVOT (max(x) FOR k IN (1, 2))
SELECT id, name, value FROM t UNPIVOT (value FOR name IN (K, j AS other, x))
SELECT * FROM (SELECT id, k, j FROM v) UNPIVOT INCLUDE NULLS (value FOR name IN (k, j AS 'J!')) w
SELECT s, max(COLUMNS('^[kj]$')) - min(COLUMNS('^[kj]$')) FROM t GROUP BY s
SELECT COLUMNS(* EXCLUDE (l, m)) IS NULL AS "no_\\0" FROM v
SELECT id, unnest(p) FROM (SELECT id, {'a': k, 'b': s} AS p FROM t)
SELECT id, count(DISTINCT s) OVER (PARTITION BY j ORDER BY d) AS a, count(DISTINCT k + 1) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS b FROM t
SELECT j, regr_r2(x, k) AS a, geomean(k + 1) AS b, weighted_avg(x, k + 1) AS c FROM t GROUP BY j
PIVOT t ON s IN ('a', 'b') USING sum(m) GROUP BY j
WITH e AS (SELECT j, k FROM t) PIVOT e ON k IN (1, 2)
WITH p AS (UNPIVOT (SELECT id, k, j FROM t) ON k, j) SELECT name, sum(value) AS total FROM p GROUP BY 1
UNPIVOT (SELECT id, k, j FROM t) ON COLUMNS(* EXCLUDE (id)) INTO NAME n VALUE v
SELECT id, ARRAY(SELECT id FROM u WHERE u.k = t.k ORDER BY x DESC, 1) AS a FROM t
SELECT ARRAY(SELECT -id AS n FROM t ORDER BY n LIMIT 4) AS a, ARRAY(SELECT k FROM "none") AS b, ARRAY(SELECT k FROM t UNION SELECT 9 ORDER BY 1 DESC) AS c
SELECT j, round(skewness(x), 6) AS a, round(kurtosis(m) FILTER (k > 0), 6) AS b, arg_max(id, id % 1000, 3) AS c, min(d, 2) AS e FROM t GROUP BY j
SELECT id, median(x) OVER w AS a, count(DISTINCT s) OVER w AS b, quantile_disc(s, 0.3) OVER w AS c FROM t WINDOW w AS (PARTITION BY j ORDER BY id ROWS BETWEEN 4 PRECEDING AND 1 PRECEDING)
SELECT id, quantile_cont(k, 0.9) FILTER (x > 0) OVER w AS a, count(DISTINCT x) OVER w AS b FROM t WINDOW w AS (ORDER BY d RANGE INTERVAL 2 DAY PRECEDING)
SELECT id, [e * k FOR e IN l IF e > 1] AS a, [[e + i + z FOR z IN l] FOR e, i IN l] AS b FROM t
"""
JOINS = """
SELECT t.id, u.id AS b FROM t JOIN u ON t.k = u.k AND t.s = u.s
SELECT t.id, u.id AS b FROM t JOIN u ON t.k = u.j + 1 AND t.x <> u.x
SELECT t.id, u.id AS b FROM t JOIN u ON t.k IS NOT DISTINCT FROM u.k
SELECT t.id, u.id AS b FROM t JOIN u ON t.x = u.m
SELECT t.id, u.id AS b FROM t JOIN u ON (t.k, t.j) = (u.k, u.j)
SELECT t.id, v.id AS b FROM t JOIN v ON (t.x, t.id) > (v.x, v.id)
SELECT t.id, u.id AS b FROM t LEFT JOIN u ON u.id = (SELECT max(id) FROM u w WHERE w.k = t.k)
SELECT t.id, u.id AS b FROM t LEFT JOIN u ON t.k = u.k AND t.x > u.x AND t.j = 1 AND u.j = 2
SELECT t.id, u.id AS b FROM t LEFT JOIN u ON t.id = u.id AND t.x > u.x WHERE u.id IS NULL
SELECT t.id, u.id AS b FROM t LEFT JOIN u ON t.k = u.k WHERE u.x > 0
SELECT v.id, t.id AS b FROM v LEFT JOIN t ON v.k = t.k
SELECT t.id, u.id AS b FROM t RIGHT JOIN u ON t.k = u.k AND t.j = 1 AND u.j = 2 WHERE u.x > 0
SELECT t.id, u.id AS b FROM t FULL JOIN u ON t.k = u.k AND t.x < u.x
SELECT t.id, v.id AS b FROM t FULL JOIN v ON t.x > v.x + 5 WHERE coalesce(t.j, 1) = 1
SELECT k, t.k AS a, u.k AS b, j FROM t FULL JOIN u USING (k, j)
SELECT * FROM (SELECT id, k FROM t) RIGHT JOIN (SELECT x, id FROM u) USING (id)
SELECT * FROM (SELECT id, k FROM t) NATURAL JOIN (SELECT x, id FROM u)
SELECT id FROM t FULL JOIN u USING (id) FULL JOIN v USING (id)
SELECT a.id, t.id AS b, u.id AS c FROM v a, t RIGHT JOIN u ON t.id = u.id + 9
SELECT v.id, t.id AS b FROM v LEFT JOIN (t JOIN u ON t.id = u.id) ON v.k = u.k
SELECT t.id, v.id AS b FROM t CROSS JOIN v
SELECT count(*) AS n FROM t, u, v
SELECT t.id, n.id AS b FROM t LEFT JOIN "none" n ON t.k = n.k
SELECT n.id, t.id AS b FROM "none" n FULL JOIN t ON t.k < n.k
SELECT id FROM t SEMI JOIN u ON t.k = u.k AND t.x < u.x
SELECT id FROM t ANTI JOIN u USING (k, j)
SELECT t.id, u.id AS b FROM t JOIN u ON t.k = u.k OR t.j = u.j
SELECT t.id, u.id AS b FROM t, u WHERE (t.k = u.k AND t.j = 1 AND u.s = 'a') OR (t.k = u.k AND t.j = 2 AND u.s = 'b')
SELECT t.id, u.id AS b FROM t JOIN u ON t.id BETWEEN u.id AND u.id + u.k
SELECT t.id, u.id AS b FROM t LEFT JOIN u ON u.d BETWEEN t.d - 1 AND t.d + 1
SELECT t.id, u.id AS b FROM t JOIN u ON t.id < u.id + u.k AND u.id < t.id + t.j
SELECT t.id, u.id AS b FROM t JOIN u ON t.x < u.x AND t.m > u.m
SELECT t.id, u.id AS b FROM t LEFT JOIN u ON t.s > u.s
SELECT a.id, b.id AS b FROM t a JOIN t b ON a.j = b.j AND a.d >= b.d AND a.d < b.d + 3
SELECT t.id, u.id AS b FROM t ASOF JOIN u ON t.j = u.j AND t.id >= u.id
SELECT t.id, u.id AS b FROM t ASOF LEFT JOIN u ON t.j = u.j AND t.id > u.id WHERE u.x > 0 OR t.k = 1
SELECT t.id, u.d FROM t ASOF LEFT JOIN u ON t.d <= u.d
SELECT t.id, u.x FROM t ASOF JOIN u ON u.x > t.x AND t.k = u.k WHERE u.x > 1
SELECT t.id, u.id AS b FROM t ASOF LEFT JOIN u USING (j, id)
SELECT t.id, u.id AS b, v.id AS c FROM t LEFT JOIN u ON t.id = u.id, v WHERE t.k = v.k + 1
SELECT t.id, u.id AS b FROM t LEFT JOIN u ON t.k = u.k AND u.id IN (SELECT id FROM v)
"""
SUBQUERIES = """
SELECT id FROM t WHERE k IN (SELECT k FROM v)
SELECT id FROM t WHERE k NOT IN (SELECT j FROM u)
SELECT id FROM t WHERE k NOT IN (SELECT j FROM u WHERE j IS NOT NULL)
SELECT id FROM t WHERE k NOT IN (SELECT j FROM "none")
SELECT id, k IN (SELECT j FROM u WHERE u.s = t.s) AS a, k NOT IN (SELECT k FROM v WHERE v.id > t.id) AS b FROM t
SELECT id FROM t WHERE (k, j) IN (SELECT k, j FROM u)
SELECT id, k > ALL (SELECT j FROM u WHERE u.k = t.k) AS a, x <= ANY (SELECT x FROM v) AS b, j <> ANY (SELECT 1) AS c FROM t
SELECT id FROM t WHERE EXISTS (SELECT * FROM u WHERE u.k = t.k AND u.id <> t.id AND u.x > 0)
SELECT id FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.x > t.x)
SELECT id FROM t WHERE j = 1 OR EXISTS (SELECT 1 FROM u WHERE u.id = t.id)
SELECT EXISTS (FROM "none") AS a, EXISTS (FROM v) AS b, (SELECT id FROM "none") AS c
SELECT id FROM t WHERE EXISTS (SELECT k FROM u WHERE u.j = t.j GROUP BY k HAVING count(*) > t.k)
SELECT id FROM t WHERE x > (SELECT avg(x) FROM u WHERE x < 10)
SELECT id, (SELECT count(*) FROM u WHERE u.k = t.k AND u.j > t.j) AS n FROM t
SELECT id, (SELECT coalesce(sum(u.m), -1) + t.k FROM u WHERE u.s = t.s) AS n FROM t
SELECT id, (SELECT count(*) FROM u WHERE u.k = t.k HAVING count(*) < 2) AS n FROM t
SELECT id, (SELECT u.id FROM u WHERE u.k = t.k ORDER BY x DESC, u.id LIMIT 1 OFFSET 1) AS n FROM t
SELECT id, (SELECT u.x FROM u WHERE u.id = t.id) AS n, (SELECT t.k + 1) AS p FROM t
SELECT id FROM t WHERE EXISTS (SELECT 1 FROM u WHERE u.k = t.k AND EXISTS (SELECT 1 FROM v WHERE v.j = u.j AND v.id < t.id))
SELECT id, (SELECT max(n) FROM (SELECT count(*) AS n FROM u WHERE u.k <= t.k GROUP BY j)) AS n FROM t
SELECT id FROM t WHERE k IN (SELECT j FROM u WHERE u.s = t.s UNION SELECT k FROM v WHERE v.j = t.j)
SELECT k, (SELECT max(x) FROM u WHERE u.k = t.k) AS a, sum((SELECT count(*) FROM v WHERE v.j = t.j)) AS b FROM t GROUP BY k
SELECT k FROM t GROUP BY k HAVING count(*) > (SELECT count(*) FROM v) - 2
SELECT t.id, w.id AS b FROM t, LATERAL (SELECT id FROM u WHERE u.k = t.k ORDER BY id LIMIT 2) w
SELECT t.id, w.n FROM t LEFT JOIN LATERAL (SELECT rank() OVER (ORDER BY x) AS n FROM v WHERE v.k = t.k) w ON true
"""
GROUPS = """
SELECT 'x' AS a FROM "none" GROUP BY ALL
SELECT 'x' AS a FROM t GROUP BY ALL
SELECT 'x' AS a, count(*) AS n FROM "none" GROUP BY ALL
SELECT j, bool_and(DISTINCT k > 0) AS a FROM t GROUP BY j
SELECT j, mode() WITHIN GROUP (ORDER BY k DESC) AS a, quantile_cont(x, 0.25 ORDER BY id DESC) AS b FROM t GROUP BY j
SELECT j, regr_sxx(x, k) AS a, regr_sxy(x, k) AS b, regr_syy(x, k) AS c, arg_max(id, (k, id)) AS e, arg_min(id, (s, id)) AS f FROM t GROUP BY j
SELECT id, json_group_array(s) AS a, json_object('o', json_group_object(id, l)) AS b FROM t GROUP BY id
SELECT k, j, grouping_id(k, j) AS g FROM t GROUP BY CUBE (k, j)
SELECT k % 2 AS parity, s, count(*) AS n, sum(m) / count(x) AS r FROM t GROUP BY k % 2, 2
SELECT k + j AS a, min(s) AS b, max(d) AS c FROM t GROUP BY ALL HAVING b <> 'a'
SELECT (k + j) * 2 AS a, sum(x) AS x FROM t GROUP BY k + j HAVING x > 2 AND sum(t.x) < 1000
SELECT count(*) AS a, sum(x) AS b, count(DISTINCT s) AS c, list(k) AS d, first(k) AS e FROM "none"
SELECT k, count(*) AS n FROM "none" GROUP BY k
SELECT 1 AS a FROM t HAVING count(*) > 1
SELECT j, count(*) FILTER (WHERE x > 1) AS a, avg(m) FILTER (WHERE s = 'a') AS b, count_if(x > 1) AS c FROM t GROUP BY j
SELECT j, count(DISTINCT k) AS a, count(DISTINCT s) AS b, sum(DISTINCT k) AS c, avg(DISTINCT x) AS d, sum(k) AS e FROM t GROUP BY j
SELECT count(DISTINCT k) FILTER (WHERE j = 1) AS a, approx_count_distinct(j) AS b FROM t
SELECT j, median(x) AS a, quantile_cont(k, 0.3) AS b, quantile_disc(s, 0.6) AS c, quantile_disc(d, 0) AS d FROM t GROUP BY j
SELECT percentile_cont(0.2) WITHIN GROUP (ORDER BY x DESC) AS a, percentile_disc(0.75) WITHIN GROUP (ORDER BY id) AS b FROM t
SELECT j, avg(d) AS a, median(d) AS b, max(d) AS c, epoch(avg(d::TIMESTAMP - TIMESTAMP '2024-01-01'))::INT AS e FROM t WHERE id < 9 GROUP BY j
SELECT k, quantile_cont(x, [0.25, 0.75]) AS a FROM t GROUP BY k
SELECT mode(k) AS a FROM (VALUES (1), (2), (NULL), (NULL), (NULL), (2)) w(k)
SELECT j, arg_max(s, id) AS a, arg_min(x, id) AS b, arg_max_null(k, id) AS c, max_by(l, id) AS d FROM t GROUP BY j
SELECT j, first(s ORDER BY x DESC NULLS FIRST, id) AS a, last(x ORDER BY id) FILTER (WHERE k > 3) AS b, any_value(k ORDER BY id) AS c FROM t GROUP BY j
SELECT j, list(k ORDER BY id DESC) AS a, list(DISTINCT s ORDER BY s) AS b, list(x ORDER BY id) FILTER (WHERE k = 5) AS c FROM t GROUP BY j
SELECT k, string_agg(s, '; ' ORDER BY id) AS a, string_agg(DISTINCT s ORDER BY s) AS b, string_agg(j, '' ORDER BY id) AS c FROM t GROUP BY k
SELECT k, bool_or(x > 2) AS a, bool_and(j < 2) AS b, var_pop(x) AS c, stddev_pop(m) AS d, stddev(id) AS e FROM t GROUP BY k
SELECT j, corr(x, id) AS a, covar_samp(k, m) AS b, covar_pop(k, x) AS c, regr_slope(x, id) AS d, regr_intercept(x, id) AS e, regr_count(x, k) AS f FROM t GROUP BY j
SELECT corr(x, id) AS a, covar_pop(x, id) AS b, regr_slope(x, id) AS c, corr(1, id) AS d FROM t WHERE id = 3 GROUP BY id
SELECT k, j, grouping(k, j) AS g, sum(x) AS a, count(DISTINCT s) AS b, median(id) AS c, arg_max(s, id) AS d, stddev(x) AS e FROM t GROUP BY ROLLUP (k, j)
SELECT s, k, x, count(*) AS n FROM t GROUP BY s, CUBE (k, x) HAVING k IS NULL
SELECT k, j, count(*) AS n FROM t GROUP BY GROUPING SETS ((k), (k, j), (), (k))
SELECT k, count(*) AS n FROM "none" GROUP BY ROLLUP (k)
SELECT a, b, count(*) AS n FROM (SELECT k AS a, k AS b FROM t) GROUP BY ROLLUP (a, b)
SELECT * FROM (SELECT k, sum(x) AS x FROM t GROUP BY ROLLUP (k)) WHERE k IS NULL
"""
WINDOWS = """
SELECT id, last(x IGNORE NULLS) OVER (ORDER BY id) AS a, first(x IGNORE NULLS) OVER (ORDER BY id ROWS 2 PRECEDING) AS b FROM t
SELECT id, arg_max_null(x, id) OVER (ORDER BY id) AS a, arg_min_null(s, id) FILTER (k > 1) OVER (PARTITION BY j) AS b FROM t
SELECT id, count(DISTINCT (k, s)) OVER (PARTITION BY j) AS a FROM t
SELECT id, sum(DISTINCT k) OVER (PARTITION BY j) AS a, list(k ORDER BY id DESC) OVER (PARTITION BY j) AS b, regr_sxx(x, id) OVER () AS c FROM t
SELECT id, string_agg(s, ',' ORDER BY id) OVER (PARTITION BY j, k % 2 ORDER BY x ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) AS a, rank() OVER (ORDER BY x) AS b FROM t
SELECT j, sum(DISTINCT count(*)) OVER () AS a FROM t GROUP BY j, k QUALIFY sum(DISTINCT k) OVER (PARTITION BY j) > 9
SELECT id, (SELECT max(n) FROM (SELECT sum(DISTINCT j) OVER (PARTITION BY s) AS n FROM u WHERE u.k = t.k)) AS a FROM t
SELECT id, row_number() OVER (PARTITION BY (k, j) ORDER BY (s, id) DESC) AS a, count() OVER (ORDER BY id) AS b FROM t
SELECT id, k FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY id DESC) = 1
SELECT id, sum(x) OVER w AS a, lag(k) OVER (w) AS b, rank() OVER (p ORDER BY x) AS c FROM t WINDOW p AS (PARTITION BY j), w AS (p ORDER BY id) QUALIFY c < 4
SELECT k, sum(m) AS a, sum(m) / sum(sum(m)) OVER () AS b, count(*) AS c, count(*) OVER () AS d FROM t GROUP BY k
SELECT * FROM (SELECT id, count(*) OVER (PARTITION BY k) AS n FROM t) WHERE id > 20
"""
SETS = """
SELECT k, s FROM t UNION SELECT j, s FROM u UNION SELECT 9, NULL
SELECT k FROM t UNION ALL SELECT x FROM u UNION SELECT j FROM v UNION ALL SELECT k FROM t
SELECT * FROM (SELECT k, s FROM t UNION ALL SELECT k, 'a' FROM u) WHERE s = 'a' AND k > 1
SELECT k, s FROM v UNION ALL BY NAME SELECT x, s FROM v
SELECT count(*) AS n FROM (SELECT k FROM t UNION ALL SELECT k FROM u)
SELECT k, j FROM t INTERSECT SELECT k, j FROM u
SELECT k, j FROM t EXCEPT SELECT k, j FROM u
SELECT k FROM t INTERSECT ALL SELECT j FROM u
SELECT k FROM t EXCEPT ALL SELECT k FROM u
SELECT d FROM v UNION ALL SELECT 'total'
SELECT k FROM t EXCEPT SELECT j FROM u INTERSECT SELECT k FROM v
"""
LISTS = """
SELECT id, generate_subscripts(l, 1) AS n, unnest(l) AS e FROM t
SELECT e.*, e + 1 AS a, e.unnest AS b, g FROM t, unnest(l) e, generate_series(1, 2) g
SELECT id, w.* FROM t, LATERAL (VALUES ('k', t.k), ('j', t.j)) w(name, n)
SELECT id, (SELECT max(n) FROM (VALUES (t.k), (t.j)) w(n)) AS a FROM t
SELECT w, to_json(w) AS a FROM (SELECT k, s FROM v) w
SELECT id, unnest(l) AS e FROM t
SELECT id, unnest(l) + 1 AS e, unnest([10, 20]) AS f FROM t
SELECT id, e, n FROM t, unnest(l) WITH ORDINALITY AS w(e, n) WHERE e > 1
SELECT id, w.e FROM t LEFT JOIN LATERAL unnest(t.l) AS w(e) ON true
SELECT * FROM unnest([1, 2, NULL])
SELECT n FROM range(2, 7) r(n)
SELECT p.a, w.p.b, w.p['a'] AS c FROM (SELECT {a: k, b: s} AS p FROM t) w
SELECT p.* FROM (SELECT {a: k, b: s} AS p FROM v)
SELECT DISTINCT l, {a: x, b: [s, s], c: d} AS p FROM t WHERE j = 1
SELECT l, j, count(*) AS n, count(DISTINCT (k, s)) AS a, count(DISTINCT l) AS b FROM t GROUP BY ROLLUP (l, j)
SELECT l, j FROM t EXCEPT SELECT l, j FROM v
SELECT t.id, v.id AS b, t.l <> [1] AS c FROM t JOIN v ON t.l = v.l
SELECT id, (SELECT sum(e) FROM unnest(l) w(e)) AS n FROM t WHERE EXISTS (FROM unnest(l) w(e) WHERE e > j)
"""
SORTED = """
SELECT id FROM t ORDER BY (k, s) DESC, id LIMIT 9
SELECT id, x FROM t ORDER BY x DESC NULLS FIRST, 1
SELECT s, k FROM t ORDER BY ALL DESC
SELECT id AS k FROM t ORDER BY k LIMIT 7
SELECT id FROM t ORDER BY j, -k, s DESC, id LIMIT 5 OFFSET 9
SELECT id FROM t ORDER BY id OFFSET 33
SELECT id FROM t ORDER BY id LIMIT 0
SELECT id FROM t LIMIT 12 OFFSET 11
SELECT k, sum(id) AS n FROM t GROUP BY k ORDER BY count(*) DESC, n FETCH FIRST 3 ROWS ONLY
SELECT DISTINCT k + 1 AS a FROM t ORDER BY k + 1 DESC
SELECT id + 1 AS a FROM (SELECT id FROM t ORDER BY x, id LIMIT 9) WHERE id > 3
(SELECT id FROM t ORDER BY id LIMIT 3) UNION ALL (SELECT id FROM u ORDER BY id DESC LIMIT 3) ORDER BY id DESC LIMIT 4
"""
QUERIES = [
    pytest.param(sql, text is SORTED, id=sql[:70])
    for text in (SELECTS, RESHAPES, JOINS, SUBQUERIES, GROUPS, WINDOWS, SETS, LISTS, SORTED)
    for sql in text.strip().splitlines()
]


@pytest.mark.parametrize(("sql", "ordered"), QUERIES)
def test_a_query_gives_duckdb_s_rows_and_names(executor, sql, ordered):
    found, expected = assert_like_duckdb(executor, sql, ordered=ordered)
    assert found.column_names == expected.column_names
    executor.part_size = 200
    assert rows_of(run_query(executor, sql, parts=3), ordered) == rows_of(expected, ordered)
    executor.notes()


def test_several_columns_are_not_in_a_subquery_only_if_every_row_surely_differs(executor):
    pairs = {"a": [1, 1, None, 2, None], "b": [1, 2, 1, None, 7]}
    tables = {"p": pa.table(pairs), "q": pa.table({"a": [1, 3], "b": [1, None]})}
    found = run_query(executor, "SELECT (a, b) IN (FROM q) AS found FROM p ORDER BY a, b", tables)
    assert found["found"].to_pylist() == [True, False, False, None, None]


def test_nan_is_a_key_and_the_highest_number(executor):
    tables = {"f": pa.table({"x": [float("nan"), 1.0, None, float("inf"), -0.0, 0.0] * 3})}
    for condition in ("a.x = b.x", "a.x < b.x", "a.x BETWEEN b.x AND b.x + 1"):
        assert_like_duckdb(executor, f"SELECT a.x, b.x FROM f a JOIN f b ON {condition}", tables)
    assert_like_duckdb(executor, "SELECT x, count(DISTINCT x) FROM f GROUP BY x", tables)


def test_a_subquery_for_one_value_that_gives_several_is_an_error(executor):
    for sql in ("SELECT (SELECT k FROM v)", "SELECT (SELECT id FROM u WHERE u.j = t.j) FROM t"):
        with pytest.raises(InputError, match="several rows"):
            run_query(executor, sql)


def test_columns_without_a_name_or_with_the_same_get_one(executor):
    found = run_query(executor, "SELECT t.k, u.k, t.k + 1, count(*) FROM t, u GROUP BY ALL")
    assert found.column_names == ["k", "k_1", "t.k + 1", "count(*)"]


def test_odd_names_stay_names(executor):
    names = ['a"b', "select", "x.y", "X", "x", "k #2", "it's -- /*"]
    tables = {"odd one": pa.table({name: [i, i + 1] for i, name in enumerate(names)})}
    listed = ", ".join('a."{}"'.format(name.replace('"', '""')) for name in names)
    sql = f'SELECT {listed} FROM "odd one" a JOIN "odd one" b ON a."x" = b."X" + 1 GROUP BY ALL ORDER BY 1'
    assert run_query(executor, sql, tables).equals(tables["odd one"])


@pytest.mark.parametrize(
    ("dialect", "sql", "native"),
    [
        (
            "spark",
            "SELECT `id`, e FROM t LATERAL VIEW explode(l) w AS e ORDER BY e, id",
            "SELECT id, unnest(l) e FROM t ORDER BY e NULLS FIRST, id",
        ),
        (
            "snowflake",
            "SELECT k, iff(sum(x) > 2, 'y', 'n') FROM t GROUP BY 1 ORDER BY k DESC",
            "SELECT k, if(sum(x) > 2, 'y', 'n') FROM t GROUP BY 1 ORDER BY k DESC NULLS FIRST",
        ),
        (
            "bigquery",
            "SELECT * EXCEPT (n) FROM (SELECT j, countif(x > 1) c, 1 n FROM `t` GROUP BY j) ORDER BY j",
            "SELECT j, count(*) FILTER (x > 1) FROM t GROUP BY j ORDER BY j NULLS FIRST",
        ),
    ],
)
def test_another_dialect_is_translated(executor, dialect, sql, native):
    found = run_query(executor, sql, TABLES, dialect=dialect)
    assert rows_of(found, ordered=True) == rows_of(in_duckdb(native), ordered=True)
