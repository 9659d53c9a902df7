"""The plans that queries get, and how their joins run."""

import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow import query
from spillflow.engine.state import Tables
from spillflow.ops.algebra import ConditionJoin
from spillflow.ops.joins import matching
from spillflow.ops.schema import Schema
from spillflow.plan.explain import explain
from spillflow.plan.nodes import MAIN, Scan, SourceInfo, lineage, side
from spillflow.plan.sql.recipe import Query
from spillflow.plan.steps import Steps
from tests.plan.sql.oracle import assert_like_duckdb, plan_of
from tests.support import parse_steps


def info(rows, *names):
    return SourceInfo(Schema(pa.schema([(n, pa.int64()) for n in names])), rows, rows * 24, True)


STAR = {
    side("sales"): info(10**8, "shop", "item", "amount", "unused"),
    side("shops"): info(1000, "shop", "size"),
    side("items"): info(10**6, "item", "colour"),
}


def planned(sql):
    return Query(sql, "duckdb").plan(STAR, {})


def build_sides(plan):
    """The source behind each join's right table, in the order in which they run."""
    joins = (node for node in plan.relational if node.operator.relation == "join")
    scans = (list(lineage(node.inputs[1]))[-1] for node in joins)
    return [scan.name.partition(".")[2] for scan in scans if isinstance(scan, Scan)]


def test_the_most_selective_join_comes_first_and_the_largest_table_probes():
    plan = planned(
        "SELECT sum(amount) FROM shops, items, sales "
        "WHERE sales.shop = shops.shop AND sales.item = items.item AND colour = 3"
    )
    assert build_sides(plan) == ["items", "shops"]
    assert [ref.column.name for ref in plan.scans[side("sales")].read] == ["shop", "item", "amount"]
    assert [each.column for each in plan.scans[side("items")].predicates] == ["colour"]


@pytest.mark.parametrize(
    ("where", "equalities"),
    [
        ("t.k = u.k AND u.k = v.k AND v.k = t.k", 2),
        ("t.id = u.id AND t.j = u.id AND v.id = u.id", 3),
        ("t.id = u.id AND t.j = v.id AND v.id = u.id", 3),
    ],
)
def test_an_equality_that_follows_from_others_is_not_tested(executor, where, equalities):
    sql = f"SELECT t.id, u.id AS b, v.id AS c FROM t, u, v WHERE {where}"
    joins = [node for node in plan_of(sql).relational if node.operator.relation == "join"]
    assert sum(node.operator.condition.count("=") for node in joins) == equalities
    assert_like_duckdb(executor, sql)


@pytest.mark.parametrize("stored", [False, True])
def test_tables_are_not_first_joined_on_a_key_that_repeats_in_both(tmp_path, stored):
    ids = np.arange(2000)
    calls = np.random.default_rng(0).integers(0, 2000, (2, 50_000))
    tables = {
        "people": pa.table({"id": ids, "town": (ids % 5).astype(str)}),
        "calls": pa.table({"caller": calls[0], "called": calls[1]}),
    }
    if stored:
        for name, rows in tables.items():
            pq.write_table(rows, tmp_path / name)
        tables = {name: tmp_path / name for name in tables}
    local = query(
        "SELECT count(*) FROM people a, people b, calls "
        "WHERE a.town = b.town AND caller = a.id AND called = b.id",
        **tables,
    )
    first, _ = (node for node in local.source.plan.relational if node.operator.relation == "join")
    assert "town" not in first.operator.condition
    assert local.to_arrow()[0].to_pylist() == [(calls[0] % 5 == calls[1] % 5).sum()]


@pytest.mark.parametrize(
    ("last", "order"), [("sum", ["items", "shops"]), ("first", ["shops", "items"])]
)
def test_join_steps_are_reordered_too_unless_their_order_shows(last, order):
    steps = [
        {"op": "join", "source": "shops", "on": "shop", "how": "inner"},
        {"op": "join", "source": "items", "on": "item", "how": "inner", "where": "colour = 3"},
        {"op": "aggregate", "by": "size", "aggregates": {"a": f"{last}(amount)"}},
    ]
    plan = Steps(parse_steps(steps)).plan({MAIN: STAR[side("sales")], **STAR}, {})
    assert build_sides(plan) == order


