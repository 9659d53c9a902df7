"""Generated queries against DuckDB, at several partition sizes, with and without rewrites.

`SPILLFLOW_TEST_SEEDS=50` runs 50 times as many.
"""

import itertools
import os
import random

import pytest

from spillflow.plan.rewrites import ALL
from tests.plan.sql.oracle import assert_like_duckdb

SEEDS = range(3 * int(os.environ.get("SPILLFLOW_TEST_SEEDS", 1)))
COLUMNS = ("k", "j", "x")


class Queries:
    """Every query has the columns `k`, `j` and `x`, so that any can stand for a table."""

    def __init__(self, seed):
        self.pick, self._numbers = random.Random(seed).choice, itertools.count()

    def table(self, depth):
        body = f"({self.query(depth - 1)})" if depth and self.pick([0, 1]) else self.pick("tuvv")
        return body, f"r{next(self._numbers)}"

    def value(self, tables):
        column = f"{self.pick(tables)}.{self.pick(COLUMNS)}"
        return self.pick([column] * 4 + [f"{column} + 1", f"coalesce({column}, 0)"])

    def comparison(self, left, right):
        op = self.pick(["=", "=", "=", "<", ">=", "<>", "IS NOT DISTINCT FROM"])
        return f"{self.value(left)} {op} {self.value(right)}"

    def condition(self, tables, depth, subqueries=True):
        value, kind = self.value(tables), self.pick(range(9 if subqueries else 5))
        if kind < 2:
            return f"{value} {self.pick(['> 1', '<= 2', 'IS NULL', 'IN (0, 3)', 'IS NOT NULL'])}"
        if kind == 2:
            return self.comparison(tables, tables)
        if kind < 5:
            one, other = (self.condition(tables, 0, subqueries and depth) for _ in range(2))
            return f"({one} {self.pick(['AND', 'OR', 'OR NOT'])} {other})"
        body, name = self.table(max(0, depth - 1))
        tests = [self.comparison([name], self.pick([tables, tables, [name]])) for _ in range(2)]
        inner = f"FROM {body} {name} WHERE {' AND '.join(tests[: self.pick([1, 2])])}"
        own, negation = self.value([name]), self.pick(["", "NOT "])
        return [
            f"{negation}EXISTS (SELECT 1 {inner})",
            f"{value} {negation}IN (SELECT {own} {inner})",
            f"{value} < (SELECT {self.pick(['count', 'max', 'sum'])}({own}) {inner})",
            f"{value} {self.pick(['> ANY', '<= ALL'])} (SELECT {own} {inner})",
        ][kind - 5]

    def tables(self, depth):
        body, name = self.table(depth)
        text, names = f"{body} {name}", [name]
        for _ in range(self.pick([0, 1, 1, 2])):
            body, name = self.table(depth)
            how = self.pick(["", "", "LEFT", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
            tests = [self.comparison(names, [name])]
            tests += [self.condition([*names, name], 0, False) for _ in range(self.pick([0, 1]))]
            text += f" {how} JOIN {body} {name} ON {' AND '.join(tests)}"
            names += [] if how in ("SEMI", "ANTI") else [name]
        return text, names

    def query(self, depth):
        text, names = self.tables(depth)
        tests = [self.condition(names, depth) for _ in range(self.pick([0, 1, 1, 2]))]
        rest = f"FROM {text}" + (f" WHERE {' AND '.join(tests)}" if tests else "")
        k, j, x = (self.value(names) for _ in COLUMNS)
        plain = f"SELECT {k} AS k, {j} AS j, {x} AS x {rest}"
        function = self.pick(["sum(", "min(", "count(", "count(DISTINCT "])
        operation = self.pick(["UNION", "UNION ALL", "EXCEPT", "INTERSECT ALL"])
        return self.pick(
            [
                plain,
                plain,
                plain.replace("SELECT", "SELECT DISTINCT", 1),
                f"{plain} ORDER BY 1, 2 DESC, 3 NULLS FIRST LIMIT 9",
                f"SELECT {k} AS k, count(*) AS j, {function}{x}) AS x {rest} GROUP BY 1",
                f"SELECT k, j, max(x) AS x FROM ({plain}) GROUP BY ROLLUP (k, j)",
                f"SELECT k, rank() OVER (PARTITION BY k ORDER BY j) AS j, x FROM ({plain})",
                f"({plain}) {operation} SELECT k, j, x FROM u",
                f"WITH c AS ({plain}) SELECT a.k, b.j, a.x FROM c a LEFT JOIN c b ON a.j = b.k",
            ]
        )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("parts", "part_size", "rewrites"),
    [(1, 2**27, ALL), (3, 2**11, ALL), (2, 300, ALL), (1, 2**27, ())],
    ids=["whole", "broadcast", "shuffled", "as written"],
)
def test_generated_queries(executor, seed, parts, part_size, rewrites):
    queries, executor.part_size = Queries(f"{seed} {part_size} {len(rewrites)}"), part_size
    for _ in range(5):
        assert_like_duckdb(executor, queries.query(1), parts=parts, rewrites=rewrites)
