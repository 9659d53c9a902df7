"""Verdicts as Great Expectations' own result objects, and as sentences."""

from collections.abc import Sequence
from typing import Any

from spillflow.quality.base import Verdict
from spillflow.quality.suite import Rule

_EXAMPLES_IN_A_MESSAGE = 5
_LONGEST_EXAMPLE = 60


def suite_result(name: str, rules: Sequence[Rule], verdicts: Sequence[Verdict]) -> Any:
    """A real `ExpectationSuiteValidationResult`."""
    from great_expectations.core import (
        ExpectationSuiteValidationResult,
        ExpectationValidationResult,
    )

    results = [
        ExpectationValidationResult(
            success=success,
            expectation_config=rule.expectation.configuration,
            result={key: _plain(value) for key, value in result.items()},
        )
        for rule, (success, result) in zip(rules, verdicts, strict=True)
    ]
    passed = sum(success for success, _ in verdicts)
    statistics = {
        "evaluated_expectations": len(results),
        "successful_expectations": passed,
        "unsuccessful_expectations": len(results) - passed,
        "success_percent": passed / len(results) * 100 if results else None,
    }
    return ExpectationSuiteValidationResult(
        success=passed == len(results), results=results, suite_name=name, statistics=statistics
    )


def _plain(value: Any) -> Any:
    """Values that JSON cannot hold, such as bytes and durations, as their text."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value if isinstance(value, bool | int | float | str | dict | None) else str(value)


def finding(verdict: Verdict) -> str:
    """What was observed, in a few words."""
    _, result = verdict
    if "unexpected_count" in result:
        counts = f"{result['unexpected_count']:,} of {result['element_count']:,} rows unexpected"
        shown = dict.fromkeys(_short(v) for v in result["partial_unexpected_list"] if v is not None)
        examples = ", ".join(list(shown)[:_EXAMPLES_IN_A_MESSAGE])
        return f"{counts}, such as {examples}" if examples else counts
    if "details" in result:
        return f"mismatched: {result['details']['mismatched']}"
    if "observed_value" in result:
        return f"observed {result['observed_value']}"
    return "found" if verdict[0] else "not found"


def _short(value: Any) -> str:
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _LONGEST_EXAMPLE else text[: _LONGEST_EXAMPLE - 3] + "..."
