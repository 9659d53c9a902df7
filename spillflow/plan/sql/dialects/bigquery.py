"""BigQuery."""

import functools

from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.plan.sql.dialects.common import (
    as_text,
    like_date,
    round_before,
    with_null_values,
    zero_count,
)
from spillflow.plan.sql.dialects.rules import Rules, around, native
from spillflow.plan.terms import Term

RULES = Rules()

RULES.define({"date_from_unix_date(n)": "DATE '1970-01-01' + n"})


@RULES.node(exp.Cast, exp.TryCast)
def _cast(cast: Term) -> Term | None:
    if cast.to.is_type(*exp.DataType.TEXT_TYPES) and not cast.args.get("format"):
        return as_text(cast.this)
    round_before(cast)
    return None


@RULES.node(exp.Substring)
def _substring(node: Term) -> None:
    """Position 0, and any before the start, is the first."""
    if (start := node.args.get("start")) and not (start.is_int and start.to_py() > 0):
        node.set("start", native("if(i = 0 OR i < -len(s), 1, i)", i=start, s=node.this))


@RULES.node(exp.StrPosition)
def _from_the_start(node: Term) -> None:
    if isinstance(node.args.get("position"), exp.Neg):
        raise ConfigError("INSTR cannot search from the end here.")


# Times

_PARTS = {
    "WEEK": "strftime(t, '%U')::BIGINT",
    "WEEK(SUNDAY)": "strftime(t, '%U')::BIGINT",
    "WEEK(MONDAY)": "strftime(t, '%W')::BIGINT",
    "MILLISECOND": "millisecond(t) % 1000",
    "MICROSECOND": "microsecond(t) % 1000000",
}


@RULES.node(exp.Extract)
def _extract(node: Term) -> Term | None:
    part = node.this.sql("bigquery").upper()
    if (text := _PARTS.get(part)) is None and part.startswith("WEEK("):
        raise ConfigError("A week's number counts from Sunday or Monday here.")
    return native(text, t=node.expression) if text else None


@RULES.node(exp.TimeToStr)
def _in_zone(node: Term) -> None:
    if zone := node.args.get("zone"):
        node.set("this", native("t::TIMESTAMPTZ AT TIME ZONE zone", t=node.this, zone=zone))
        node.set("zone", None)


@RULES.node(exp.StrToTime)
def _read_in_zone(node: Term) -> Term | None:
    if not (zone := node.args.get("zone")) or "%z" in node.text("format").lower():
        return None
    node.set("zone", None)
    return native("t::TIMESTAMP AT TIME ZONE zone", t=node, zone=zone)


@RULES.node(exp.DateAdd, exp.DateSub, exp.DateTrunc)
def _text_is_a_date(node: Term) -> None:
    if node.this.is_string:
        node.set("this", native("s::DATE", s=node.this))


RULES.node(exp.DateTrunc)(like_date)


@RULES.node(exp.SafeFunc)
def _safe(node: Term) -> Term | None:
    call = node.this
    if not isinstance(call, exp.StrToDate | exp.StrToTime):
        return None
    layout = call.args["format"]
    kind = "DATE" if isinstance(call, exp.StrToDate) else "TIMESTAMPTZ"
    return native(f"try_strptime('1970 ' || s, '%Y ' || f)::{kind}", s=call.this, f=layout)


# Aggregates and arrays


RULES.node(exp.CountIf)(zero_count)
RULES.node(exp.ArgMin, exp.ArgMax)(with_null_values)


@RULES.node(exp.ArrayConcat)
def _null_if_any_is(call: Term) -> Term:
    return functools.reduce(lambda a, b: native("a || b", a=a, b=b), call.expressions, call.this)


@RULES.node(exp.ArrayAgg)
def _first_elements(call: Term) -> None:
    if isinstance(limit := call.this, exp.Limit):
        call.set("this", limit.this)
        around(call, "list_slice(it, 1, n)", n=limit.expression)


@RULES.node(exp.GroupConcat)
def _first_strings(call: Term) -> None:
    if isinstance(limit := call.this, exp.Limit):
        separator = call.args.get("separator") or exp.Literal.string(",")
        call.replace(listed := exp.ArrayAgg(this=limit.this, nulls_excluded=True))
        around(listed, "array_to_string(list_slice(it, 1, n), s)", n=limit.expression, s=separator)


@RULES.node(exp.Unnest)
def _fields_are_columns(table: Term) -> None:
    """Its alias is then a table's, whose name alone stands for the struct."""
    if isinstance(table.parent, exp.From | exp.Join):
        table.set("explode_array", None)
        if not table.args.get("offset"):
            table.set("expressions", [exp.Inline(this=table.expressions[0])])
            alias = table.args.get("alias")
            name = alias.columns[0] if alias else exp.to_identifier(f"unnest {table.parent.index}")
            table.set("alias", exp.TableAlias(this=name))
