"""Window functions, against DuckDB."""

import datetime as dt
import math
import os
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from spillflow.core.errors import ConfigError, InputError
from spillflow.engine import ROW
from spillflow.ops.base import Job
from spillflow.ops.schema import Schema
from spillflow.ops.window import Window
from spillflow.ops.window.sweep import Sweep
from tests.support import partitioned

SEEDS = range(int(os.environ.get("SPILLFLOW_TEST_SEEDS", 1)) * 3)
START = dt.datetime(2024, 1, 28)


def windowed(executor, data, calls, parts=1):
    """The table with a column for each call, named by its number, in slices as many as `parts`."""
    table = partitioned(data, parts)
    step = Window(expressions={f"w{i}": call for i, call in enumerate(calls)})
    shape = step.shape([], Schema(table.schema), {})
    adds = pa.schema([(column.name, column.type) for column in shape.adds])
    executor.part_size = 1
    job = Job(executor, [], shape.reads, table.schema, adds, {})
    result = step.run(table, job)
    frames = result.map(executor, "", lambda frame: frame.to_arrow(), [*job.schema.names, ROW])
    found = pa.concat_tables(executor.compute(frames, ""))
    assert found[ROW].to_pylist() == list(range(table.rows))
    assert found.drop_columns(ROW).schema == job.schema
    return found


def values(executor, data, call, parts=1):
    return windowed(executor, data, [call], parts)["w0"].to_pylist()


def random_table(rng, rows):
    def column(choose, kind, nulls=0.2):
        return pa.array([None if rng.random() < nulls else choose() for _ in range(rows)], kind)

    odd = [math.nan, math.inf, -math.inf, -0.0, 0.0, 1.5, 2.5, -3.0, 4.0, 4.5]
    return pa.table(
        {
            "id": range(rows),
            "few": column(lambda: rng.choice("aaab"), pa.string(), 0.1),
            "many": column(lambda: rng.randrange(40), pa.int32(), 0.02),
            "i": column(lambda: rng.randrange(-9, 9), pa.int64()),
            "rare": column(lambda: rng.randrange(100), pa.int16(), 0.9),
            "x": column(lambda: rng.uniform(-50, 50), pa.float64()),
            "odd": column(lambda: rng.choice(odd), pa.float64()),
            "d": column(lambda: Decimal(rng.randrange(-500, 500)) / 100, pa.decimal128(7, 2)),
            "s": column(lambda: rng.choice(["", "a", "b", "é", "zz"]), pa.string()),
            "b": column(lambda: rng.random() < 0.8, pa.bool_()),
            "day": column(lambda: START.date() + dt.timedelta(rng.randrange(70)), pa.date32()),
            "t": column(
                lambda: START + dt.timedelta(hours=rng.randrange(1700)), pa.timestamp("us")
            ),
        }
    )


DISTANCES = {
    "i": ["0", "2", "7"],
    "x": ["0.5", "20"],
    "odd": ["1", "2.5"],
    "d": ["0.25", "2"],
    "day": ["INTERVAL 3 DAY", "INTERVAL 1 MONTH"],
    "t": ["INTERVAL 30 HOUR", "INTERVAL '7 days'", "INTERVAL 1 MONTH"],
}
ANY = ["i", "rare", "x", "odd", "d", "s", "b", "day", "t", "i + 1"]
FINITE = ["i", "rare", "x", "d"]


def random_frame(rng, order):
    unit = rng.choice(["ROWS", "RANGE", "GROUPS"] if order else ["ROWS"])
    offsets = ["0", "1", "2", "5", "30"]
    if unit == "RANGE":
        offsets = DISTANCES.get(order[0], []) if len(order) == 1 else []
    sides = sorted(rng.choices([-1, 0, 1] if offsets else [0], k=2))
    bounds = [
        f"{rng.choice(offsets)} {'PRECEDING' if side < 0 else 'FOLLOWING'}"
        if side
        else "CURRENT ROW"
        for side in sides
    ]
    start = "UNBOUNDED PRECEDING" if rng.random() < 0.3 else bounds[0]
    end = "UNBOUNDED FOLLOWING" if rng.random() < 0.3 else bounds[1]
    exclude = rng.choice([""] * 9 + ["EXCLUDE CURRENT ROW", "EXCLUDE GROUP", "EXCLUDE TIES"])
    return f"{unit} BETWEEN {start} AND {end} {exclude}"


