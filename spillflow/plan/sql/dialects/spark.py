"""Spark SQL's functions."""

import json
import re

from sqlglot import exp
from sqlglot.errors import SqlglotError

from spillflow.core.errors import ConfigError
from spillflow.expr.evaluator import to_sql
from spillflow.plan.sql.dialects.common import (
    empty_list,
    null_for_nan,
    with_null_values,
    zero_count,
)
from spillflow.plan.sql.dialects.rules import INSTANT, INTEGER, LIST, TEXT, Rules, around, native
from spillflow.plan.sql.dialects.time_formats import JAVA
from spillflow.plan.terms import Term

RULES = Rules()

_DISTINCT = "list_filter({0}, lambda _e, _i: list_position({0}, _e) = _i)"
_BOTH = "if(a IS NOT NULL AND b IS NOT NULL, {})"
_IN_B = "list_filter(a, lambda _e: list_position(b, _e) IS {} NULL)"
_ANY = "CASE WHEN list_contains(a, {0}) THEN {0} WHEN list_count(a) = len(a) THEN NOT {0} END"

RULES.define(
    {
        "bround|rint(a)": "round_even(a, 0)",
        "bround(a, places)": "round_even(a, places)",
        "hypot(a, b)": "sqrt(a ** 2 + b ** 2)",
        "isnan(a)": "coalesce(isnan(a), false)",
        "isnull(a)": "a IS NULL",
        "isnotnull(a)": "a IS NOT NULL",
        "log1p(a)": "CASE WHEN 1e0 + a = 1 THEN a "
        "WHEN a > -1 THEN ln(1e0 + a) * a / (1e0 + a - 1) END",
        "negative(a)": "-a",
        "btrim(s, characters)": "trim(s, characters)",
        "regexp_substr(s, regex)": "if(regexp_matches(s, regex), regexp_extract(s, regex))",
        "find_in_set(a, s)": "coalesce(list_position(string_split(s, ','), a), 0 * len(a || s))",
        "reverse(a)": f"by_type(a, {LIST}, list_reverse(a), reverse(a::TEXT))",
        "dayname(t)": "strftime(t::DATE, '%a')",
        "monthname(t)": "strftime(t::DATE, '%b')",
        "to_timestamp(a)": f"by_type(a, {TEXT}, a, {INSTANT}, a, to_timestamp(a))::TIMESTAMPTZ",
        "weekday(t)": "isodow(t::DATE) - 1",
        "add_months(t, n)": "(t::DATE + INTERVAL (n) MONTH)::DATE",
        "date_from_unix_date(n)": "DATE '1970-01-01' + n",
        "from_utc_timestamp(t, zone)": "t::TIMESTAMPTZ AT TIME ZONE zone",
        "timestamp_seconds(n)": "to_timestamp(n)",
        "timestamp_millis(n)": "epoch_ms(n)::TIMESTAMPTZ",
        "timestamp_micros(n)": "make_timestamp(n)::TIMESTAMPTZ",
        "try_to_timestamp(s)": "try_cast(s AS TIMESTAMPTZ)",
        "unix_timestamp|to_unix_timestamp(t)": "floor(epoch(t::TIMESTAMPTZ))::BIGINT",
        "size|cardinality(a)": f"by_type(a, {LIST}, len(a), cardinality(a))",
        "get(a, i)": "list_extract(a, if(i >= 0, i + 1))",
        "array_contains(a, e)": "CASE WHEN list_contains(a, e) THEN true "
        "WHEN list_count(a) = len(a) THEN list_contains(a, e) END",
        "array_position(a, e)": "if(a IS NOT NULL AND e IS NOT NULL, "
        "coalesce(list_position(a, e), 0))",
        "array_distinct(a)": _DISTINCT.format("a"),
        "array_union(a, b)": _BOTH.format(_DISTINCT.format("(a || b)")),
        "array_except(a, b)": _BOTH.format(_DISTINCT.format(_IN_B.format(""))),
        "array_intersect(a, b)": _BOTH.format(_DISTINCT.format(_IN_B.format("NOT"))),
        "arrays_overlap(a, b)": "CASE WHEN list_has_any(a, b) THEN true "
        "WHEN len(a) * len(b) = 0 OR list_count(a || b) = len(a || b) THEN false END",
        "array_repeat(e, n)": "list_transform(range(0, n), lambda _i: e)",
        "flatten(a)": "if(list_count(a) = len(a), flatten(a))",
        "sequence(a, b)": "by_type(a, 'DATE', "
        "generate_series(a, b, INTERVAL (if(a > b, -1, 1)) DAY)::DATE[], "
        "generate_series(a, b, if(a > b, -1, 1)))",
        "some(a)": "bool_or(a)",
        "every(a)": "bool_and(a)",
        "std(a)": "stddev(a)",
    }
)


# Times