def test_what_all_branches_of_an_or_share_is_a_key_and_each_table_is_filtered():
    plan = planned(
        "SELECT amount FROM sales s, shops p WHERE (s.shop = p.shop AND size = 1 AND amount > 5) "
        "OR (s.shop = p.shop AND size = 2 AND amount > 9)"
    )
    (join,) = (n for n in plan.relational if isinstance(n.operator, ConditionJoin))
    assert join.operator.condition.startswith('"shop" = "shop #2" AND')
    assert sum("Filter" in line for line in explain(plan)) == 2


def test_order_that_nothing_sees_is_not_made():
    inner = "SELECT item, sum(amount) AS a FROM sales GROUP BY item ORDER BY a"
    lines = "\n".join(explain(planned(f"SELECT max(a) FROM ({inner})")))
    assert "Sort" not in lines
    assert "aggregate(item, amount), in any order" in lines
    assert "Sort" in "\n".join(explain(planned(f"SELECT first(a) FROM ({inner})")))


def test_a_filter_goes_through_groups_and_unions_into_the_scans():
    plan = planned(
        "FROM (SELECT item, count(*) FROM (SELECT item FROM sales UNION SELECT item FROM items) "
        "GROUP BY item) WHERE item < 7"
    )
    assert [len(scan.predicates) for scan in plan.scans.values()] == [1, 1]


@pytest.fixture
def build_rows(monkeypatch):
    """How many right rows each partition was matched with."""
    seen, begin = [], matching.Matcher.__init__

    def spy(self, spec, left, side: Tables):
        seen.append(side[matching.ROWS].rows)
        begin(self, spec, left, side)

    monkeypatch.setattr(matching.Matcher, "__init__", spy)
    return seen


@pytest.mark.in_process
@pytest.mark.parametrize("how", ["", "LEFT", "RIGHT", "FULL"])
@pytest.mark.parametrize("tables", ["few {} JOIN many", "many {} JOIN few"])
def test_a_key_with_half_the_rows_is_never_in_one_place(executor, build_rows, how, tables):
    keys = {"many": [i if i % 2 else 0 for i in range(4000)], "few": range(-5, 395)}
    executor.part_size = 2**14
    given = {
        name: pa.table({"k": values, name: range(len(values))}) for name, values in keys.items()
    }
    sql = f"SELECT count(*), sum(few), sum(many) FROM {tables.format(how)} USING (k)"
    assert_like_duckdb(executor, sql, given, parts=8)
    assert max(build_rows) < 1000


@pytest.mark.in_process
def test_a_large_build_side_is_cut_down_to_the_probe_s_keys(executor, build_rows):
    executor.part_size = 2**16
    tables = {
        "few": pa.table({"k": [5, 7, -1]}),
        "many": pa.table({"k": range(9000), "v": range(9000)}),
    }
    assert_like_duckdb(
        executor, "FROM few LEFT JOIN many USING (k) ORDER BY v", tables, ordered=True, parts=3
    )
    assert max(build_rows) == 3


@pytest.mark.parametrize(
    "condition",
    ["a.lo BETWEEN b.lo AND b.hi", "b.lo BETWEEN a.lo AND a.hi", "a.lo < b.hi AND b.lo < a.hi"],
)
def test_a_range_join_tests_about_as_many_pairs_as_it_finds(executor, monkeypatch, condition):
    tested, test = [], matching.Matcher._residual_holds

    def spy(self, owners, others):
        tested.append(len(owners))
        return test(self, owners, others)

    monkeypatch.setattr(matching.Matcher, "_residual_holds", spy)
    monkeypatch.setitem(matching._PAIRS_AT_A_TIME, executor.backend, 2000)
    spans = {"s": pa.table({"lo": [0, *range(999)], "hi": [10**6, *range(3, 1002)]})}
    found, _ = assert_like_duckdb(
        executor, f"SELECT count(*) FROM s a JOIN s b ON {condition}", spans
    )
    assert sum(tested) < 2 * found[0][0].as_py()
    assert max(tested) <= 3000


