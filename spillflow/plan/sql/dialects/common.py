"""Rules that several dialects share."""

import functools
from collections.abc import Callable
from typing import Any

from sqlglot import ErrorLevel, exp
from sqlglot.dialects.dialect import Dialect

from spillflow.core.errors import ConfigError
from spillflow.plan.sql.dialects.rules import (
    FLOAT,
    FRACTION,
    LIST,
    Rule,
    Rules,
    around,
    native,
    of_subject,
)
from spillflow.plan.terms import Term

_SPARK = ("spark", "spark2", "databricks")
_PRESTO = ("presto", "trino", "athena")
_DECIMALS = {
    **dict.fromkeys((*_SPARK, "hive", "mysql"), "10, 0"),
    **dict.fromkeys(("redshift", "tsql"), "18, 0"),
    **dict.fromkeys(_PRESTO, "38, 0"),
    "bigquery": "38, 9",
}
_TRUNCATING = (*_SPARK, "hive", "sqlite", "tsql")
_ESCAPING = (*_SPARK, "hive", "mysql", "postgres", "redshift", "bigquery")
_KEEPING_DATES = (*_SPARK, *_PRESTO, "hive", "mysql", "tsql", "snowflake")
_OF_DAYS = ("DAY", "WEEK", "ISOWEEK", "MONTH", "QUARTER", "YEAR", "ISOYEAR")


def rules_for(dialect: str) -> Rules:
    """Those that apply to the dialect, after any of its own."""
    rules = Rules()

    def add(rule: Rule, *kinds: type, only: bool = True) -> None:
        if only:
            rules.node(*kinds)(rule)

    add(lambda raw: exp.Literal.string(raw.name), exp.RawString)
    add(_typed_division, exp.Div)
    add(_whole_quotient, exp.IntDiv)
    add(_escaped_by_backslash, exp.Like, exp.ILike, only=dialect in _ESCAPING)
    add(_keys_first, exp.Select, only=dialect not in ("sqlite", "clickhouse"))
    add(_length, exp.Length)
    add(_without_format, exp.Cast, exp.TryCast)
    add(_limit_with_options, exp.Fetch)
    add(_without_hint, exp.Select)
    add(_within_group, exp.WithinGroup)
    add(_zero_based, exp.Bracket, only=not Dialect.get_or_raise(dialect).INDEX_OFFSET)
    add(_truncating_cast, exp.Cast, exp.TryCast, only=dialect in _TRUNCATING)
    add(_decimal_of(_DECIMALS.get(dialect, "")), exp.DataType, only=dialect in _DECIMALS)
    add(_date_stays_date, exp.Add, exp.Sub, only=dialect in _KEEPING_DATES)
    calls = exp.DateAdd, exp.DateSub, exp.TsOrDsAdd
    add(_date_stays_date, *calls, only=dialect in (*_KEEPING_DATES, "bigquery"))
    rules.first.append(functools.partial(_name_results, dialect))
    if dialect in _PRESTO:
        rules.define({"cardinality(a)": f"by_type(a, {LIST}, len(a), cardinality(a))"})
    return rules


def _name_results(dialect: str, query: Term) -> None:
    """By their expressions as written, and not as translated."""
    while isinstance(query, exp.Paren | exp.Subquery | exp.SetOperation):
        query = query.this
    for item in list(query.expressions) if isinstance(query, exp.Select) else ():
        is_named = isinstance(item.unnest(), exp.Column | exp.Alias | exp.Aliases)
        if not (is_named or item.is_star or item.find(exp.Explode, exp.Stack, exp.Columns)):
            options: dict[str, Any] = {"normalize_functions": "lower", "comments": False}
            name = item.sql(dialect, unsupported_level=ErrorLevel.IGNORE, **options)
            item.replace(alias := exp.Alias(alias=exp.to_identifier(name, quoted=True)))
            alias.set("this", item)


def _typed_division(node: Term) -> Term | None:
    """sqlglot knows where integers divide to an integer, but not which columns hold them."""
    if not node.args.get("typed"):
        return None
    divisor = "nullif(b, 0)" if node.args.get("safe") else "b"
    return native(f"a // {divisor}", a=node.this, b=node.expression)


def _whole_quotient(node: Term) -> Term:
    return native(f"by_type(a, {FLOAT}, trunc(a)::BIGINT, a)", a=node)


def _escaped_by_backslash(node: Term) -> Term | None:
    pattern = node.expression
    if isinstance(node.parent, exp.Escape) or not (pattern.is_string and "\\" in pattern.name):
        return None
    return exp.Escape(this=node.copy(), expression=exp.Literal.string("\\"))


