"""Checks that each row passes or breaks."""

import contextlib
import datetime as dt
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.column import Comparison
from spillflow.backend.types import integer_range, is_number, scalar, type_name
from spillflow.engine.state import State, Tables
from spillflow.engine.statistics import COUNT, count_values, merge_counts
from spillflow.errors import ConfigError
from spillflow.quality.base import RowCheck, SurveyedCheck, evaluates


def _refuse(check: RowCheck, need: str) -> ConfigError:
    return ConfigError(
        f"Column `{check.columns[0]}` is {type_name(check.type)}, and this expectation needs "
        f"{need}. Check another column, or declare its type in `source.dtypes`."
    )


@evaluates("expect_column_values_to_not_be_null")
class NotNull(RowCheck):
    """No value is null or NaN."""

    judges_missing = True

    def breaks(self, values: Column, state: State | None) -> Column | None:
        return values.is_null() if values.null_count else None


@evaluates("expect_column_values_to_be_between")
class Between(RowCheck):
    """Each number, date or time lies within the bounds."""

    def __init__(self, kwargs: Mapping[str, Any], schema: pa.Schema) -> None:
        super().__init__(kwargs, schema)
        self._compared_as = _comparison_type(self.type)
        self._tests: list[tuple[Comparison, Any]] = []
        if kwargs.get("min_value") is not None:
            self._add("<=" if kwargs["strict_min"] else "<", kwargs["min_value"])
        if kwargs.get("max_value") is not None:
            self._add(">=" if kwargs["strict_max"] else ">", kwargs["max_value"])

    def _add(self, op: Comparison, bound: Any) -> None:
        kind = self._compared_as
        if pa.types.is_null(kind):
            return
        if isinstance(bound, dt.date) != pa.types.is_timestamp(kind):
            raise _refuse(self, "dates or times" if isinstance(bound, dt.date) else "numbers")
        if isinstance(bound, dt.date):
            self._tests.append((op, _moment(bound, kind)))
        elif pa.types.is_integer(kind):
            self._tests += _integer_tests(op, bound, kind)
        elif pa.types.is_floating(kind):
            self._tests.append((op, bound))
        else:
            raise _refuse(self, "numbers")

    def breaks(self, values: Column, state: State | None) -> Column | None:
        values, mask = values.cast(self._compared_as), None
        for op, bound in self._tests:
            beyond = values.compare(op, bound)
            mask = beyond if mask is None else mask | beyond
        return mask


def _comparison_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_boolean(kind):
        return pa.int8()
    if pa.types.is_decimal(kind):
        return pa.float64()
    if pa.types.is_date(kind):
        return pa.timestamp("us")
    if pa.types.is_timestamp(kind) and kind.unit != "ns":
        return pa.timestamp("us", kind.tz)
    return kind


def _moment(bound: dt.date, kind: pa.DataType) -> Any:
    """A date is its midnight, and a time without a zone is in the column's zone."""
    moment = bound if isinstance(bound, dt.datetime) else dt.datetime.combine(bound, dt.time())
    if moment.tzinfo is None and kind.tz:
        zoned = pc.assume_timezone(moment, kind.tz, ambiguous="earliest", nonexistent="latest")
        return zoned.as_py()
    if moment.tzinfo is not None and not kind.tz:
        raise ConfigError(f"The bound {moment} has a time zone, and the column has none. Drop it.")
    return moment


def _integer_tests(op: Comparison, bound: float, kind: pa.DataType) -> list[tuple[Comparison, int]]:
    """The same test against a bound that the type holds; none if no value could fail it."""
    lowest, highest = integer_range(kind)
    if not lowest <= bound <= highest:
        always = (bound > highest) == (op in ("<", "<="))
        return [(">=", lowest)] if always else []
    return [(op, math.ceil(bound) if op in ("<", ">=") else math.floor(bound))]


@evaluates("expect_column_values_to_be_in_set")
class InSet(RowCheck):
    """Each value is in the set. A member that the column's type cannot hold matches nothing."""

    def __init__(self, kwargs: Mapping[str, Any], schema: pa.Schema) -> None:
        super().__init__(kwargs, schema)
        if pa.types.is_nested(self.type):
            raise _refuse(self, "single values")
        self._compared_as = pa.float64() if pa.types.is_floating(self.type) else self.type
        members = []
        for value in kwargs["value_set"] or ():
            with contextlib.suppress(ValueError):
                # Adding zero turns -0.0 into 0.0, as `as_key` does to the column.
                plain = value + 0.0 if isinstance(value, float) else value
                members.append(scalar(plain, self._compared_as))
        self._members = pa.array(members, self._compared_as).drop_null()

    def breaks(self, values: Column, state: State | None) -> Column | None:
        if self.kwargs["value_set"] is None:
            return None
        return ~values.cast(self._compared_as).as_key().is_in(self._members)


@evaluates("expect_column_values_to_match_regex")
class MatchRegex(RowCheck):
    """Python's `re.search` finds the pattern in each value."""

    def __init__(self, kwargs: Mapping[str, Any], schema: pa.Schema) -> None:
        super().__init__(kwargs, schema)
        if not (self.type in (pa.string(), pa.null()) or pa.types.is_integer(self.type)):
            raise _refuse(self, "text or integers")
        try:
            re.compile(kwargs["regex"])
        except re.error as error:
            raise ConfigError(f"This is no regex: {error}.", ("kwargs", "regex")) from None

    def breaks(self, values: Column, state: State | None) -> Column | None:
        text = values.integers_to_text() if is_number(values.type) else values
        return ~text.search(self.kwargs["regex"])


@evaluates("expect_column_values_to_be_unique")
class Unique(SurveyedCheck):
    """No value occurs twice in the whole table. Every copy of one that does is unexpected."""

    def __init__(self, kwargs: Mapping[str, Any], schema: pa.Schema) -> None:
        super().__init__(kwargs, schema)
        if pa.types.is_nested(self.type):
            raise _refuse(self, "single values")

    def survey(self, frame: Frame) -> Frame:
        key = frame[self.columns[0]].as_key()
        key = key.cast(pa.int8()) if pa.types.is_null(key.type) else key
        return count_values(Frame(frame.backend, {"value": key}))

    def merge_surveys(self, partials: Sequence[Frame]) -> Frame:
        return merge_counts(partials)

    def conclude(self, backend: Backend, merged: Frame) -> State:
        repeated = merged[COUNT].compare(">", 1) & merged["value"].is_valid()
        return State({}, Tables({"repeated": merged.select(["value"]).filter(repeated)}))

    def breaks(self, values: Column, state: State | None) -> Column | None:
        assert state is not None
        repeated = state.tables["repeated"]
        if not repeated.rows:
            return None
        lookup = state.tables.derived("index", lambda: values.backend.lookup([repeated["value"]]))
        return lookup.find([values.as_key()]).compare(">=", 0)
