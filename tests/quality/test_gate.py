"""What `fail`, `quarantine` and `warn` publish."""

import datetime as dt
import json
from collections import Counter

import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from spillflow.core.errors import QualityError
from spillflow.quality.results import load_results
from tests.quality.support import expect

POSITIVE = expect("column_values_to_be_between", "fare", min_value=0)
KNOWN = expect("column_values_to_be_in_set", "kind", value_set=["cab", "bus"])


@pytest.fixture
def trips(project):
    project.add("a", {"fare": [1.0, -2.0, 3.0], "kind": ["cab", "ufo", "bus"]})
    project.add("b", {"fare": [5.0, None, -7.0], "kind": ["ufo", "cab", "cab"]})
    return project


def test_fail_publishes_nothing_and_gives_counts_and_examples(trips):
    with pytest.raises(QualityError) as caught:
        trips.run({"expectations": [POSITIVE]})
    assert caught.value.exit_code == 3
    assert "expect_column_values_to_be_between(fare): 2 of 6 rows" in str(caught.value)
    assert "-2.0, -7.0" in str(caught.value)
    assert not trips.output.exists()


def test_quarantine_names_file_position_and_every_broken_expectation(trips):
    summary = trips.run({"on_failure": "quarantine", "expectations": [POSITIVE, KNOWN]})
    assert (summary.rows.read, summary.rows.quarantined, summary.rows.written) == (6, 3, 3)
    assert trips.published()["fare"].to_pylist() == [1.0, 3.0, None]
    between, in_set = (f"{e['type']}({e['kwargs']['column']})" for e in (POSITIVE, KNOWN))
    assert [
        (row["_file"].rpartition("/")[2], row["_row"], row["fare"], row["_failed"])
        for row in trips.quarantined().to_pylist()
    ] == [
        ("a.parquet", 1, -2.0, [between, in_set]),
        ("b.parquet", 0, 5.0, [in_set]),
        ("b.parquet", 2, -7.0, [between]),
    ]


def test_quarantined_rows_take_no_part_in_fitting(trips):
    trips.run(
        {"on_failure": "quarantine", "expectations": [POSITIVE]},
        transform=[{"op": "normalize", "columns": ["fare"]}],
    )
    assert trips.published()["fare"].to_pylist() == [-1.0, 0.0, 1.0, None]


def test_a_failed_table_check_closes_the_gate_under_quarantine(trips):
    enough = expect("table_row_count_to_be_between", min_value=7)
    with pytest.raises(QualityError, match="observed 6"):
        trips.run({"on_failure": "quarantine", "expectations": [POSITIVE, enough]})
    assert not trips.output.exists()


@pytest.mark.parametrize(
    "validate",
    [
        {"on_failure": "warn", "expectations": [POSITIVE]},
        {"on_failure": "fail", "expectations": [POSITIVE | {"severity": "warning"}]},
        {"on_failure": "quarantine", "expectations": [POSITIVE | {"severity": "info"}]},
    ],
)
def test_warnings_publish_every_row(trips, validate):
    summary = trips.run(validate)
    assert len(trips.published()) == 6
    assert summary.expectations_failed == 1
    assert any("2 of 6 rows" in warning for warning in summary.warnings)


def test_a_quarantined_row_also_lists_the_warnings_that_it_broke(trips):
    trips.run(
        {"on_failure": "quarantine", "expectations": [POSITIVE, KNOWN | {"severity": "warning"}]}
    )
    assert [len(failed) for failed in trips.quarantined()["_failed"].to_pylist()] == [2, 1]
    assert trips.published()["kind"].to_pylist() == ["cab", "bus", "ufo", "cab"]


def test_mostly_decides_the_verdict_and_not_which_rows_are_quarantined(trips):
    lenient = expect("column_values_to_be_between", "fare", min_value=0, mostly=0.6)
    assert trips.run({"expectations": [lenient]}).rows.written == 6
    summary = trips.run({"on_failure": "quarantine", "expectations": [lenient]})
    assert (summary.expectations_failed, summary.rows.quarantined) == (0, 2)


def test_max_quarantined_turns_too_many_into_a_failure(trips):
    validate = {"on_failure": "quarantine", "expectations": [POSITIVE, KNOWN]}
    with pytest.raises(QualityError, match=r"3 of 6 rows \(50.00%\).*limit is 49%\n.*fare.*-2.0"):
        trips.run(validate | {"max_quarantined": 0.49})
    assert not trips.output.exists()
    assert len(pq.read_table(trips.failed / "quarantine")) == 3
    assert trips.run(validate | {"max_quarantined": 0.5}).rows.written == 3


def test_malformed_rows_count_toward_max_quarantined(project):
    (project.folder / "in" / "a.csv").write_text("a,b\n" + "1,2\n" * 8 + "1,2,3\n1,2\n")
    source = {"path": "in", "on_malformed": "quarantine"}
    with pytest.raises(QualityError, match="1 of 10 rows"):
        project.run({"max_quarantined": 0.05}, source=source)
    project.executor.notes()


