"""PostgreSQL."""

import re

from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.expr.evaluator import to_sql
from spillflow.plan.sql.dialects.common import as_text, null_for_nan
from spillflow.plan.sql.dialects.rules import FLOAT, INTEGER, Rules, native
from spillflow.plan.sql.dialects.tables import number_columns, unnest_as
from spillflow.plan.sql.dialects.time_formats import POSTGRES
from spillflow.plan.terms import Term

RULES = Rules()

RULES.define(
    {
        "round(a)": f"by_type(a, 'DECIMAL.*', round(a), {FLOAT}, round_even(a, 0), a::DOUBLE)",
        "array_length(a, dimension)": "nullif(array_length(a, dimension), 0)",
        "array_cat(a, b)": "if(a IS NOT NULL OR b IS NOT NULL, list_concat(a, b))",
        "string_to_array(s, separator)": "if(s = '', [], string_split(s, separator))",
        "string_to_array(s, separator, none)": "list_transform("
        "if(s = '', [], string_split(s, separator)), lambda _e: nullif(_e, none))",
        "row_to_json(a)": "to_json(a)",
        "regexp_split_to_table(s, regex)": "unnest(string_split_regex(s, regex))",
        "regexp_substr(s, regex)": "if(regexp_matches(s, regex), regexp_extract(s, regex))",
        "to_hex(a)": "lower(hex(a))",
        "to_jsonb(a)": "to_json(a)",
        "jsonb_array_length(j)": "json_array_length(j)",
        "jsonb_agg(a)": "json_group_array(a)",
        "json_object_agg|jsonb_object_agg(key, a)": "json_group_object(key, a)",
    }
)


# Numbers


@RULES.node(exp.Sum)
def _sum(call: Term) -> None:
    """That of bigints is numeric, and so does not divide as an integer."""
    values = call.this.expressions if isinstance(call.this, exp.Distinct) else [call.this]
    for value in list(values):
        value.replace(native("by_type(a, 'BIGINT', a::DECIMAL(38, 0), a)", a=value))


RULES.node(exp.Corr, exp.RegrSlope)(null_for_nan)


@RULES.node(exp.Floor, exp.Ceil, exp.Trunc, exp.Sign)
def _of_float(call: Term) -> Term:
    return native(f"by_type(a, {INTEGER}, a::DOUBLE, a)", a=call)


@RULES.node(exp.Cast)
def _cast(cast: Term) -> Term | None:
    if cast.to.is_type("decimal") and not cast.to.expressions:
        whole, places = "a::DECIMAL(38, 0)", "a::DECIMAL(38, 12)"
        return native(f"by_type(a, 'DECIMAL.*', a, {INTEGER}, {whole}, {places})", a=cast.this)
    if cast.to.is_type(*exp.DataType.TEXT_TYPES):
        text, sizes = as_text(cast.this), cast.to.expressions
        return native("left(s, n)", s=text, n=sizes[0].this) if sizes else text
    return None


# Text


@RULES.node(exp.Substring)
def _substring(node: Term) -> Term | None:
    start, length = node.args.get("start"), node.args.get("length")
    if start is None or (start.is_int and start.to_py() > 0):
        return None
    if start.is_string and length is None:
        group = int(bool(re.search(r"(?<!\\)\((?!\?)", start.name)))
        text = f"if(regexp_matches(s, regex), regexp_extract(s, regex, {group}))"
        return native(text, s=node.this, regex=start)
    first = "if(i < 1, 1, i)"
    size = f", if(n + i < {first}, 0, n + i - {first})" if length else ""
    return native(f"substring(s, {first}{size})", s=node.this, i=start, n=length)


@RULES.node(exp.Format)
def _format(node: Term) -> None:
    node.set("expressions", [native("coalesce(a::TEXT, '')", a=a) for a in node.expressions])


@RULES.node(exp.Like, exp.ILike)
def _like_any(node: Term) -> Term | None:
    patterns = node.expression.this.unnest() if isinstance(node.expression, exp.Any) else None
    if not isinstance(patterns, exp.Array):
        return None
    tests = [node.copy() for _ in patterns.expressions]
    for test, pattern in zip(tests, patterns.expressions, strict=True):
        test.set("expression", pattern.copy())
    return exp.or_(*tests)


# Times


@RULES.call("to_char")
def _to_char(time: Term, pattern: Term) -> Term:
    return POSTGRES.formatted(time, pattern)


@RULES.call("to_timestamp")
def _to_timestamp(text: Term, pattern: Term) -> Term:
    return native("t::TIMESTAMPTZ", t=POSTGRES.parsed(text, pattern))


@RULES.call("to_date")
def _to_date(text: Term, pattern: Term) -> Term:
    return native("t::DATE", t=POSTGRES.parsed(text, pattern))


_PER_UNIT = {"SECOND": "1e6", "MILLISECOND": "1e3"}
_MONTHS = (
    "sign(epoch(a::TIMESTAMP - b::TIMESTAMP)) * (date_diff('month', least(a, b), greatest(a, b)) - "
    "(strftime(greatest(a, b), '%d %T.%f') < strftime(least(a, b), '%d %T.%f'))::INT)"
)


