"""Checks' results in words."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spillflow.quality.base import CheckResult

_EXAMPLES_IN_A_MESSAGE = 5
_LONGEST_EXAMPLE = 60
_FILES_IN_A_MESSAGE = 3
_NOT_ASKED_FOR = {
    *("column", "column_A", "column_B", "column_list", "batch_id", "result_format", "windows"),
    *("catch_exceptions", "condition_parser", "ignore_row_if", "severity", "id", "meta", "notes"),
    *("description", "rendered_content"),
}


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


def describe_arguments(kwargs: Mapping[str, Any]) -> str:
    """What an expectation asks for: `min_value 0, max_value 10`."""
    shown = []
    for name, value in kwargs.items():
        is_off = value is None or value is False or (name == "mostly" and value == 1)
        if not is_off and name not in _NOT_ASKED_FOR:
            is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
            shown.append(f"{name} {format_value(int(value) if is_whole else value)}")
    return ", ".join(shown)


def describe_places(
    verdict: CheckResult, paths: Sequence[str], first_rows: Sequence[int]
) -> list[str]:
    """The files of the first unexpected rows, and their rows' numbers there, as in quarantine."""
    numbers = verdict.result.get("partial_unexpected_index_list") or ()
    by_file = defaultdict(list)
    for number in numbers if paths else ():
        file = bisect.bisect_right(first_rows, number) - 1
        by_file[file].append(number - first_rows[file])
    places = []
    for file, rows in list(by_file.items())[:_FILES_IN_A_MESSAGE]:
        shown = ", ".join(map(str, rows[:_EXAMPLES_IN_A_MESSAGE]))
        shown += " and more" * (len(rows) > _EXAMPLES_IN_A_MESSAGE)
        places.append(f"{paths[file]}, row{'s' * (len(rows) > 1)} {shown} (the first is 0)")
    return places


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
