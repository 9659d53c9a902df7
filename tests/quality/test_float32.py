"""Great Expectations' verdicts on float32 values that lie at a bound, such as 0.1."""

import pyarrow as pa
import pytest

from tests.quality.support import expect, reference, verdicts

DATA = {
    "tenths": pa.array([0.1, 0.1, 0.7, 0.3, None], pa.float32()),
    "same": pa.array([0.1, 0.1, 0.1, 0.1, None], pa.float32()),
    "steps": pa.array([-0.1, 0, 0.1, None, None], pa.float32()),
    "large": pa.array([2.0**24] * 5, pa.float32()),
    "wide": [0.1, 0.1, 0.7, 0.3, None],
    "whole": pa.array([2**24 + 1] * 5, pa.int32()),
    "short": pa.array([0, 1, 0, 1, 0], pa.int8()),
}
FIGURES = {
    "min": ("tenths", 0.1),
    "max": ("tenths", 0.7),
    "mean": ("same", 0.1),
    "median": ("tenths", 0.2),
    "sum": ("same", 0.4),
    "stdev": ("steps", 0.1),
}
CONDITIONS = ["tenths == 0.1", "tenths > 0.1", "tenths <= 0.7", "tenths != 0.7", "0.7 <= tenths"]
CONDITIONS += ["tenths in [0.1, 0.7]", "tenths == [0.1]", "tenths.isin([0.1])", "tenths == wide"]
CONDITIONS += [
    "tenths.between(0.7, 1)",
    "tenths * 2 == 0.2",
    "tenths + same > 0.2",
    "large == whole",
]
CONDITIONS += ["tenths * 10 == 7", "tenths - 0.1 == 0", "tenths + short == 1.1", "-tenths == -0.1"]
CONDITIONS += ["tenths + wide == 0.2", "large == 16777217", "tenths < 1e300", "tenths / 3 > 0.1"]


def at_bounds(name, column, bound):
    return [
        expect(name, column, **{f"{end}_value": bound, f"strict_{end}": strict})
        for end in ("min", "max")
        for strict in (False, True)
    ]


def stored_condition(operator, parameter):
    column = {"name": "tenths"}
    return {"type": "comparison", "column": column, "operator": operator, "parameter": parameter}


def pair(name, first, second, **kwargs):
    return expect(f"column_pair_values_{name}", column_A=first, column_B=second, **kwargs)


SUITE = [
    *(e for name, at in FIGURES.items() for e in at_bounds(f"column_{name}_to_be_between", *at)),
    *at_bounds("column_median_to_be_between", "same", 0.1),
    *at_bounds("column_max_to_be_between", "large", 2**24 + 1),
    *at_bounds("column_values_to_be_between", "tenths", 0.1),
    *at_bounds("column_values_to_be_between", "tenths", 0.7),
    *at_bounds("column_values_to_be_between", "large", 2**24 + 1),
    expect("column_max_to_be_between", "tenths", max_value=1e300),
    *(
        expect(f"column_{name}", column, value_set=values)
        for name in (
            *("values_to_be_in_set", "values_to_not_be_in_set", "most_common_value_to_be_in_set"),
            *(f"distinct_values_to_{how}_set" for how in ("be_in", "contain", "equal")),
        )
        for column, values in (("tenths", [0.1, 0.3, 0.7]), ("large", [2**24 + 1]))
    ),
    expect(
        "column_quantile_values_to_be_between",
        "tenths",
        quantile_ranges={"quantiles": [0, 1], "value_ranges": [[0.1, 0.1], [0.7, 0.7]]},
    ),
    expect("column_values_to_match_regex", "tenths", regex=r"^0\.\d$"),
    expect("column_value_lengths_to_equal", "tenths", value=3),
    expect("column_value_z_scores_to_be_less_than", "tenths", threshold=1, double_sided=True),
    expect("column_values_to_not_be_outliers", "tenths", multiplier=0),
    *(
        expect("column_kl_divergence_to_be_less_than", "tenths", partition_object=o, threshold=0.01)
        for o in (
            {"bins": [0.1, 0.3, 0.7], "weights": [0.5, 0.5]},
            {"bins": [0, 0.1, 0.7, 1], "weights": [0, 0.75, 0.25]},
        )
    ),
    pair("to_be_equal", "tenths", "wide"),
    pair("to_be_equal", "large", "whole"),
    pair("a_to_be_greater_than_b", "tenths", "wide"),
    pair("to_be_in_set", "tenths", "same", value_pairs_set=[[0.1, 0.1], [0.7, 0.1]]),
    pair("to_be_in_set", "tenths", "wide", value_pairs_set=[[0.1, 0.1], [0.7, 0.7]]),
    expect("multicolumn_sum_to_equal", column_list=["tenths", "same"], sum_total=0.2),
    expect("multicolumn_sum_to_equal", column_list=["tenths", "short"], sum_total=1.1),
    expect("multicolumn_sum_to_equal", column_list=["tenths", "wide"], sum_total=0.2),
    expect("multicolumn_values_to_be_equal", column_list=["tenths", "wide"]),
    expect("select_column_values_to_be_unique_within_record", column_list=["large", "whole"]),
    *(
        expect("column_values_to_not_be_null", "short", row_condition=c, condition_parser="pandas")
        for c in CONDITIONS
    ),
    *(
        expect("column_values_to_not_be_null", "short", row_condition=stored_condition(*each))
        for each in (("==", 0.1), (">", 0.1), (">=", 0.7), ("IN", [0.1]), ("NOT_IN", [0.7]))
    ),
]


def outcome(result):
    counts = ("element_count", "unexpected_count", "missing_count")
    return bool(result.success), *(result.result.get(name) for name in counts)


@pytest.fixture(scope="module")
def wanted():
    return reference(SUITE, DATA)


@pytest.mark.parametrize("parts", [1, 3])
def test_verdicts_are_those_of_great_expectations(executor, wanted, parts):
    found = verdicts(executor, SUITE, DATA, parts)
    executor.notes()
    differing = [
        (case, outcome(ours), outcome(theirs))
        for case, ours, theirs in zip(SUITE, found, wanted, strict=True)
        if outcome(ours) != outcome(theirs)
    ]
    assert differing == []
