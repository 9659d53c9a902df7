"""Checks' results in words."""

from collections.abc import Iterable
from typing import Any

from spillflow.quality.base import CheckResult

_EXAMPLES_IN_A_MESSAGE = 5
_LONGEST_EXAMPLE = 60


def describe_result(verdict: CheckResult) -> str:
    """What was observed, in a few words."""
    result, details = verdict.result, verdict.result.get("details", {})
    unexpected = _such_as(result.get("partial_unexpected_list", ()))
    if "element_count" in result:
        counts = f"{result['unexpected_count']:,} of {result['element_count']:,}"
        return f"{counts} rows unexpected{unexpected}"
    if "unexpected_count" in result or "missing_count" in result:
        missing = _such_as(result.get("partial_missing_list", ()))
        parts = (
            f"{result[key]:,} {what}"
            for key, what in (
                ("unexpected_count", f"distinct values unexpected{unexpected}"),
                ("missing_count", f"values missing{missing}"),
            )
            if key in result
        )
        return "; ".join(parts)
    if "error" in details:
        return str(details["error"])
    if "mismatched" in details:
        return f"mismatched: {details['mismatched']}"
    if "observed_value" in result:
        observed = result["observed_value"]
        observed = observed["values"] if isinstance(observed, dict) else observed
        return "observed no value" if observed is None else f"observed {format_value(observed)}"
    return "found" if verdict.success else "not found"


def _such_as(values: Iterable[Any]) -> str:
    shown = list(dict.fromkeys(format_value(value) for value in values if value is not None))
    return f", such as {', '.join(shown[:_EXAMPLES_IN_A_MESSAGE])}" if shown else ""


def format_value(value: Any) -> str:
    """A value on one line. Text is quoted, so that blanks and control characters show."""
    text = _spelled(value)
    return text if len(text) <= _LONGEST_EXAMPLE else text[: _LONGEST_EXAMPLE - 3] + "..."


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return f"({', '.join(map(_spelled, value.values()))})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spelled, value))}]"
    return "null" if value is None else repr(value) if isinstance(value, str) else str(value)
