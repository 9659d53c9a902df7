"""Snowflake. A VARIANT is JSON text, and a path into it gives a string without its quotes."""

from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.expr.evaluator import to_sql
from spillflow.expr.overloads import SUBJECT
from spillflow.plan.sql.dialects.common import (
    as_text,
    element_at,
    empty_list,
    like_date,
    round_before,
)
from spillflow.plan.sql.dialects.rules import FRACTION, INTEGER, TEXT, Rules, around, native
from spillflow.plan.sql.dialects.tables import number_columns, unnest_as
from spillflow.plan.sql.dialects.time_formats import SNOWFLAKE
from spillflow.plan.terms import Term

RULES = Rules()

# The size of a count since 1970 tells its unit, from seconds to nanoseconds.
_MICROS = (
    "CASE WHEN a < 31536e6 THEN a * 1000000 WHEN a < 31536e9 THEN a * 1000 "
    "WHEN a < 31536e12 THEN a ELSE a // 1000 END"
)
_AS_TIME = f"by_type(a, {INTEGER}, make_timestamp({_MICROS}), {FRACTION}, to_timestamp(a), a)"

RULES.define(
    {
        "to_timestamp|to_timestamp_ntz(a)": f"{_AS_TIME}::TIMESTAMP",
        "to_timestamp_ltz|to_timestamp_tz(a)": f"{_AS_TIME}::TIMESTAMPTZ",
        "try_to_timestamp|try_to_timestamp_ntz(a)": "try_cast(a AS TIMESTAMP)",
        "array_size(a)": f"by_type(a, {TEXT}, "
        "if(json_type(a) = 'ARRAY', json_array_length(a)), len(a))",
        "is_null_value(a)": "json_type(a) = 'NULL'",
        "hll(a)": "approx_count_distinct(a)",
    }
)


# Variants

_READ_AS_JSON = (exp.JSONExtract, exp.Is, exp.JSONFormat, exp.JSONKeys, exp.ToVariant)


def _stays_json(node: Term) -> bool:
    while isinstance(node.parent, exp.Paren):
        node = node.parent
    user = node.parent
    if isinstance(user, exp.Anonymous):
        return user.name.lower() in ("array_size", "is_null_value")
    is_subject = isinstance(user, (*_READ_AS_JSON, exp.Bracket, exp.GetExtract))
    return (is_subject and node.arg_key == "this") or isinstance(user, exp.Kwarg | exp.Explode)


@RULES.node(exp.JSONExtract)
def _path(node: Term) -> Term:
    subject = node.this
    if not isinstance(subject.unnest(), exp.JSONExtract):
        subject = native(f"by_type(a, {TEXT}, a, to_json(a))", a=subject)
    kind = exp.JSONExtract if _stays_json(node) else exp.JSONExtractScalar
    return kind(this=subject, expression=node.expression)


@RULES.node(exp.ParseJSON)
def _parsed(node: Term) -> Term | None:
    """What reads it checks it, so it need not be written anew first."""
    is_read = isinstance(node.parent, exp.JSONExtract | exp.Bracket | exp.GetExtract)
    return node.this if is_read and not node.args.get("safe") else None


@RULES.node(exp.Bracket, exp.GetExtract)
def _member(node: Term) -> Term:
    subject, key = node.this, node.expression or node.expressions[0]
    other = (
        native("list_extract(a, i)", a=SUBJECT, i=key)
        if key.is_string
        else element_at(SUBJECT, key)
    )
    function = "json_extract" if _stays_json(node) else "json_extract_string"
    return native(f"by_type(a, {TEXT}, {function}(a, i), other)", a=subject, i=key, other=other)


@RULES.node(exp.Typeof)
def _type_of(node: Term) -> None:
    raise ConfigError(f"{to_sql(node)} cannot be translated, since a VARIANT is held as text.")


@RULES.node(exp.Cast, exp.TryCast)
def _cast(cast: Term) -> Term | None:
    if cast.to.is_type("variant", "object") or (
        cast.to.is_type("array") and not cast.to.expressions
    ):
        return cast.this
    if cast.to.is_type(*exp.DataType.TEXT_TYPES):
        return as_text(cast.this)
    round_before(cast)
    if cast.to.is_type(*exp.DataType.INTEGER_TYPES):  # Each is NUMBER(38, 0).
        cast.set("to", exp.DataType.build("BIGINT"))
    return None


