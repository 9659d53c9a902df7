"""What is wrong with a query is said while planning, with its place."""

import pytest

from spillflow.core.errors import ConfigError
from tests.plan.sql.oracle import plan_of


def problem(sql, **options):
    with pytest.raises(ConfigError) as raised:
        plan_of(sql, **options)
    return str(raised.value)


@pytest.mark.parametrize(
    ("sql", "said", "near"),
    [
        ("SELECT idd FROM t", "Did you mean `id`", "idd"),
        ("FROM t PIVOT (sum(xx) FOR k IN (1))", "No column is named `xx`", "xx"),
        ("FROM t PIVOT (abs(x) FOR k IN (1))", "needs an aggregate", "abs"),
        ("FROM t UNPIVOT (a FOR b IN (k, z))", "No column is named `z`", "z)"),
        ("SELECT COLUMNS('zz') FROM t", "No column's name matches", "COLUMNS"),
        ("SELECT t.xx FROM t", "`t` has no column `xx`", "t.xx"),
        ("SELECT w.k FROM t", "No table in FROM is named `w`", "w.k"),
        ("SELECT * FROM nome", "Did you mean `none`", "nome"),
        ("SELECT k FROM t, u", "`t.k` or `u.k`", "k FROM"),
        ("SELECT 1 FROM t, t", "Two tables in FROM", "t`"),
        ("SELECT 1 FROM t JOIN u USING (kk)", "no column `kk`", "kk"),
        ("SELECT * EXCLUDE (z) FROM t", "`*` has no column `z`", "z)"),
        ("SELECT * EXCLUDE (-1) FROM t", "the names of columns", "1)"),
        ("SELECT skewness(x) OVER (ORDER BY id) FROM t", "The window functions", "skewness"),
        ("SELECT regexp_replace(s, '.', 'x', 'l') FROM t", "as it is written", "regexp_replace"),
        ("SELECT (SELECT max(t.k) FROM v) FROM t", "only an outer query's", "t.k)"),
        ("SELECT bool_or(DISTINCT k, j) FROM t", "not valid SQL", "bool_or"),
        ("SELECT quantile(l, 0.5) OVER (ROWS 2 PRECEDING) FROM t", "cannot be sorted", "l, 0.5"),
        ("SELECT k + 1, 2 * (x + d) FROM t", "date", "x + d"),
        ("SELECT 1, nosuch(k) FROM t", "NOSUCH", "nosuch"),
        ("SELECT id FROM t WHERE j = 1 AND s", "bool", "s`"),
        ("SELECT 1 FROM t JOIN u ON t.k = u.d", "date", "t.k"),
        ("SELECT k, x FROM t GROUP BY k", "`x` should be in GROUP BY", "x FROM"),
        ("SELECT (SELECT t.x) FROM t GROUP BY k", "`x` should be in GROUP BY", "t.x"),
        ("SELECT count(*), sum(s) FROM t", "needs numbers", "sum(s)"),
        ("SELECT sum(max(k)) FROM t", "inside another aggregate", "sum("),
        ("SELECT k FROM t WHERE sum(x) > 1", "Use HAVING", "sum(x)"),
        ("SELECT k FROM t WHERE rank() OVER (ORDER BY x) = 1", "Use QUALIFY", "rank"),
        ("SELECT sum(k) OVER w FROM t", "No window is named `w`", "w FROM"),
        ("SELECT k FROM t ORDER BY l", "one value in each row", "l`"),
        ("SELECT k FROM t ORDER BY 2", "from 1 to 1", "2`"),
        ("SELECT DISTINCT k FROM t ORDER BY x", "must be selected", "x`"),
        ("SELECT k FROM t LIMIT -1", "not negative", "1`"),
        ("SELECT (SELECT k, j FROM u) FROM t", "should give 1 column, not 2", "k, j"),
        ("SELECT k FROM t UNION SELECT k, j FROM u", "has 2 columns", "k, j"),
        ("SELECT k FROM t UNION SELECT d FROM u", "Use CAST", "d FROM"),
        ("SELECT 1 FROM t ASOF JOIN u ON t.k = u.k", "An ASOF join's condition", "t.k"),
        ("SELECT unnest(k) FROM t", "needs lists", "k)"),
        ("WITH RECURSIVE r(i) AS (SELECT 1 UNION SELECT i, i FROM r) FROM r", "2 columns", "i, i"),
        ("WITH RECURSIVE r(i) AS (SELECT 1 UNION SELECT [i] FROM r) FROM r", "no cast", "i]"),
        ("WITH RECURSIVE r AS (SELECT 1 UNION FROM r LIMIT 3) FROM r", "is not among", "3)"),
        ("SELECT k FROM t USING SAMPLE 5", "is not among", "5"),
        ("SELECT 1 FROM t POSITIONAL JOIN u", "POSITIONAL", "u`"),
        ("SELECT k, mad(x) FROM t GROUP BY k", "is not among", "mad"),
        ("PIVOT t ON k USING sum(x)", "List the values", "k USING"),
        ("SELECT median(x) OVER (ORDER BY id) FROM t", "bounded at both ends", "median"),
    ],
)
def test_a_problem_is_named_with_its_place(sql, said, near):
    text = problem(f"-- a comment\n{sql}")
    assert said in text
    assert "line 2, column" in text
    assert f"of the query: `{near}" in text


@pytest.mark.parametrize(
    "table",
    ["'rows.csv'", "read_csv('rows.csv')", "read_parquet('s3://b/k')", "glob('*')", "main.t"],
)
def test_a_query_reads_only_its_named_tables(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("a\n1\n")
    assert "reads only the tables that it is given" in problem(f"SELECT * FROM {table}")


@pytest.mark.parametrize(
    "sql", ["", "DROP TABLE t", "COPY t TO 'x.csv'", "SELECT 1; SELECT 2", "INSERT INTO t FROM u"]
)
def test_only_one_select_is_taken(sql):
    assert "one SELECT statement" in problem(sql)


def test_bad_syntax_is_placed():
    assert "line 2, column 8, near `)`" in problem("SELECT k\nFROM t )")


def test_a_problem_in_another_dialect_is_placed_in_the_user_s_text():
    text = problem("SELECT nvl(k, 0),\n  `nope` FROM t", dialect="spark")
    assert "line 2, column 3" in text
    assert "Did you mean `spark`" in problem("SELECT 1", dialect="sparc")


def test_long_queries_are_planned():
    ctes = ", ".join(f"c{i + 1} AS (SELECT k + 1 AS k FROM c{i})" for i in range(150))
    assert plan_of(f"WITH c0 AS (FROM t), {ctes} FROM c150").schema.names == ["k"]
    assert plan_of(" UNION ALL ".join(["SELECT k FROM t"] * 300)).schema.names == ["k"]
