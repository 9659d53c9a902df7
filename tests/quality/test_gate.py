"""What `fail`, `quarantine` and `warn` publish."""

import pytest

from spillflow.errors import QualityError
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