def random_calls(rng, count):
    """Calls over one partitioning and order, and the same with ties broken, for DuckDB."""
    pick = rng.choice
    keys = pick(["", "", "few", "many", "many", "few, b", "odd", "id % 2"])
    partition = f"PARTITION BY {keys}" if keys else ""
    order = rng.sample([*DISTANCES, "s", "b"], pick([0, 1, 1, 1, 2]))
    terms = [f"{o} {pick(['', 'DESC'])} {pick(['', 'NULLS FIRST', 'NULLS LAST'])}" for o in order]
    for _ in range(count):
        frame = random_frame(rng, order) if rng.random() < 0.8 else ""
        nulls, where = pick(["", " IGNORE NULLS"]), pick(["", "", " FILTER (WHERE i > 0)"])
        own, by_place = terms, frame.startswith("ROWS")
        match rng.randrange(8):
            case 0:
                call, frame = pick(["rank()", "dense_rank()", "percent_rank()", "cume_dist()"]), ""
                by_place = False
            case 1:
                shift = f"{pick(['lag', 'lead'])}({{}}{nulls})"
                call = pick(
                    [
                        "row_number()",
                        f"ntile({pick([1, 3, 7, 500])})",
                        shift.format(pick(ANY)),
                        shift.format(f"{pick(ANY)}, {pick([0, 2, 25])}"),
                        shift.format(f"rare, {pick([1, 3])}, {pick(['-1', 'i'])}"),
                    ]
                )
                frame, by_place = "", True
            case 2:
                name, number = pick([("first_value", ""), ("last_value", ""), ("nth_value", ", 3")])
                # Among peers DuckDB picks any row, so only their key is sure to be the same.
                value = pick(ANY) if by_place else pick(order or ["1"])
                call = f"{name}({value}{number}{nulls})"
            case 3:
                call = pick(
                    [
                        f"count(DISTINCT {pick(ANY)})",
                        f"median({pick(['i', 'x', 'rare'])})",
                        f"quantile_cont({pick(['i', 'x'])}, {pick([0, 0.1, 0.75, 1])})",
                        f"quantile_disc({pick(['i', 'x', 's', 'day'])}, {pick([0, 0.3, 0.5, 1])})",
                    ]
                )
                call, own, frame, by_place = call + where, [], "", False
            case 4:
                call = f"{pick(['min', 'max', 'count'])}({pick(ANY)}){where}"
            case 5:
                spread = pick(["stddev", "stddev_pop", "variance", "var_pop"])
                pair = pick(["covar_pop", "covar_samp", "corr"])
                call = pick([f"{spread}({pick(FINITE)})", f"{pair}(x, d)", "arg_max(s, x)"]) + where
            case 6:
                in_order = ["list(rare)", "string_agg(s, '-')"] * 2 * by_place
                call = pick(["count(*)", "bool_and(b)", "bool_or(NOT b)", *in_order]) + where
            case _:
                call = f"{pick(['sum', 'avg'])}({pick([*FINITE, 'odd'])}){where}"
        if by_place and ("GROUP" in frame or "TIES" in frame):
            own = [*own, "id"]
        yield tuple(
            f"{call} OVER ({partition} {'ORDER BY ' * bool(by)}{', '.join(by)} {frame})"
            for by in (own, [*own, "id"] if by_place else own)
        )


def same(found, wanted):
    if isinstance(found, float) and wanted is not None:
        return found == pytest.approx(wanted, rel=1e-9, abs=1e-9, nan_ok=True)
    return found == wanted


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_windows_give_what_duckdb_does(executor, seed):
    rng = random.Random(seed)
    data = random_table(rng, 150)
    database = duckdb.connect(config={"threads": 1})
    database.register("data", data)
    # Its segment trees and shortcuts have faults of their own with empty frames.
    database.execute("PRAGMA debug_window_mode = 'separate'; PRAGMA disable_optimizer")
    wrong = []
    for _ in range(4):
        calls, references = zip(*random_calls(rng, 10), strict=True)
        query = f"SELECT {', '.join(references)} FROM data ORDER BY id"
        expected = list(zip(*database.execute(query).fetchall(), strict=True))
        for parts in (1, rng.choice([2, 3, 9])):
            found = windowed(executor, data, calls, parts)
            for i, call in enumerate(calls):
                pairs = enumerate(zip(found[f"w{i}"].to_pylist(), expected[i], strict=True))
                wrong += [(call, parts, row, *pair) for row, pair in pairs if not same(*pair)][:1]
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize("parts", [1, 4])
def test_ties_follow_the_order_of_the_table(executor, parts):
    data = {"k": [1, 0, 1, 0, 1, 0, 1, 0], "v": list("abcdefgh")}
    assert values(executor, data, "last_value(v) OVER (ORDER BY k DESC)", parts) == list("ghghghgh")
    third = "nth_value(v, 3) OVER (ORDER BY k GROUPS CURRENT ROW)"
    assert values(executor, data, third, parts) == list("efefefef")
    assert values(executor, data, "arg_min(v, k) OVER ()", parts) == ["b"] * 8


@pytest.mark.parametrize("parts", [1, 3])
def test_a_sliding_sum_is_untouched_by_values_outside_its_frame(executor, parts):
    data = {"x": [1e300, math.inf, math.nan, 1e-300, 2e-300, 0.1, 0.2, -math.inf, 1.0, 2.0]}
    found = values(executor, data, "sum(x) OVER (ROWS 1 PRECEDING)", parts)
    expected = [1e300, math.inf, math.nan, math.nan, 1e-300 + 2e-300, 0.1, 0.1 + 0.2]
    assert list(map(repr, found)) == list(map(repr, [*expected, -math.inf, -math.inf, 3.0]))