@RULES.node(exp.Extract)
def _extract(node: Term) -> Term:
    """It is no integer, and its seconds have their fraction."""
    unit, time = node.name.upper().removesuffix("S"), node.expression
    if isinstance(time, exp.Anonymous) and time.name.lower() == "age" and time.expressions[1:]:
        if unit not in ("YEAR", "MONTH"):
            raise ConfigError(f"{to_sql(node)} should take the year or the month.")
        text = f"({_MONTHS}) {'//' if unit == 'YEAR' else '%'} 12"
        return native(f"({text})::DOUBLE", a=time.expressions[0], b=time.expressions[1])
    if unit in _PER_UNIT:
        of_span = f"epoch(t) % 60 * 1e6 / {_PER_UNIT[unit]}"
        text = f"by_type(t, 'INTERVAL', {of_span}, microsecond(t) / {_PER_UNIT[unit]})"
        return native(text, t=time)
    return native(
        "it::DOUBLE" if node.args.get("date_part") or unit == "EPOCH" else "it::DECIMAL(18, 0)",
        it=node,
    )


# Rows, lists and JSON


@RULES.node(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
def _rows_compared(node: Term) -> Term | None:
    """A null part makes the result null, unless another decides it."""
    if not all(isinstance(each, exp.Tuple) for each in (node.this, node.expression)):
        return None
    if len(node.this.expressions) != len(node.expression.expressions):
        return None
    *pairs, last = zip(node.this.expressions, node.expression.expressions, strict=True)
    result = type(node)(this=last[0], expression=last[1])
    step = {exp.EQ: "a = b AND rest", exp.NEQ: "a <> b OR rest"}.get(type(node))
    sign = "<" if isinstance(node, exp.LT | exp.LTE) else ">"
    for one, other in reversed(pairs):
        result = native(step or f"a {sign} b OR a = b AND rest", a=one, b=other, rest=result)
    return result


@RULES.node(exp.Bracket)
def _element(node: Term) -> Term | None:
    index = node.expressions[0]
    if isinstance(index, exp.Slice) or index.is_string or (index.is_int and index.to_py() > 0):
        return None
    return native("list_extract(a, if(i > 0, i))", a=node.this, i=index)


@RULES.node(exp.JSONBExtract, exp.JSONBExtractScalar)
def _at_path(node: Term) -> Term | None:
    if not node.expression.is_string:
        return None
    keys = (key.strip(' "') for key in node.expression.name.strip("{}").split(","))
    pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
    arrow = "->>" if isinstance(node, exp.JSONBExtractScalar) else "->"
    return native(f"j {arrow} path", j=node.this, path=exp.Literal.string(pointer))


@RULES.node(exp.JSONBContainsTopKey)
def _has_key(node: Term) -> Term:
    keys = "list_concat(json_keys(j), if(json_type(j) = 'ARRAY', j ->> '$[*]'))"
    return native(
        f"if(j IS NOT NULL, list_contains({keys}, key))", j=node.this, key=node.expression
    )


@RULES.node(exp.JSONArrayAgg)
def _json_array(call: Term) -> Term:
    return exp.Anonymous(this="json_group_array", expressions=[call.this])


@RULES.node(exp.Anonymous)
def _built(call: Term) -> None:
    if found := re.fullmatch("jsonb?_build_(object|array)", call.name.lower()):
        call.set("this", f"json_{found[1]}")


@RULES.node(exp.Table, exp.Lateral)
def _array_elements(table: Term) -> Term | None:
    call, alias = table.this, table.args.get("alias")
    name = call.name.lower() if isinstance(call, exp.Anonymous) else ""
    if not re.fullmatch("jsonb?_array_elements(_text)?", name) or len(call.expressions) != 1:
        return None
    if table.args.get("ordinality"):
        return None
    arrow = "->>" if name.endswith("text") else "->"
    elements = native(f"j {arrow} '$[*]'", j=call.expressions[0])
    if alias and alias.columns:
        return unnest_as(table, {alias.columns[0].name: elements})
    for use in table.parent_select.find_all(exp.Column) if alias else ():
        if not use.table and use.name.casefold() == alias.name.casefold():
            use.args.update(this=exp.to_identifier("value"), table=alias.this.copy())
    return unnest_as(table, {"value": elements})


# Names


@RULES.node(exp.Values)
def _values(values: Term) -> None:
    number_columns(values, "column")


def _name_results(tree: Term) -> None:
    """A cast column keeps its name, and a common aggregate has its function's."""
    for item in [each for select in tree.find_all(exp.Select) for each in select.expressions]:
        inner = item
        while isinstance(inner, exp.Cast | exp.Paren | exp.Filter):
            inner = inner.this
        if isinstance(inner, exp.Count | exp.Sum | exp.Avg | exp.Min | exp.Max):
            item.replace(alias := exp.Alias(alias=exp.to_identifier(inner.key)))
        elif isinstance(inner, exp.Column) and inner is not item and not inner.is_star:
            item.replace(alias := exp.Alias(alias=inner.this.copy()))
        else:
            continue
        alias.set("this", item)


RULES.first.append(_name_results)