def _keys_first(select: Term) -> None:
    """The columns of USING come first in `*`, and in DuckDB stay where they were.

    Unless every join has the same ones, another table may have columns of those names too.
    """
    joins = select.args.get("joins") or []
    stars = [e for e in select.expressions if isinstance(e, exp.Star) and not any(e.args.values())]
    used = {tuple(key.name for key in join.args.get("using") or ()) for join in joins}
    if stars and len(used) == 1 and (keys := used.pop()):
        first, excluded = ([exp.column(key, quoted=True) for key in keys] for _ in range(2))
        stars[0].replace([*first, exp.Star(except_=excluded)])


def _length(node: Term) -> Term | None:
    if not node.args.get("binary"):
        return None
    return native("by_type(a, 'BLOB', octet_length(a), length(a::TEXT))", a=node.this)


def _without_format(cast: Term) -> None:
    if cast.args.get("format"):
        raise ConfigError("A cast takes no FORMAT here. Use a function that formats or parses.")


def _limit_with_options(fetch: Term) -> Term:
    """sqlglot would drop WITH TIES and PERCENT."""
    count = fetch.args.get("count") or exp.Literal.number(1)
    options = fetch.args.get("limit_options")
    if options and not (options.args.get("with_ties") or options.args.get("percent")):
        options = None
    elif options:
        options.set("rows", None)
    return exp.Limit(expression=count, limit_options=options)


def _without_hint(select: Term) -> None:
    select.set("hint", None)


def _within_group(node: Term) -> Term | None:
    if isinstance(node.this, exp.Mode) and node.this.this is None:
        key = node.expression.expressions[0]
        return exp.Mode(this=exp.Order(this=key.this.copy(), expressions=[key]))
    return None


def _zero_based(node: Term) -> Term | None:
    """sqlglot moves an index only if it can tell that this is a list."""
    index = node.expressions[0]
    is_set = any(node.args.get(key) is not None for key in ("offset", "source_offset"))
    if is_set or index.is_string or isinstance(index, exp.Slice):
        return None
    return element_at(node.this, index)


def element_at(subject: Term, index: Term) -> Term:
    """A list's element from 0, or a map's value."""
    in_list = "list_extract(a, if(i >= 0, i + 1))"
    return native(f"by_type(a, {LIST}, {in_list}, list_extract(a, i))", a=subject, i=index)


def _truncating_cast(cast: Term) -> None:
    _before_integer_cast(cast, f"by_type(a, {FRACTION}, trunc(a), a)")


def _before_integer_cast(cast: Term, text: str) -> None:
    value = cast.this
    if cast.to.is_type(*exp.DataType.INTEGER_TYPES) and not (value.is_string or value.is_int):
        cast.set("this", native(text, a=value))


def _decimal_of(digits: str) -> Callable[[Term], Term | None]:
    def rule(kind: Term) -> Term | None:
        is_bare = kind.this == exp.DType.DECIMAL and not kind.expressions
        return exp.DataType.build(f"DECIMAL({digits})") if is_bare else None

    return rule


def _date_stays_date(node: Term) -> Term | None:
    """With whole days added. In DuckDB it would become a timestamp."""
    span = node.expression.unnest() if isinstance(node, exp.Add | exp.Sub) else node
    if span is not node and not isinstance(span, exp.Interval):
        return None
    unit = (span.text("unit") or "DAY" * (span is node)).upper().removesuffix("S")
    if unit not in _OF_DAYS:
        return None
    return like_date(node)


def like_date(node: Term) -> Term | None:
    """The node as a date, if its first argument is one."""
    if isinstance(node, exp.TsOrDsAdd):  # which makes one of it
        return native("it::DATE", it=node)
    if node.this.is_string:
        return None
    return native("by_type(a, 'DATE', it::DATE, it)", a=node.this, it=of_subject(node))


def as_text(value: Term) -> Term:
    """A cast in which a whole float has no `.0`."""
    return native(f"by_type(a, {FLOAT}, regexp_replace(a::TEXT, '\\.0$', ''), a::TEXT)", a=value)


def round_before(cast: Term) -> None:
    """Has a cast to an integer take a float's half away from zero."""
    _before_integer_cast(cast, f"by_type(a, {FLOAT}, round(a), a)")


def zero_count(call: Term) -> None:
    """DuckDB's `count_if` of no values is null."""
    around(call, "coalesce(it, 0)")


def empty_list(call: Term) -> None:
    """DuckDB's `list` of no rows is null."""
    around(call, "coalesce(it, [])")


def null_for_nan(call: Term) -> None:
    """DuckDB's `corr` of values that do not vary is NaN."""
    around(call, "nullif(it, 'nan'::DOUBLE)")


def with_null_values(call: Term) -> None:
    """DuckDB's `arg_max` skips the rows whose value is null."""
    call.set("include_nulls", True)