def test_a_variance_does_not_cancel(executor):
    data = {"x": [1e9 + each for each in (1, 2, 3, 4)]}
    assert values(executor, data, "variance(x) OVER (ROWS 2 PRECEDING)", 2) == [None, 0.5, 1, 1]


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize(("large", "kind"), [(2**62, pa.int64()), (6 * 10**37, pa.decimal128(38))])
def test_exact_sums_overflow_only_if_a_frame_does(executor, parts, large, kind):
    data = {"x": pa.array([large, 1, large, 1, large, 1, large, 1, large], kind)}
    assert values(executor, data, "sum(x) OVER (ROWS 1 PRECEDING)", parts)[1:] == [large + 1] * 8
    with pytest.raises(InputError, match="sum of `x` overflows"):
        values(executor, data, "sum(x) OVER (ROWS UNBOUNDED PRECEDING)", parts)


def test_sums_have_the_types_of_the_aggregate_step(executor):
    kinds = [pa.int8(), pa.uint8(), pa.float32(), pa.decimal128(5, 2)]
    data = {f"c{i}": pa.array([1], kind) for i, kind in enumerate(kinds)}
    found = windowed(executor, data, [f"sum({name}) OVER ()" for name in data])
    assert found.schema.types[4:8] == [pa.int64(), pa.uint64(), pa.float64(), pa.decimal128(38, 2)]


@pytest.mark.parametrize("over", ["ORDER BY t", "PARTITION BY t % 2 ORDER BY t", "ORDER BY t > 0"])
def test_no_task_holds_a_large_partition(executor, monkeypatch, over):
    sizes, results = [], Sweep._results
    monkeypatch.setattr(Sweep, "_results", lambda *a: sizes.append(a[1].rows) or results(*a))
    calls = [f"{call} OVER ({over})" for call in ("sum(t)", "rank()", "lag(t)")]
    calls += [f"max(t) OVER ({over} ROWS 5 PRECEDING)", "median(t) OVER ()"]
    found = windowed(executor, {"t": [i * 7 % 4000 for i in range(4000)]}, calls, 8)
    assert set(found["w4"].to_pylist()) == {1999.5}
    assert max(sizes) < 700


@pytest.mark.parametrize("parts", [1, 3])
def test_lists_follow_the_order_of_the_frame(executor, parts):
    data = {"k": [2, 1, 2, 1, 3, 0], "v": ["a", "b", None, "d", "e", "f"]}
    found = values(executor, data, "string_agg(v, '') OVER (ORDER BY k)", parts)
    assert found == ["fbda", "fbd", "fbda", "fbd", "fbdae", "f"]
    found = values(executor, data, "list(v) FILTER (k > 1) OVER (ROWS 1 PRECEDING)", parts)
    assert found == [["a"], ["a"], [None], [None], ["e"], ["e"]]


def test_a_table_without_rows(executor):
    data = {"x": pa.array([], pa.int64())}
    assert values(executor, data, "sum(x) OVER (ORDER BY x RANGE 1 PRECEDING)", 3) == []


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("x + 1", "should be one window call"),
        ("mode(x) OVER ()", "The window functions are"),
        ("sum(s) OVER ()", "string, where a number is needed"),
        ("sum(y) OVER ()", "No column is named `y`"),
        ("sum(DISTINCT x) OVER ()", "does not take DISTINCT"),
        ("count(DISTINCT x) OVER (ORDER BY x)", "whole partition"),
        ("lag(x, x) OVER ()", "should be a constant"),
        ("ntile(0) OVER ()", "at least 1"),
        ("rank() OVER (ORDER BY l)", "cannot be sorted by `l`"),
        ("sum(x) OVER (ORDER BY x, s RANGE 1 PRECEDING)", "exactly one term"),
        ("sum(x) OVER (ORDER BY s RANGE 1 PRECEDING)", "needs numbers"),
        ("sum(x) OVER (ORDER BY x RANGE -1 PRECEDING)", "should not be negative"),
        ("sum(x) OVER (ROWS BETWEEN 1 FOLLOWING AND CURRENT ROW)", "ends before it starts"),
        ("sum(rank() OVER ()) OVER ()", "inside another"),
        ("first(x ORDER BY s) OVER ()", "in the OVER clause"),
        ("sum(x) OVER w", "named window"),
    ],
)
def test_what_cannot_be_computed_is_refused_while_planning(call, problem):
    columns = Schema(pa.schema({"x": pa.int64(), "s": pa.string(), "l": pa.list_(pa.int64())}))
    with pytest.raises(ConfigError, match=problem) as caught:
        Window(expressions={"w": call}).shape([], columns, {})
    assert f"`{call}`" in str(caught.value)
