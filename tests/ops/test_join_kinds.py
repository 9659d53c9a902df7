"""The `join` step's outer and as-of kinds, and windows in `derive` and `filter`."""

import pandas as pd
import pyarrow as pa
import pytest

from spillflow.core.errors import ConfigError
from tests.support import run_steps

ROWS = {"k": pa.array([2, None, 1, 7], pa.int32()), "a": [*"pqrs"]}
OTHER = {"key": [9, 1, None, 1, 2], "b": [*"vwxyz"]}
LIMITS = pytest.mark.parametrize("limit", ["1MB", 1], ids=["broadcast", "fetched"])


@LIMITS
@pytest.mark.parametrize(
    ("how", "keys", "pairs"),
    [
        ("right", [2, 1, 1, 9, None], "pz rw ry -v -x"),
        ("full", [2, None, 1, 1, 7, 9, None], "pz q- rw ry s- -v -x"),
    ],
)
def test_the_source_s_rows_without_a_match_come_last_with_their_keys(
    executor, limit, how, keys, pairs
):
    step = {
        "op": "join",
        "source": "o",
        "on": "k",
        "right_on": "key",
        "how": how,
        "broadcast_limit": limit,
    }
    found = run_steps(executor, [step], ROWS, parts=2, sources={"o": OTHER})
    assert found["k"].to_pylist() == keys
    assert [(row["a"] or "-") + (row["b"] or "-") for row in found.to_pylist()] == pairs.split()


@pytest.mark.parametrize("how", ["inner", "left"])
def test_wide_rows_are_fetched_by_their_keys_in_order(executor, how):
    executor.part_size = 2000
    rows = {"k": [i * 7 % 50 or None for i in range(200)]}
    texts = {name: [f"{name}{i}" for i in range(300)] for name in "abc"}
    other = {"k": [i * 11 % 40 for i in range(300)], **texts}
    step = {"op": "join", "source": "o", "on": "k", "how": how, "broadcast_limit": 1}
    found = run_steps(executor, [step], rows, parts=3, sources={"o": other})
    expected = pd.DataFrame(rows, dtype="Int64").merge(pd.DataFrame(other), how=how, on="k")
    assert found.to_pylist() == pa.Table.from_pandas(expected).to_pylist()


def test_rows_of_a_full_join_are_the_same_ones_at_any_partitioning(executor):
    join = {"op": "join", "source": "o", "on": "k", "how": "full"}
    steps = [
        join,
        {"op": "train_valid_split", "valid_fraction": 0.5},
        {"op": "sort", "by": "split"},
    ]
    rows, other = {"k": range(0, 90, 2)}, {"o": {"k": range(0, 90, 3), "b": range(30)}}
    whole, cut = (run_steps(executor, steps, rows, parts=n, sources=other) for n in (1, 4))
    assert whole.equals(cut)


@LIMITS
@pytest.mark.parametrize("direction", ["backward", "forward"])
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("by", [["k"], []], ids=["by key", "by time alone"])
def test_as_of_is_pandas_merge_asof(executor, limit, direction, exact, by):
    times = pd.to_datetime([i * 7 // 3 for i in range(40)], unit="h")
    rows = pd.DataFrame({"k": [i % 3 for i in range(40)], "at": times})
    prices = pd.DataFrame(
        {"k": [i % 4 for i in range(30)], "at": times[5:35:2].repeat(2), "p": range(30)}
    )
    options = {"direction": direction, "allow_exact_matches": exact}
    step = {"op": "join", "source": "o", "on": [*by, "at"], "how": "asof", "select": "p", **options}
    steps = [step | {"broadcast_limit": limit}, {"op": "filter", "where": "p <> 12"}]
    found = run_steps(executor, steps, pa.table(rows), parts=3, sources={"o": pa.table(prices)})
    expected = pd.merge_asof(rows, prices[[*by, "at", "p"]], on="at", by=by or None, **options)
    assert found["p"].to_pylist() == [p for p in expected["p"].dropna() if p != 12]


def test_windows_in_derive_see_the_expressions_before_them(executor):
    expressions = {
        "x": "x * 10",
        "total": "sum(x) OVER (PARTITION BY k ORDER BY x) + count(*) OVER ()",
        "gap": "total - lag(total) OVER (ORDER BY x)",
    }
    rows = {"k": [1, 2, 1], "x": [3, 2, 1]}
    found = run_steps(executor, [{"op": "derive", "expressions": expressions}], rows, parts=2)
    assert found.to_pydict() == rows | {
        "x": [30, 20, 10],
        "total": [43, 23, 13],
        "gap": [20, 10, None],
    }


def test_a_window_in_a_filter_sees_the_rows_that_later_filters_drop(executor):
    latest = {"op": "filter", "where": "row_number() OVER (PARTITION BY k ORDER BY x DESC) = 1"}
    rows = {"k": [1, 2, 1, 2], "x": [3, 2, 1, 0]}
    found = run_steps(executor, [latest, {"op": "filter", "where": "x < 3"}], rows, parts=2)
    assert found.to_pydict() == {"k": [2], "x": [2]}


def test_a_wrong_window_is_reported_under_its_option(executor):
    with pytest.raises(ConfigError, match=r"transform.0.expressions.n: .*`nope`"):
        run_steps(executor, [{"op": "derive", "expressions": {"n": "sum(nope) OVER ()"}}], ROWS)