@pytest.mark.in_process
def test_a_cte_that_is_read_twice_is_computed_once(executor, build_rows):
    cte = "WITH c AS (SELECT t.id FROM t JOIN v USING (k))"
    assert_like_duckdb(executor, f"{cte} SELECT id FROM c UNION ALL SELECT -id FROM c")
    assert len(build_rows) == 1


def join_kinds(sql):
    return [n.operator.how for n in plan_of(sql).relational if n.operator.relation == "join"]


TOTALS = "WITH c AS (SELECT k, j, sum(x) AS total FROM t GROUP BY ALL) "


@pytest.mark.parametrize(
    ("one", "other", "below"),
    [
        ("j = 1 AND total > 0", "j = 2", ["j = 1 OR j = 2"]),
        ("j = 1 AND k > 2", "k IS NULL AND j = 1", ["j = 1 AND (k > 2 OR k IS NULL)"]),
        ("j = 1", "k = 1", []),
        ("j = 1", "true", []),
        ("j = 1", "j * 2 = 4", []),
    ],
)
def test_a_cte_is_computed_only_as_far_as_its_readers_want_it(executor, one, other, below):
    sql = f"{TOTALS} FROM c WHERE {one} UNION ALL FROM c WHERE {other}"
    before = itertools.takewhile(lambda line: "Aggregate" not in line, explain(plan_of(sql)))
    found = [re.search(": (.*)  ", line)[1] for line in before if "Filter" in line]
    assert [sorted(re.findall(r"\w+", each)) for each in found] == [
        sorted(re.findall(r"\w+", each)) for each in below
    ]
    assert_like_duckdb(executor, sql, parts=3)


def test_no_reader_s_filter_passes_a_window_or_a_limit_in_a_cte(executor):
    for cte in ("SELECT j, rank() OVER (ORDER BY id) FROM t", "FROM t ORDER BY id LIMIT 20"):
        sql = f"WITH c AS ({cte}) FROM c WHERE j = 1 UNION ALL FROM c WHERE j = 2"
        assert_like_duckdb(executor, sql, parts=3)


@pytest.mark.parametrize(
    ("columns", "on", "where", "how"),
    [
        ("t.id", "t.k = v.k", "v.k IS NULL", "anti"),
        ("t.id", "t.k = v.k AND t.j < v.j", "v.k IS NULL AND t.x > 0", "anti"),
        ("t.id, v.j", "t.k = v.k", "v.k IS NULL", "left"),
        ("t.id", "t.k = v.k", "v.k IS NULL AND v.j IS NULL", "left"),
        ("t.id", "t.k = v.k", "v.j IS NULL", "left"),
        ("t.id", "t.k = v.k", "t.k IS NULL", "left"),
        ("t.id", "t.k = v.k", "v.k IS NOT NULL", "left"),
        ("t.id", "t.k IS NOT DISTINCT FROM v.k", "v.k IS NULL", "left"),
    ],
)
def test_a_left_join_that_keeps_only_misses_is_an_anti_join(executor, columns, on, where, how):
    sql = f"SELECT {columns} FROM t LEFT JOIN v ON {on} WHERE {where}"
    assert join_kinds(sql) == [how]
    assert_like_duckdb(executor, sql, parts=3)


@pytest.mark.parametrize(
    ("subquery", "joins"),
    [("max(k) FROM v", 1), ("count(*) FROM none", 1), ("max(k) FROM v HAVING false", 2)],
)
def test_a_subquery_of_one_row_takes_one_join(executor, subquery, joins):
    sql = f"SELECT id, (SELECT {subquery}) FROM t"
    assert len(join_kinds(sql)) == joins
    assert_like_duckdb(executor, sql, parts=3)


def test_a_semi_join_with_a_large_table_waits_for_the_selective_join():
    plan = planned(
        "SELECT sum(amount) FROM sales a JOIN items USING (item) WHERE colour = 3 AND "
        "EXISTS (FROM sales b WHERE b.shop = a.shop AND b.amount <> a.amount)"
    )
    assert build_sides(plan) == ["items", "sales"]
