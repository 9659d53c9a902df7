"""Row conditions choose the rows that pandas does."""

import datetime as dt
import math

import pyarrow as pa
import pytest

from spillflow.core.errors import ConfigError
from tests.quality.support import assert_agrees, expect, reference, rules_for, verdicts

DATA = pa.table(
    {
        "id": range(7),
        "x": [1.0, math.nan, -2.5, None, 4.0, 0.0, 3.0],
        "n": [1, 2, None, None, 5, 0, 2],
        "a b": ["p", "q&", None, "p`r", "", "Pp", "q"],
        "on": [True, False, True, False, True, True, False],
        "at": [dt.datetime(2024, 1, day, 12) for day in range(1, 8)],
    }
)
QUERIES = [
    *("x > 0", "x != 1", "0 <= x < 4", "2 > n", "n == 2.0", "n != 2.5", "n < 1e30", "-x > 1"),
    *("x == n", "x != n", "x >= n", "x + 2 * n > 4", "x / n > 1", "n in [1, 5]", "n not in (2, 9)"),
    *(
        "x > 0 & n < 5 | `a b` == 'q&'",
        "not (x > 0 or n > 1)",
        "~on and x > 0",
        "on",
        "n == [0, 2]",
    ),
    *("x.isnull()", "n.notna()", "n.isin([2])", "x.between(0, 3)", "`a b` > 'p'", "`a b` != 'p`r'"),
    *("`a b`.str.contains('[pr]$')", "`a b`.str.startswith('q')", "`a b`.str.endswith('&')"),
    *("at >= '2024-01-03'", "at < '2024-01-02 12:00:00.000000001'"),
]


def column(name):
    return {"name": name}


def comparison(name, operator, parameter):
    return {
        "type": "comparison",
        "column": column(name),
        "operator": operator,
        "parameter": parameter,
    }


NULL = {"type": "nullity", "column": column("x"), "is_null": True}
OBJECTS = [
    NULL,
    comparison("n", "NOT_IN", [1, 2]),
    comparison("a b", "IN", ["p", ""]),
    {
        "type": "column_comparison",
        "column": column("x"),
        "operator": "!=",
        "other_column": column("n"),
    },
    {
        "type": "or",
        "conditions": [
            NULL,
            {"type": "and", "conditions": [comparison("n", ">", 1), comparison("on", "==", True)]},
        ],
    },
]


def listing(condition, **more):
    """An expectation that every chosen row breaks, so that its result lists them."""
    return expect("column_values_to_be_null", "id", row_condition=condition, **more)


def test_conditions_agree_with_great_expectations(executor):
    cases = [listing(each) for each in (*QUERIES, *OBJECTS)]
    for text in ('col("n") >= 2', 'col("x").notNull()'):
        cases.append(listing(text, condition_parser="great_expectations"))
    found = verdicts(executor, cases, DATA, parts=2)
    for case, verdict, wanted in zip(cases, found, reference(cases, DATA), strict=True):
        assert_agrees(verdict, wanted, case)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("x > x.mean()", r"cannot evaluate `x.mean\(\)`"),
        ("print('hello')", "cannot evaluate"),
        ("col('x') > 1", "condition_parser: great_expectations"),
        ("x >", "not a pandas query"),
        ("(x > 1", "not a pandas query"),
        ("nn > 1", "No column is named `nn`. Did you mean `n`?"),
        ("x > 'a'", "'a' cannot be compared with float64"),
        ("`a b` > x", "cannot be compared"),
        ("`a b` + 1 > 2", "numbers only"),
        ("x", "cannot evaluate `x`"),
        (comparison("nn", ">", 1), "No column is named `nn`"),
        ({"type": "sometimes"}, "Great Expectations refuses"),
    ],
)
def test_refusals(condition, message):
    with pytest.raises(ConfigError, match=message) as caught:
        rules_for([listing(condition)], DATA)
    assert caught.value.key[:4] == ("validate", "expectations", 0, "kwargs")
