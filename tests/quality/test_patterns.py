"""A user's pattern or condition ends, wherever a suite can hold one."""

import json
import pickle
import re

import jsonschema
import pytest

from spillflow.backend import patterns
from spillflow.core.errors import ConfigError, InputError
from tests.quality.support import expect, rules_for, verdicts

TEXTS = ["aaaa", "a" * 90 + "!"]
DATA = {
    "text": TEXTS,
    "value": [json.dumps(text) for text in TEXTS],
    "keyed": [json.dumps({text: 1}) for text in TEXTS],
    "x": [1, 2],
}
DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def fits(column, schema):
    return expect("column_values_to_match_json_schema", column, json_schema=schema)


def where(condition):
    return expect(
        "column_values_to_be_null", "x", row_condition=condition, condition_parser="pandas"
    )


def uses_of(pattern):
    """Expectations that each find one unexpected row, if only the first text matches."""
    keys = {"patternProperties": {pattern: True}}
    return {
        "match": expect("column_values_to_match_regex", "text", regex=pattern),
        "not match": expect("column_values_to_not_match_regex", "text", regex=pattern),
        "list": expect("column_values_to_match_regex_list", "text", regex_list=["z", pattern]),
        "not list": expect("column_values_to_not_match_regex_list", "text", regex_list=[pattern]),
        "condition": where(f"text.str.contains({pattern!r})"),
        "pattern": fits("value", {"pattern": pattern}),
        "additional": fits("keyed", keys | {"additionalProperties": False}),
        "unevaluated": fits("keyed", DRAFT | {"allOf": [keys], "unevaluatedProperties": False}),
    }


@pytest.mark.parametrize("use", uses_of(""))
def test_a_pattern_that_would_backtrack_gives_its_verdict(executor, use):
    (verdict,) = verdicts(executor, [uses_of("^(a|aa)+$")[use]], DATA)
    assert verdict.result["unexpected_count"] == 1
    executor.notes()


@pytest.mark.parametrize("use", uses_of(""))
def test_a_pattern_that_must_backtrack_is_named_when_its_time_is_up(executor, monkeypatch, use):
    monkeypatch.setattr(patterns, "TIME_LIMIT", 0.02)
    pattern = r"^(a|aa)+\1$"
    with pytest.raises(InputError, match=re.escape(pattern)):
        verdicts(executor, [uses_of(pattern)[use]], DATA)
    executor.notes()
    assert jsonschema.Draft7Validator({"pattern": pattern}).is_valid("aa")


@pytest.mark.parametrize(
    "condition",
    [" or ".join(f"x == {i}" for i in range(2, 502)), "x" + " + 2 - 1" * 250 + " == 252"],
    ids=["or", "sums"],
)
def test_a_long_condition(executor, condition):
    (rule,) = rules_for([where(condition)], DATA)
    assert pickle.loads(pickle.dumps(rule.check)).scope == rule.check.scope
    (verdict,) = verdicts(executor, [where(condition)], DATA)
    assert verdict.result["partial_unexpected_list"] == [2]


@pytest.mark.parametrize("depth", [150, 9000])
def test_a_condition_that_is_too_deep_is_refused(depth):
    with pytest.raises(ConfigError, match="nested more than 100 levels"):
        rules_for([where("not " * depth + "x == 1")], DATA)
