"""The relational steps against DuckDB, on seeded random tables cut in several ways."""

import math
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from spillflow.core.errors import ConfigError, InputError
from tests.support import assert_tables_equal, fit_steps, partitioned, run_steps, whole_table_steps


def random_table(seed, rows):
    rng = random.Random(seed)

    def column(choices, kind):
        values = [None if rng.random() < 0.1 else rng.choice(choices) for _ in range(rows)]
        return pa.array(values, kind)

    return pa.table(
        {
            "id": pa.array(range(rows), pa.int64()),
            "k": column(range(12), pa.int64() if seed % 2 else pa.int32()),
            "s": column(["a", "b", "é", ""], pa.string()),
            "y": column([0.0, -0.0, 1.5, math.nan, -math.inf], pa.float64()),
            "x": column([rng.uniform(-9, 9) for _ in range(50)], pa.float64()),
            "big": column([2**53 + i for i in range(9)], pa.int64()),
            "m": column([Decimal(i) / 4 for i in range(-9, 30)], pa.decimal128(9, 2)),
            "p": column([True, False], pa.bool_()),
            "text": column(["u|v", "", "w", "u||x"], pa.string()),
            "items": column([[], [1], [2, None, 3]], pa.list_(pa.int64())),
        }
    )


def join(how, on, **options):
    added = {} if how in ("semi", "anti") else {"select": ["id", "items"], "prefix": "r_"}
    return {"op": "join", "source": "r", "how": how, "on": on, **added, **options}


def aggregate(by, *expressions):
    step = {
        "op": "aggregate",
        "by": by,
        "aggregates": {f"a{i}": e for i, e in enumerate(expressions)},
    }
    ordered = [
        e.replace(")", " order by id)") if e.startswith(("list", "first", "last")) else e
        for e in expressions
    ]
    listed = ", ".join([*by, *(f"{e} as a{i}" for i, e in enumerate(ordered))])
    keys = ", ".join(by)
    return [step], f"select {listed} from l" + (f" group by {keys} order by {keys}" if by else "")