@RULES.node(exp.Lateral, exp.TableFromRows)
def _table_function(table: Term) -> Term | None:
    if isinstance(call := table.this, exp.SplitToTable):
        parts = native("string_split(s, t)", s=call.this, t=call.expression)
        return unnest_as(table, {"index": native("range(1, len(a) + 1)", a=parts), "value": parts})
    return _flatten(table, call) if isinstance(call, exp.Explode) else None


def _flatten(table: Term, call: Term) -> Term:
    first, *others = call.iter_expressions()
    options = {
        each.name.lower(): each.expression
        for each in (first, *others)
        if isinstance(each, exp.Kwarg)
    }
    if not isinstance(first, exp.Kwarg):
        options["input"] = first
    if options.keys() - {"outer"} != {"input"} or len(options) <= len(others):
        raise ConfigError("FLATTEN takes `input` and `outer`, and no other argument.")
    is_object = "starts_with(ltrim(a, e' \\t\\r\\n'), '{')"
    lists = {
        "key": f"by_type(a, {TEXT}, if({is_object}, json_keys(a)), []::TEXT[])",
        "index": f"range(0, by_type(a, {TEXT}, json_array_length(a), len(a)))",
        "value": f"by_type(a, {TEXT}, if({is_object}, a ->> '$.*', a ->> '$[*]'), a)",
    }
    # Each costs a pass over the JSON.
    used = {each.name.lower() for each in table.parent_select.find_all(exp.Column, exp.Star)}
    wanted = (name for name in lists if name == "value" or used & {name, "*"})
    made = {name: native(lists[name], a=options["input"]) for name in wanted}
    return unnest_as(table, made, outer=options.get("outer") == exp.true())


@RULES.node(exp.With)
def _may_recur(clause: Term) -> None:
    """The word RECURSIVE may be left out."""
    clause.set("recursive", True)


@RULES.node(exp.Values)
def _values(values: Term) -> None:
    number_columns(values, "column")


# Text and times


@RULES.call("to_char", "to_varchar")
def _to_char(time: Term, pattern: Term) -> Term:
    return SNOWFLAKE.formatted(time, pattern)


@RULES.node(exp.Pad, exp.Left, exp.Right, exp.Substring, exp.MD5, exp.SHA2)
@RULES.node(exp.Upper, exp.Lower, exp.Trim, exp.Replace)
def _as_text(node: Term) -> None:
    node.set("this", native("by_type(a, 'BLOB', a, a::TEXT)", a=node.this))


@RULES.node(exp.Extract)
def _whole_seconds(node: Term) -> Term | None:
    is_epoch = node.name.upper() in ("EPOCH", "EPOCH_SECOND", "EPOCH_SECONDS")
    return native("floor(epoch(t))::BIGINT", t=node.expression) if is_epoch else None


RULES.node(exp.TimestampTrunc, exp.DateTrunc, exp.AddMonths)(like_date)


# Aggregates


RULES.node(exp.ArrayAgg, exp.ArrayUniqueAgg)(empty_list)


@RULES.node(exp.GroupConcat)
def _empty_text(call: Term) -> None:
    around(call, "coalesce(it, '')")


@RULES.node(exp.Window)
def _windows_of_its_own(window: Term) -> Term | None:
    call = window.this
    if not isinstance(call, exp.Anonymous) or len(call.expressions) != 1:
        return None
    (value,), other = call.expressions, window.copy()
    if call.name.lower() == "ratio_to_report":
        other.set("this", exp.Sum(this=value.copy()))
        other.set("order", None)
        return native("a / nullif(total, 0)", a=value, total=other)
    if call.name.lower() == "conditional_true_event":
        other.set("this", native("count(if(a, 1))", a=value))
        other.set("spec", exp.WindowSpec(kind="ROWS", start="UNBOUNDED", start_side="PRECEDING"))
        return other
    return None