@RULES.call("date_format")
def _date_format(time: Term, pattern: Term) -> Term:
    return JAVA.formatted(native("t::TIMESTAMP", t=time), pattern)


@RULES.call("from_unixtime")
def _from_unixtime(seconds: Term, pattern: Term = None) -> Term:
    time = native("to_timestamp(n)", n=seconds)
    return JAVA.formatted(time, pattern or exp.Literal.string("yyyy-MM-dd HH:mm:ss"))


def _read_time(text: Term, pattern: Term, function: str = "strptime") -> Term:
    parsed = JAVA.parsed(native("s::TEXT", s=text), pattern, function)
    return native(f"by_type(s, {INSTANT}, s, t)::TIMESTAMPTZ", s=text, t=parsed)


@RULES.call("to_timestamp")
def _to_timestamp(text: Term, pattern: Term) -> Term:
    return _read_time(text, pattern)


@RULES.call("try_to_timestamp")
def _try_to_timestamp(text: Term, pattern: Term) -> Term:
    return _read_time(text, pattern, "try_strptime")


@RULES.call("to_date")
def _to_date(text: Term, pattern: Term) -> Term:
    return native("t::DATE", t=_read_time(text, pattern))


@RULES.call("unix_timestamp", "to_unix_timestamp")
def _unix_timestamp(text: Term, pattern: Term) -> Term:
    return native("floor(epoch(t))::BIGINT", t=_read_time(text, pattern))


_UNITS = {"YYYY": "year", "YY": "year", "MM": "month", "MON": "month", "DD": "day"}
_PARTS = {"DAYOFWEEK_ISO": "isodow", "DOW_ISO": "isodow", "YEAROFWEEK": "isoyear"}


@RULES.call("date_trunc")
def _date_trunc(unit: Term, time: Term) -> Term:
    if not unit.is_string:
        raise ConfigError(f"The unit {to_sql(unit)} should be a constant.")
    name = _UNITS.get(unit.name.upper(), unit.name)
    time = native(f"by_type(t, {TEXT}, t::TIMESTAMP, t)", t=time)
    return exp.TimestampTrunc(this=time, unit=exp.Literal.string(name))


@RULES.call("trunc")
def _trunc(time: Term, unit: Term) -> Term:
    return native("t::DATE", t=_date_trunc(unit, time))


@RULES.call("datediff", "date_diff", "timestampdiff")
def _whole_units(unit: Term, start: Term, end: Term) -> Term:
    text = "date_sub(unit, a::TIMESTAMP, b::TIMESTAMP)"
    return native(text, unit=exp.Literal.string(unit.name), a=start, b=end)


@RULES.call("date_part", "datepart")
def _date_part(unit: Term, time: Term) -> Term:
    name = unit.name.upper()
    if name in ("SECOND", "SECONDS", "SEC", "SECS", "S"):
        return native("(microsecond(t)::DECIMAL(8, 0) * 0.000001)::DECIMAL(8, 6)", t=time)
    part = native("date_part(unit, t)", unit=exp.Literal.string(_PARTS.get(name, name)), t=time)
    return native("a + 1", a=part) if name in ("DAYOFWEEK", "DOW") else part


@RULES.node(exp.Extract)
def _extract(node: Term) -> Term:
    return _date_part(node.this, node.expression)


@RULES.call("months_between")
def _months_between(end: Term, start: Term, rounds: Term = None) -> Term:
    """Days and times count, at 31 days a month, unless both are the same day or the last."""
    rest = "(day(a) - day(b) + (floor(epoch(a::TIME)) - floor(epoch(b::TIME))) / 86400) / 31"
    is_whole = "day(a) = day(b) OR last_day(a) = a::DATE AND last_day(b) = b::DATE"
    text = f"date_diff('month', b, a) + if({is_whole}, 0, {rest})"
    a, b = (native("t::TIMESTAMP", t=each) for each in (end, start))
    return native(text if rounds == exp.false() else f"round({text}, 8)", a=a, b=b)


@RULES.node(exp.Cast, exp.TryCast)
def _seconds_of_time(cast: Term) -> None:
    if cast.to.is_type("bigint", "double") and not isinstance(cast.this, exp.Literal):
        cast.set("this", native("by_type(a, 'TIMESTAMP[^[]*', epoch(a), a)", a=cast.this))
    elif cast.to.is_type("timestamp", "timestamptz") and not cast.this.is_string:
        cast.set("this", native(f"by_type(a, {INTEGER}, to_timestamp(a), a)", a=cast.this))


# Numbers and text


@RULES.node(exp.Ln, exp.Log)
def _of_positive(call: Term) -> None:
    value = call.expression or call.this
    value.replace(native("if(a > 0, a)", a=value))