MERGEABLE = (
    "count(*)",
    "count(x)",
    "sum(x)",
    "sum(big)",
    "sum(m)",
    "avg(k)",
    "avg(m)",
    "stddev(x)",
)
MERGEABLE += ("variance(k)", "min(s)", "max(y)", "min(y)", "max(big)", "min(m)", "max(p)", "sum(p)")
OF_ROWS = ("median(x)", "median(k)", "count(distinct y)", "count(distinct s)", "list(big)")
OF_ROWS += ("first(s)", "last(items)", "stddev(x)", "count(*)")
ADDED = "select l.*, r.id as r_id, r.items as r_items from l"
QUERIES = {
    "filter": (
        [{"op": "filter", "where": "x > 0 or s like 'a%'"}],
        "from l where x > 0 or s like 'a%'",
    ),
    "nothing": ([{"op": "filter", "where": "false"}, {"op": "sort", "by": "x"}], "from l limit 0"),
    "dropna": (
        [{"op": "dropna", "columns": ["k", "y"]}],
        "from l where k is not null and not isnan(y)",
    ),
    "columns": (
        [
            {"op": "derive", "expressions": {"x": "x * 2", "z": "x + k", "one": "1"}},
            {"op": "rename", "names": {"k": "s", "s": "k"}},
            {"op": "cast", "columns": ["m"], "dtype": "int16"},
            {"op": "drop", "columns": ["i*"]},
            {"op": "select", "columns": ["z", "?", "one"]},
        ],
        "select x * 2 + k z, k s, s k, y, x * 2 x, m::smallint m, p, 1 one from l",
    ),
    "sort": (
        [{"op": "sort", "by": ["s", "y"], "descending": [False, True]}],
        "from l order by s, y desc, id",
    ),
    "sort by decimal": (
        [{"op": "sort", "by": "m", "descending": True}],
        "from l order by m desc, id",
    ),
    "top": ([{"op": "sort", "by": "k", "limit": 20}], "from l order by k, id limit 20"),
    "deduplicate": (
        [{"op": "deduplicate", "columns": ["s", "y"]}],
        "from l qualify id = min(id) over (partition by s, y) order by id",
    ),
    "keep last": (
        [{"op": "select", "columns": ["k", "p"]}, {"op": "deduplicate", "keep": "last"}],
        "select k, p from l group by all order by max(id)",
    ),
    "explode": (
        [
            {"op": "split", "columns": "text", "separator": "|"},
            {"op": "explode", "columns": "text"},
        ],
        "select * replace (unnest(string_split(text, '|')) as text) from l",
    ),
    "keep empty": (
        [{"op": "explode", "columns": "items", "keep_empty": True}],
        "select * replace (unnest(if(len(items) > 0, items, [null])) as items) from l",
    ),
    "aggregate": aggregate(["k"], *MERGEABLE),
    "by three keys": aggregate(["s", "y", "p"], "sum(x) / count(*) + 1", "max(k) - min(k)"),
    "of rows": aggregate(["s", "k"], *OF_ROWS),
    "of everything": aggregate([], *MERGEABLE),
    "of all rows": aggregate([], *OF_ROWS),
    "chain": (
        [
            join("inner", "k", broadcast_limit=1),
            {"op": "explode", "columns": "r_items"},
            {"op": "filter", "where": "r_items > 1"},
            {"op": "aggregate", "by": "s", "aggregates": {"n": "count(*)", "t": "sum(r_id)"}},
            {"op": "sort", "by": "n", "descending": True},
        ],
        "select s, count(*) as n, sum(r_id) as t from (select l.s, r.id as r_id, unnest(r.items) "
        "as e from l join r using (k)) where e > 1 group by s order by n desc, s",
    ),
}
for size, limit in (("broadcast", "1GB"), ("shuffled", 1)):
    QUERIES |= {
        f"left {size}": (
            [join("left", "k", broadcast_limit=limit)],
            f"{ADDED} left join r using (k) order by l.id, r.id",
        ),
        f"unique {size}": (
            [join("left", "k", right_on="id", where="x > 0", broadcast_limit=limit)],
            f"{ADDED} left join r on l.k = r.id and r.x > 0 order by l.id",
        ),
        f"inner {size}": (
            [join("inner", ["s", "y"], broadcast_limit=limit)],
            f"{ADDED} join r using (s, y) order by l.id, r.id",
        ),
        f"semi {size}": (
            [join("semi", ["k", "s"], broadcast_limit=limit)],
            "from l semi join r using (k, s) order by id",
        ),
        f"anti {size}": (
            [join("anti", "m", broadcast_limit=limit)],
            "from l anti join r using (m) order by id",
        ),
    }


@pytest.fixture(scope="module")
def connection():
    return duckdb.connect()


@pytest.mark.parametrize(
    ("seed", "rows", "others", "parts"),
    [(1, 150, 30, 1), (2, 150, 30, 5), (3, 3, 0, 4), (4, 0, 5, 2)],
)
@pytest.mark.parametrize("name", QUERIES)
def test_steps_agree_with_duckdb(executor, connection, name, seed, rows, others, parts):
    steps, query = QUERIES[name]
    left, right = random_table(seed, rows), random_table(seed + 11, others)
    connection.register("l", left)
    connection.register("r", right)
    executor.part_size = 2**30 if parts == 1 else 1500
    result = run_steps(executor, steps, left, parts=parts, sources={"r": right})
    expected = pa.table(connection.sql(query))
    assert_tables_equal(result, expected.cast(result.schema), 1e-12)


def plan(executor, *steps):
    return fit_steps(executor, list(steps), random_table(1, 9), sources={"r": random_table(2, 9)})