@pytest.mark.parametrize("part_size", [60, 10**6])
@pytest.mark.parametrize(
    ("expectation", "taken"),
    [
        (expect("column_values_to_be_unique", "n"), [1, 4, 7]),
        (expect("column_values_to_be_unique", "n", row_condition="k == 'a'"), [1, 7]),
        (expect("column_values_to_be_increasing", "n"), [4, 7]),
        (expect("column_values_to_be_increasing", "n", row_condition="k == 'b'"), []),
        (expect("column_values_to_not_be_null", "n", row_condition="k != 'a'"), [3]),
        (expect("column_values_to_not_be_outliers", "n"), [6]),
        (expect("compound_columns_to_be_unique", column_list=["k", "n"]), [1, 7]),
        (
            expect("column_pair_values_a_to_be_greater_than_b", column_A="n", column_B="id"),
            [3, 4, 7],
        ),
    ],
)
def test_each_kind_of_row_check_quarantines_its_rows(project, part_size, expectation, taken):
    rows = {"id": range(8), "n": [1, 2, 5, None, 2, 6, 90, 2], "k": list("aaabbbba")}
    project.add("a", rows, row_group_size=2)
    project.executor.part_size = part_size
    project.run({"on_failure": "quarantine", "expectations": [expectation]})
    assert project.published()["id"].to_pylist() == [i for i in range(8) if i not in taken]
    assert not taken or project.quarantined()["_row"].to_pylist() == taken


def test_the_output_is_checked_after_the_steps_and_before_publishing(trips):
    transform = [{"op": "clip", "columns": ["fare"], "min_value": 0}]
    filled = expect("column_values_to_not_be_null", "f*")
    with pytest.raises(QualityError, match=r"output: expect_column_values_to_not_be_null\(fare\)"):
        trips.run({"output": {"expectations": [POSITIVE, filled]}}, transform=transform)
    assert not trips.output.exists()
    output = {"expectations": [POSITIVE, filled], "on_failure": "warn"}
    summary = trips.run({"output": output}, transform=transform)
    assert (summary.expectations, summary.expectations_failed) == (2, 1)
    results = load_results(trips.side / "validation-output.json").results
    assert [result.success for result in results] == [True, False]


def test_a_retry_repeats_neither_suite(trips, monkeypatch):
    validate = {"on_failure": "quarantine", "expectations": [POSITIVE]}
    validate["output"] = {"expectations": [POSITIVE]}
    with monkeypatch.context() as patch:
        patch.setattr("spillflow.runtime.Execution.write", None)
        with pytest.raises(TypeError):
            trips.run(validate)
    monkeypatch.setattr("spillflow.quality.gate.CheckRunner", None)
    summary = trips.run(validate)
    assert (summary.expectations, summary.rows.written) == (2, 4)
    assert {"validation.json", "validation-output.json", "profile.json", "report.html"} <= {
        path.name for path in trips.side.iterdir()
    }


def test_a_failed_gate_leaves_the_last_version(trips):
    trips.run({})
    with pytest.raises(QualityError):
        trips.run({"expectations": [KNOWN]})
    assert len(trips.published()) == 6


@pytest.mark.parametrize("month", [1, 2])
def test_taxi_trips_with_negative_fares_or_from_other_months(project, shared, month):
    path = shared / "data" / "taxi" / f"green_tripdata_2023-{month:02}.parquet"
    expected = json.loads(path.with_name("expected.json").read_text())[path.name]
    start, stop = dt.datetime(2023, month, 1), dt.datetime(2023, month + 1, 1)
    bounds = {"min_value": str(start.date()), "max_value": str(stop.date()), "strict_max": True}
    expectations = [
        expect("column_values_to_be_between", "fare_amount", min_value=0),
        expect("column_values_to_be_between", "lpep_pickup_datetime", **bounds),
    ]
    validate = {"on_failure": "quarantine", "expectations": expectations}
    rows = project.run(validate, source={"path": str(path)}).rows

    aside = project.quarantined()
    assert Counter(pc.list_flatten(aside["_failed"]).to_pylist()) == {
        "expect_column_values_to_be_between(fare_amount)": expected["negative_fares"],
        "expect_column_values_to_be_between(lpep_pickup_datetime)": expected[
            "pickups_outside_month"
        ],
    }
    source = pd.read_parquet(path)
    in_month = source.lpep_pickup_datetime.between(start, stop, inclusive="left")
    assert aside["_row"].to_pylist() == list(source.index[(source.fare_amount < 0) | ~in_month])
    published = pd.read_parquet(project.output)
    assert (rows.read, rows.quarantined, rows.written) == (
        expected["rows"],
        len(aside),
        len(published),
    )
    assert len(published) + len(aside) == expected["rows"]
    total = published.total_amount.sum() + pc.sum(aside["total_amount"]).as_py()
    assert round(total * 100) == expected["total_amount_cents"]


def test_the_output_is_checked_in_its_own_order_and_shape(trips):
    transform = [
        {"op": "aggregate", "by": ["kind"], "aggregates": {"total": "sum(fare)"}},
        {"op": "sort", "by": ["total"]},
    ]
    expectations = [
        expect("column_values_to_be_increasing", "total"),
        expect("column_values_to_be_unique", "kind"),
        expect("table_row_count_to_equal", value=3),
        expect("column_values_to_be_between", "total", min_value=0),
    ]
    output = {"expectations": expectations, "on_failure": "warn"}
    (warning,) = trips.run({"output": output}, transform=transform).warnings
    assert warning.endswith("(total): 1 of 3 rows unexpected, such as -6.0")
