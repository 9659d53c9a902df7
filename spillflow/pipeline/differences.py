"""How a table's rows differ from those that a test expects, in lines for a person to read."""

import datetime as dt
import difflib
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from spillflow.core.errors import suggest

_TOLERANCE = 1e-6
_MOST_LINES = 40


def differences(found: pa.Table, expected: Sequence[Mapping[str, Any]], ordered: bool) -> list[str]:
    """Only the columns that some expected row has are compared. One that a row lacks is null."""
    names = list(dict.fromkeys(name for row in expected for name in row)) or found.column_names
    if absent := [name for name in names if name not in found.column_names]:
        return [f"The output has no column `{n}`. {suggest(n, found.column_names)}" for n in absent]
    wanted = [[row.get(name) for name in names] for row in expected]
    rows = [list(row.values()) for row in found.select(names).to_pylist()]

    def line(row: Sequence[Any]) -> str:
        return ", ".join(f"{name}: {_shown(value)}" for name, value in zip(names, row, strict=True))

    # A row that is equal to an expected one, to rounding, is spelled as that is.
    before, after, unmatched = list(map(line, wanted)), [], list(wanted)
    for row in rows:
        match = next((each for each in unmatched if _same(row, each)), None)
        after.append(line(row if match is None else unmatched.pop(unmatched.index(match))))
    if not ordered:
        before, after = sorted(before), sorted(after)
    if before == after:
        return []
    lines = [each for each in difflib.ndiff(before, after) if not each.startswith("?")]
    if len(lines) > _MOST_LINES:
        lines = [each for each in lines if not each.startswith(" ")][:_MOST_LINES]
    same_rows = ", the same but in another order" * (sorted(before) == sorted(after))
    expectation = f"{len(before):,} row{'s' * (len(before) != 1)}"
    return [f"- expected {expectation}, + got {len(after):,}{same_rows}", *lines]


def _same(found: Any, expected: Any) -> bool:
    if isinstance(found, list) and isinstance(expected, list):
        return len(found) == len(expected) and all(map(_same, found, expected))
    if isinstance(found, dict) and isinstance(expected, dict):
        return all(_same(found.get(name), expected.get(name)) for name in found | expected)
    if isinstance(found, bool) != isinstance(expected, bool):
        return False
    if isinstance(found, Decimal) and isinstance(expected, int | float | str):
        with suppress(ArithmeticError):
            return found == Decimal(str(expected))
    if isinstance(found, float) and isinstance(expected, int | float):
        close = math.isclose(found, expected, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE**2)
        return close or (math.isnan(found) and math.isnan(expected))
    if isinstance(found, dt.date) and isinstance(expected, dt.date | str):
        with suppress(ValueError):
            return _instant(found) == _instant(expected)
    return bool(found == expected)


def _instant(value: dt.date | str) -> dt.datetime:
    """A time without a zone is in UTC."""
    moment = dt.datetime.fromisoformat(str(value))
    return moment if moment.tzinfo else moment.replace(tzinfo=dt.UTC)


def _shown(value: Any) -> str:
    if isinstance(value, dt.date | Decimal):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)