@pytest.mark.parametrize(
    "step",
    [
        join("left", "k", broadcast_limit="1MB"),
        join("left", "k", broadcast_limit=10),
        {"op": "deduplicate", "columns": ["k"]},
    ],
    ids=["broadcast", "fetched", "deduplicate"],
)
def test_rows_stay_in_their_partitions(executor, step):
    table = partitioned(random_table(1, 40), 2)
    assert plan(executor, step).transform(table).parts is table.parts


def test_a_sort_spreads_even_one_value_over_partitions(executor):
    table = partitioned({"v": [7] * 4000}, 4)
    result = fit_steps(executor, [{"op": "sort", "by": "v"}], {"v": [7]}).transform(table)
    assert [round(part.rows, -2) for part in result.parts] == [1000] * 4


def test_variance_of_large_values_with_little_spread(executor):
    data = {"k": [1] * 300, "v": [1e9 + i % 3 for i in range(300)]}
    step = {"op": "aggregate", "by": "k", "aggregates": {"v": "variance(v)"}}
    assert run_steps(executor, [step], data, parts=7)["v"].to_pylist() == [pytest.approx(200 / 299)]


def test_whole_table_steps_are_named(executor):
    steps = [{"op": "filter", "where": "p"}, join("left", "k"), {"op": "sort", "by": "k"}]
    assert whole_table_steps(plan(executor, *steps).plan) == [(2, "sort")]


def test_only_the_columns_in_use_are_read(executor):
    steps = {"op": "filter", "where": "p"}, {"op": "derive", "expressions": {"d": "m + 1"}}
    last = {"op": "aggregate", "by": "s", "aggregates": {"n": "sum(x)"}}
    assert plan(executor, *steps, last).plan.source_columns == ["s", "x", "p"]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"op": "filter", "where": "k"}, "0.where: `k` is int64, where bool is needed"),
        ({"op": "derive", "expressions": {"a": "bog + 1"}}, "expressions.a: .*Did you mean `big`"),
        ({"op": "join", "source": "q", "on": "k"}, "0.source: `q` is not under `sources`"),
        ({"op": "join", "source": "r", "on": "k"}, "second column named"),
        (join("left", "k", right_on="s"), "`k` is int64, and the other table's `s` is string"),
        (join("left", "items"), "needs one value in each row"),
        (
            {"op": "aggregate", "by": "k", "aggregates": {"a": "x + sum(x)"}},
            "`x` should be in `by`",
        ),
        ({"op": "aggregate", "aggregates": {"a": "sum(s)"}}, "aggregates.a: .* needs numbers"),
        ({"op": "rename", "names": {"k": "s"}}, "second column named `s`"),
        ({"op": "drop", "columns": "*"}, "No column is left"),
        ({"op": "explode", "columns": "k"}, "needs lists"),
        ({"op": "split", "columns": "k", "separator": ","}, "needs text"),
        ({"op": "cast", "columns": "k", "dtype": "date"}, "no cast from int64"),
    ],
)
def test_mistakes_are_refused_when_planning(executor, step, message):
    with pytest.raises(ConfigError, match=message):
        plan(executor, step)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"op": "cast", "columns": "v", "dtype": "int8"}, "`v` holds 4611686018427387904"),
        ({"op": "aggregate", "aggregates": {"t": "sum(v)"}}, "overflows 64 bits"),
        ({"op": "explode", "columns": ["a", "b"]}, "lists of different lengths"),
    ],
)
def test_nothing_wraps_or_slips(executor, step, message):
    data = {"v": [2**62, 2**62], "a": [[1], [2]], "b": [[1], []]}
    with pytest.raises(InputError, match=message):
        run_steps(executor, [step], data, parts=2)


def test_a_lenient_cast_gives_null(executor):
    step = {"op": "cast", "columns": "v", "dtype": "int8", "strict": False}
    result = run_steps(executor, [step], {"v": [["1", "x"], None, ["300"]]})
    assert result["v"].to_pylist() == [[1, None], None, [None]]
