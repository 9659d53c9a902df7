"""Patterns for dates and times, such as `yyyy-MM-dd` or `YYYY-MM-DD`, as formats of `strftime`."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.expr.evaluator import to_sql
from spillflow.plan.sql.dialects.rules import native
from spillflow.plan.terms import Term


@dataclass(frozen=True)
class Patterns:
    """`fields` has a directive for each field, or else SQL over `t`, which can only be written.

    `token` matches a field, or quoted text as its first group. Letters outside both are refused.
    """

    token: str
    fields: Mapping[str, str]

    def formatted(self, time: Term, pattern: Term) -> Term:
        """The time as text."""
        parts = []
        for is_sql, run in itertools.groupby(self._pieces(pattern), lambda piece: piece[0]):
            texts = [text for _, text in run]
            layout = exp.Literal.string("".join(texts))
            parts += (
                [native(text, t=time) for text in texts]
                if is_sql
                else [native("strftime(t, f)", t=time, f=layout)]
            )
        first, *others = parts or [native("strftime(t, '')", t=time)]
        for part in others:
            first = exp.DPipe(this=first, expression=part)
        return first

    def parsed(self, text: Term, pattern: Term, function: str = "strptime") -> Term:
        """The timestamp that the text spells."""
        pieces = list(self._pieces(pattern))
        if any(is_sql for is_sql, _ in pieces):
            raise ConfigError(f"The pattern {to_sql(pattern)} has a field that cannot be read.")
        layout = exp.Literal.string("".join(text for _, text in pieces))
        return native(f"{function}(s, f)", s=text, f=layout)

    def _pieces(self, pattern: Term) -> Iterator[tuple[bool, str]]:
        if not pattern.is_string:
            raise ConfigError(f"The pattern {to_sql(pattern)} should be a constant.")
        for found in re.finditer(f"{self.token}|.", pattern.name, re.DOTALL):
            piece, quoted = found.group(0, 1)
            if quoted is not None or not (piece[0].isascii() and piece[0].isalpha()):
                yield False, (quoted or piece[0]).replace("%", "%%")
            elif meaning := self.fields.get(piece):
                yield not meaning.startswith("%"), meaning
            else:
                problem = f"The pattern {to_sql(pattern)} has `{piece}`, and takes only"
                raise ConfigError(f"{problem} {', '.join(self.fields)}, and text in quotes.")


def _table(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split())


_QUARTER = "quarter(t)::TEXT"

JAVA = Patterns(
    r"'([^']*)'|([a-zA-Z])\2*",
    _table(
        "yyyy=%Y yyy=%Y y=%Y yy=%y MMMM=%B MMM=%b MM=%m M=%-m dd=%d d=%-d DDD=%j D=%-j EEEE=%A "
        "EEE=%a EE=%a E=%a HH=%H H=%-H hh=%I h=%-I a=%p mm=%M m=%-M ss=%S s=%-S SSS=%g SSSSSS=%f "
        "XXX=%z XX=%z X=%z Z=%z"
    )
    | {"Q": _QUARTER},
)


def _of_words(fields: Mapping[str, str], cased: Mapping[str, str]) -> Patterns:
    """`fields` may be in either case, and `cased` are as they stand."""
    every = {**fields, **{name.lower(): each for name, each in fields.items()}, **cased}
    return Patterns('"([^"]*)"|' + "|".join(sorted(every, key=len, reverse=True)), every)


def _names(word: str, text: str) -> dict[str, str]:
    return {word: text, word.upper(): f"upper({text})", word.lower(): f"lower({text})"}


_ORACLE = _table("YYYY=%Y YY=%y MM=%m DD=%d HH24=%H HH12=%I MI=%M SS=%S AM=%p PM=%p")
_POSTGRES = _ORACLE | _table(
    "IYYY=%G IW=%V ID=%u DDD=%j HH=%I MS=%g US=%f FMMM=%-m FMDD=%-d FMHH12=%-I FMHH24=%-H FMHH=%-I"
)
POSTGRES = _of_words(
    _POSTGRES | {"Q": _QUARTER, "D": "(dayofweek(t) + 1)::TEXT"},
    {
        **_names("Mon", "strftime(t, '%b')"),
        **_names("Dy", "strftime(t, '%a')"),
        **_names("Month", "rpad(monthname(t), 9, ' ')"),
        **_names("Day", "rpad(dayname(t), 9, ' ')"),
        **dict.fromkeys(("am", "pm"), "lower(strftime(t, '%p'))"),
        **_table("Mon=%b Dy=%a FMMonth=%B FMDay=%A"),
    },
)
SNOWFLAKE = _of_words(
    _ORACLE | _table("MMMM=%B MON=%b DY=%a HH=%H FF3=%g FF6=%f FF9=%n FF=%n"),
    _table("Mon=%b Dy=%a"),
)
