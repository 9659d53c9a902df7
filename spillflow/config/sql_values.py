"""`$name`, `$date` and the present time in SQL, each of which becomes one literal."""

import datetime as dt
import re
from collections.abc import Callable
from typing import Any

from spillflow.core.errors import Key

_MAY_HAVE_VALUES = re.compile(r"\$|current_|now|today", re.IGNORECASE)
_PARAMETER = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)
_PRESENT = re.compile(
    r"(?:(?P<day>current_date)|current_timestamp)\b(?:\s*\(\s*\))?|(?:(?P<today>today)|now)\s*\(\s*\)",
    re.IGNORECASE,
)


def holds_sql(key: Key) -> bool:
    """Whether the option at that place in a pipeline file is SQL."""
    match key:
        case ("vars", *_):
            return False
        case (*_, "transform", int(), "where" | "query"):
            return True
        case (*_, "transform", int(), "expressions" | "aggregates", _):
            return True
        case ("source", "query") | ("sources", _, "query") | (*_, "export", "delete_when"):
            return True
    return False


def with_values(
    text: str, dialect: str, moment: dt.datetime, variable: Callable[[str], Any] | None
) -> str:
    """The SQL with a literal for each parameter, and for `current_date` and `now()`.

    Those are `moment`'s, so that all workers and retries agree. SQL that cannot be read is left
    as it is, for whoever parses it to refuse.
    """
    if not _MAY_HAVE_VALUES.search(text):
        return text
    import sqlglot
    from sqlglot import exp

    try:
        tokens = sqlglot.tokenize(text, dialect)
    except (sqlglot.errors.SqlglotError, ValueError):
        return text
    pieces, done = [], 0
    for before, token in zip([None, *tokens], tokens, strict=False):
        is_name = before is not None and before.text.upper() in (".", "AS")
        if token.start < done or "STRING" in token.token_type.name:
            continue
        if variable and (found := _PARAMETER.match(text, token.start)):
            value = moment.date() if found[1] == "date" else variable(found[1])
        elif not is_name and (found := _PRESENT.match(text, token.start)):
            value = moment.date() if found["day"] or found["today"] else moment.astimezone(dt.UTC)
        else:
            continue
        literal = _literal(value)
        if isinstance(value, list) and before is not None and before.text.upper() == "IN":
            literal = exp.Tuple(expressions=literal.expressions)
        # The brackets keep `1-$n` from becoming a comment.
        spelled = (exp.Paren(this=literal) if isinstance(literal, exp.Neg) else literal).sql(
            dialect
        )
        pieces += [
            text[done : token.start],
            spelled if text[token.start - 1 :][:1].isspace() else f" {spelled}",
        ]
        done = found.end()
    return "".join([*pieces, text[done:]])


def _literal(value: Any) -> Any:
    from sqlglot import exp

    if isinstance(value, dt.date):
        zoned = "timestamptz" if getattr(value, "tzinfo", None) else "timestamp"
        return exp.cast(
            exp.Literal.string(str(value)), zoned if isinstance(value, dt.datetime) else "date"
        )
    if isinstance(value, float) and repr(value).lstrip("-") in ("inf", "nan"):
        return exp.cast(exp.Literal.string(repr(value)), "double")
    return (
        exp.Array(expressions=list(map(_literal, value)))
        if isinstance(value, list)
        else exp.convert(value)
    )
