"""Where an expression may differ from DuckDB's. `docs/steps.md` has those that users meet."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa

_YEAR_1 = -62_135_596_800 * 10**9


@dataclass(frozen=True)
class Failure:
    """What an engine gave for a row, in place of a value."""

    message: str


@dataclass(frozen=True)
class Case:
    """One row on which the two differ. `inputs` holds each column's type and plain value."""

    text: str
    inputs: list[tuple[pa.DataType, Any]]
    ours: Any
    theirs: Any

    def has(self, pattern):
        return re.search(pattern, self.text) is not None

    def given(self, is_kind, test=lambda _: True):
        return any(is_kind(k) and value is not None and test(value) for k, value in self.inputs)

    def we_fail_with(self, pattern):
        return isinstance(self.ours, Failure) and re.search(pattern, self.ours.message)

    @property
    def they_fail(self):
        return isinstance(self.theirs, Failure)


def _in_unit(unit):
    return lambda kind: pa.types.is_timestamp(kind) and kind.unit == unit


def _is_zoned(kind):
    return pa.types.is_timestamp(kind) and kind.tz is not None


def results_are_wider(case):
    """DuckDB overflows in its operands' own type."""
    arithmetic = case.has(r"^-|^abs|^round|^[\w().:-]+ (//|[-+*%]) [\w().:-]+$")
    return case.they_fail and arithmetic and isinstance(case.ours, int | Decimal)


def whole_results_end_sooner(case):
    """DuckDB takes a signed and an unsigned integer to 128 bits."""
    if case.we_fail_with(r"overflows decimal128\(38, 0"):
        return abs(case.theirs) >= 10**38
    return case.we_fail_with("overflows int64") and not -(2**63) <= case.theirs < 2**63


def a_float_divided_by_zero_is_infinite(case):
    return case.they_fail and case.has("//") and isinstance(case.ours, float)


def decimals_keep_their_places(case):
    """Where 38 digits do not hold both operands, DuckDB drops places or takes to floats."""
    kinds = [kind for kind, _ in case.inputs if pa.types.is_decimal(kind)]
    mixes = case.has(
        r"coalesce|ifnull|if\(|case|greatest|least| [-+%<>=] |<>|<=|>=|distinct|between| in "
    )
    return mixes and any(kind.precision == 38 for kind in kinds) and not _same_decimals(case)


def _same_decimals(case):
    return len({kind for kind, _ in case.inputs}) == 1 and not case.has(r"\b\d")


def positions_may_be_huge(case):
    """DuckDB refuses those beyond 32 bits."""
    huge = case.given(pa.types.is_integer, lambda n: abs(n) >= 2**31) or case.has(r"\d{10}")
    return huge and case.has("^(substring|left|right)") and case.they_fail


def nanoseconds_count(case):
    """DuckDB cuts them toward 1970, which puts the last nanosecond of 1969 in 1970."""
    return case.given(_in_unit("ns"), lambda ticks: ticks % 1000) and not case.has("::timestamp")


def nanoseconds_span_584_years(case):
    """Arithmetic stays in the finest unit, where DuckDB goes to microseconds."""
    has_ns = any(_in_unit("ns")(kind) for kind, _ in case.inputs)
    return has_ns and case.we_fail_with(r"(timestamp|duration)\[ns")


def duckdb_lacks_the_function_for_the_unit(case):
    """It takes other units to nanoseconds, which overflow, and lacks some casts among them."""
    far = case.given(_in_unit("ms"), lambda ticks: abs(ticks) >= 2**63)
    other_unit = case.given(_in_unit("ms")) or case.given(_in_unit("ns"))
    has_ns = any(_in_unit("ns")(kind) for kind, _ in case.inputs)
    lacking = (case.has("epoch_ms") and other_unit) or (case.has(r"timestamp\(0") and has_ns)
    return case.they_fail and (far or lacking or (has_ns and case.has("date_diff")))


def intervals_are_counted_exactly(case):
    """DuckDB takes the count through a float, and holds days and months in 32 bits."""
    huge = case.given(pa.types.is_integer, lambda n: abs(n) >= 2**23) or case.has(r"\d{10}")
    if not (huge and case.has("interval")):
        return False
    if isinstance(case.ours, int) and isinstance(case.theirs, int):
        return abs(case.ours - case.theirs) < abs(case.theirs) * 1e-15
    return case.ours is None or case.theirs is None


def there_is_a_year_0(case):
    """DuckDB counts backward from 1 BC, and casts do not read either spelling here."""
    early = case.given(pa.types.is_temporal, lambda ticks: ticks < _YEAR_1)
    return early and (case.has("text") or case.given(_is_zoned))


def zoned_times_are_subtracted_exactly(case):
    """Before 1970, DuckDB can be a millisecond off."""
    floats = isinstance(case.ours, float) and isinstance(case.theirs, float)
    return floats and case.given(_is_zoned) and abs(case.ours - case.theirs) < 0.0011


def the_greatest_is_one_of_the_values(case):
    """DuckDB can give 0.0 for -0.0."""
    return case.has("^(greatest|least)") and case.ours == case.theirs == 0


def dates_may_have_spaces_around_them(case):
    return case.given(pa.types.is_string, lambda text: text.endswith(b" ")) and case.theirs is None


def a_year_in_a_cast_has_four_digits(case):
    """DuckDB reads 1/2/24 as a day in the year 1."""
    short = case.given(pa.types.is_string, lambda text: re.match(rb"-?\d{1,3}[-/]|-\d+-", text))
    return short and case.has(r"try_cast\(\w+ as (date|timestamp)") and case.ours is None


def nan_has_no_sign(case):
    return (case.ours, case.theirs) == (b"nan", b"-nan")


def floats_agree_to_rounding(case):
    """A decimal of over 15 digits may become the float beside DuckDB's, whose sine is another."""
    long = case.given(pa.types.is_decimal, lambda value: abs(value) > 1000)
    return long and case.has(r"^(sin|cos|tan)\(|%") and isinstance(case.ours, float)


def no_date_is_infinite(case):
    """DuckDB keeps the two last values of a date for infinity."""
    return case.given(pa.types.is_date, lambda ticks: abs(ticks) >= (2**31 - 1) * 86_400 * 10**9)


def zero_has_no_sign(case):
    """DuckDB does not cast '-0.0' to an unsigned integer."""
    return case.given(pa.types.is_string, lambda text: text.startswith(b"-0")) and case.ours == 0


DEPARTURES = [
    results_are_wider,
    whole_results_end_sooner,
    a_float_divided_by_zero_is_infinite,
    decimals_keep_their_places,
    positions_may_be_huge,
    nanoseconds_count,
    nanoseconds_span_584_years,
    duckdb_lacks_the_function_for_the_unit,
    intervals_are_counted_exactly,
    there_is_a_year_0,
    zoned_times_are_subtracted_exactly,
    the_greatest_is_one_of_the_values,
    dates_may_have_spaces_around_them,
    a_year_in_a_cast_has_four_digits,
    nan_has_no_sign,
    floats_agree_to_rounding,
    no_date_is_infinite,
    zero_has_no_sign,
]