@RULES.node(exp.RegexpSplit)
def _characters(node: Term) -> Term | None:
    is_empty = node.expression == exp.Literal.string("") and not node.args.get("limit")
    return native("string_split(s, '')", s=node.this) if is_empty else None


@RULES.node(exp.JSONExtractScalar)
def _one_value(node: Term) -> None:
    if node.expression.find(exp.JSONPathWildcard):
        raise ConfigError(f"The path in {to_sql(node)} cannot have a `*`. Use `from_json`.")


@RULES.node(exp.RegexpReplace)
def _groups_by_dollar(node: Term) -> None:
    def change(found: re.Match[str]) -> str:
        return f"\\{found[2]}" if found[2] else found[1].replace("\\", "\\\\")

    if (new := node.args.get("replacement")) is None:
        return
    if new.is_string:
        new.replace(exp.Literal.string(re.sub(r"\\(.)|\$(\d)", change, new.name)))
    else:
        raise ConfigError(f"In {to_sql(node)}, {to_sql(new)} should be a constant.")


@RULES.node(exp.Pad, exp.Substring, exp.Left, exp.Right, exp.Split, exp.RegexpSplit)
def _as_text(node: Term) -> None:
    node.set("this", native("a::TEXT", a=node.this))


@RULES.node(exp.ConcatWs)
def _joined_lists(node: Term) -> None:
    separator, *parts = node.expressions
    text = f"by_type(a, {LIST}, if(list_count(a) > 0, array_to_string(a, s)), a)"
    joined = (native(text, a=each, s=separator) for each in parts)
    node.set("expressions", [separator, *joined])


@RULES.call("from_json")
def _from_json(text: Term, schema: Term) -> Term:
    is_type = re.match(r"\s*(array|struct)\s*<", schema.name, re.IGNORECASE)
    try:
        shape = _shape(
            exp.DataType.build(schema.name if is_type else f"STRUCT<{schema.name}>", "spark")
        )
    except (SqlglotError, LookupError):
        raise ConfigError(f"{to_sql(schema)} should be a schema, such as `'id INT'`.") from None
    return native("from_json(j, s)", j=text, s=exp.Literal.string(json.dumps(shape)))


def _shape(kind: Term) -> object:
    if kind.is_type("struct") and not kind.expressions:
        raise LookupError
    if kind.is_type("struct"):
        return {each.name: _shape(each.args["kind"]) for each in kind.expressions}
    return [_shape(kind.expressions[0])] if kind.is_type("array") else kind.sql("duckdb")


# Lists


@RULES.node(exp.Lambda)
def _index_from_zero(function: Term) -> None:
    if isinstance(function.parent, exp.Transform | exp.ArrayFilter) and function.expressions[1:]:
        index = function.expressions[1]
        for use in [each for each in function.this.find_all(exp.Identifier) if each == index]:
            is_field = isinstance(use.parent, exp.Dot) and use.arg_key == "expression"
            is_label = isinstance(use.parent, exp.PropertyEQ) and use.arg_key == "this"
            is_defined = isinstance(use.parent, exp.Lambda) and use.arg_key == "expressions"
            if not (is_field or is_label or is_defined or isinstance(use.parent, exp.Column)):
                use.replace(native("(i - 1)", i=use))


@RULES.call("forall")
def _for_all(items: Term, test: Term) -> Term:
    return native(_ANY.format("false"), a=exp.Transform(this=items.copy(), expression=test.copy()))


@RULES.node(exp.Exists)
def _exists(node: Term) -> Term | None:
    if not isinstance(node.expression, exp.Lambda):
        return None
    return native(_ANY.format("true"), a=exp.Transform(this=node.this, expression=node.expression))


# Aggregates


RULES.node(exp.ArrayAgg, exp.ArrayUniqueAgg)(empty_list)
RULES.node(exp.Corr, exp.RegrSlope)(null_for_nan)
RULES.node(exp.CountIf)(zero_count)
RULES.node(exp.ArgMin, exp.ArgMax)(with_null_values)


@RULES.node(exp.Quantile)
def _percentile(call: Term) -> Term:
    return exp.PercentileCont(this=call.this, expression=call.args.get("quantile"))


@RULES.node(exp.Skewness, exp.Kurtosis)
def _of_population(call: Term) -> None:
    """DuckDB's are corrected for a sample."""
    skewness = "if(n = 2 AND v > 0, 0, it * (n - 2) / sqrt(n * (n - 1e0)))"
    kurtosis = (
        "CASE WHEN v > 0 THEN CASE n WHEN 2 THEN -2 WHEN 3 THEN -1.5 "
        "ELSE (it * (n - 2) * (n - 3) / (n - 1) - 6) / (n + 1) END END"
    )
    text = skewness if isinstance(call, exp.Skewness) else kurtosis
    around(call, text, n=exp.Count(this=call.this.copy()), v=exp.Variance(this=call.this.copy()))
