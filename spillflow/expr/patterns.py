"""LIKE, and regular expressions."""

import functools
import itertools
import re
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from spillflow.backend import Column, re2
from spillflow.backend.patterns import require_valid
from spillflow.core.errors import ConfigError, InputError
from spillflow.expr import host
from spillflow.expr.elements import Lists
from spillflow.expr.evaluator import (
    Evaluator,
    Node,
    arguments,
    evaluates,
    fold_constant,
    refuse_arguments,
    to_sql,
)
from spillflow.expr.substrings import like_literal

_TEXT, _BOOL = pa.string(), pa.bool_()
_BY_ROW = "matches only a pattern that is a constant"
_BACK_REFERENCE = re.compile(r"\\(.?)", re.DOTALL)
_MOST_REFERENCES = 9


def _is_fixed(scope: Evaluator, pattern: Node) -> bool:
    return scope.is_constant(pattern) and not fold_constant(pattern).null_count


def _like_pattern(pattern: str, escape: str) -> str | None:
    """The pattern with a backslash as its escape; `None` if it ends with its own."""
    characters, written = iter(pattern), ""
    for character in characters:
        if character != escape:
            written += character.replace("\\", "\\\\")
        elif escaped := next(characters, ""):
            written += like_literal(escaped)
        else:
            return None
    return written


@functools.lru_cache(maxsize=4096)
def _like_matcher(pattern: str, escape: str) -> Callable[[str], object]:
    if (written := _like_pattern(pattern, escape)) is None:
        raise InputError(f"The pattern {pattern!r} ends with its escape character.")
    parts = [""]
    for piece in re.findall(r"\\.|.", written, re.DOTALL):
        if piece == "%":
            parts.append("")
        else:
            parts[-1] += "." if piece == "_" else re.escape(piece[-1])
    # The first place of an inner part is as good as any, so none is tried twice.
    inner = "".join(f"(?>.*?{part})" for part in parts[1:-1])
    return re.compile(parts[0] + inner + f".*{parts[-1]}" * (len(parts) > 1), re.DOTALL).fullmatch


@evaluates(exp.Like, exp.ILike, exp.Escape)
def _like(scope: Evaluator, node: Node) -> Column:
    """`s [NOT] LIKE pattern [ESCAPE '!']`, `s [NOT] ILIKE pattern`: `%` is any text, and `_` one
    character. `ILIKE` ignores case."""
    escape = ""
    if isinstance(node, exp.Escape):
        escape, node = scope.constant(node.expression, _TEXT), node.this
    ignores_case, text = isinstance(node, exp.ILike), scope.typed(node.this, _TEXT)
    if ignores_case:
        text = scope.text.change_case(text, upper=False)
    if _is_fixed(scope, node.expression):
        pattern = _like_pattern(scope.constant(node.expression, _TEXT), escape)
        if pattern is None:
            raise ConfigError(f"The pattern of {to_sql(node)} ends with its escape character.")
        found = scope.text.like(text, pc.utf8_lower(pattern).as_py() if ignores_case else pattern)
    else:
        patterns = scope.typed(node.expression, _TEXT)
        if ignores_case:
            patterns, escape = scope.text.change_case(patterns, upper=False), escape.lower()
        found = host.for_each_row(
            lambda s, own: bool(_like_matcher(own, escape)(s)), _BOOL, [text, patterns], _BY_ROW
        )
    return ~found if node.args.get("negate") else found


def _options(scope: Evaluator, node: Node, allowed: str = "cis") -> str:
    options = "" if node is None else str(scope.constant(node, _TEXT))
    if set(options) - set(allowed):
        raise ConfigError(f"In {to_sql(node.parent)}, the options are {', '.join(allowed)}.")
    return options


def _flags(options: str) -> str:
    flags = "i" * (options.rfind("i") > options.rfind("c")) + "s" * ("s" in options)
    return f"(?{flags})" if flags else ""


def _re2_pattern(scope: Evaluator, node: Node, options: str) -> str:
    pattern = _flags(options) + str(scope.constant(node, _TEXT))
    if not re2.is_valid(pattern):
        raise ConfigError(
            f"In {to_sql(node.parent)}, {to_sql(node)} is no regex in RE2's syntax, which has no "
            "look-arounds and no back-references."
        )
    return pattern


@evaluates(exp.RegexpLike, exp.RegexpFullMatch)
def _matches(scope: Evaluator, node: Node) -> Column:
    """`regexp_matches(s, regex[, options])`, `s ~ regex`, `regexp_full_match(s, regex[, options])`,
    `s SIMILAR TO regex`: Whether it is found in the text, or is all of it. The option `i` ignores
    case, and with `s` a dot matches a newline."""
    subject, regex, given = arguments(node, 2, 1)
    is_whole = isinstance(node, exp.RegexpFullMatch) or node.args.get("full_match")
    shape = _flags(_options(scope, given)) + (r"\A(?:{})\z" if is_whole else "{}")
    text = scope.typed(subject, _TEXT)
    if not _is_fixed(scope, regex):
        patterns = scope.typed(regex, _TEXT)
        return host.with_arrow(partial(_search_each, shape), text, patterns, why=_BY_ROW)
    pattern = scope.constant(regex, _TEXT)
    if re2.is_valid(pattern):
        return scope.text.search_re2(text, shape.format(pattern))
    require_valid(pattern)
    return text.search(shape.replace(r"\z", r"\Z").format(pattern))


def _search_each(shape: str, text: pa.Array, patterns: pa.Array) -> pa.Array:
    """One search for each distinct pattern, over the rows that have it."""
    order = pc.sort_indices(patterns)
    runs, text = pc.run_end_encode(patterns.take(order)), text.take(order)
    spans = itertools.pairwise([0, *runs.run_ends.to_pylist()])
    found = [pa.nulls(0, _BOOL)]
    for pattern, (start, stop) in zip(host.python_values(runs.values), spans, strict=True):
        if pattern is None:
            found.append(pa.nulls(stop - start, _BOOL))
        elif re2.is_valid(pattern):
            found.append(pc.match_substring_regex(text[start:stop], shape.format(pattern)))
        else:
            raise InputError(f"{pattern!r} is no regex in RE2's syntax.")
    return pa.concat_arrays(found).take(pc.sort_indices(order))


def _group(scope: Evaluator, node: Node, pattern: str) -> int:
    number = int(scope.constant(node.args["group"], pa.int64())) if node.args.get("group") else 0
    if not 0 <= number <= re2.count_groups(pattern):
        raise ConfigError(f"The regex of {to_sql(node)} has no group {number}.")
    return number


@evaluates(exp.RegexpExtract)
def _extract(scope: Evaluator, node: Node) -> Column:
    """`regexp_extract(s, regex[, group[, options]])`: The first match, or a group of it. Empty if
    there is none."""
    refuse_arguments(node, "position", "occurrence")
    pattern = _re2_pattern(scope, node.expression, _options(scope, node.args.get("parameters")))
    group = _group(scope, node, pattern)
    return scope.text.extract_re2(scope.typed(node.this, _TEXT), pattern, group)


def _cut(pattern: str, kept: str, text: pa.Array) -> pa.Array:
    """Lists of the text between matches, and with `kept`, that group of each match between them."""
    unused = map(chr, itertools.chain([1], range(0xF0000, 0x110000)))
    mark = next(c for c in unused if not pc.any(pc.match_substring(text, c)).as_py())
    marked = pc.replace_substring_regex(text, pattern, mark + kept + mark * bool(kept))
    return pc.split_pattern(marked, mark)


@evaluates(exp.RegexpExtractAll)
def _extract_all(scope: Evaluator, node: Node) -> Column:
    """`regexp_extract_all(s, regex[, group[, options]])`: A list of every match, or of a group of
    each."""
    refuse_arguments(node, "position", "occurrence")
    pattern = _re2_pattern(scope, node.expression, _options(scope, node.args.get("parameters")))
    cut = partial(_cut, re2.capturing(pattern, [_group(scope, node, pattern)]), r"\1")
    pieces = Lists(host.with_arrow(cut, scope.typed(node.this, _TEXT), why=host.lacks(node)))
    return pieces.only(pieces.places.arithmetic("%", 2).compare("==", 1))


@evaluates(exp.RegexpSplit, "regexp_split_to_array")
def _split(scope: Evaluator, node: Node) -> Column:
    """`string_split_regex(s, regex)`, `regexp_split_to_array(s, regex)`: A list of the text between
    matches."""
    subject, regex = arguments(node, 2)
    pattern, text = _re2_pattern(scope, regex, ""), scope.typed(subject, _TEXT)
    if pattern and not set(pattern) & set(r".^$*+?{}[]|()\\"):
        return scope.text.split(text, pattern)
    return host.with_arrow(partial(_cut, pattern, ""), text, why=host.lacks(node))


@evaluates(exp.RegexpReplace)
def _replace(scope: Evaluator, node: Node) -> Column:
    r"""`regexp_replace(s, regex, new[, options])`: The first match, or with the option `g` all. In
    `new`, `\0` is the match and `\1` its first group."""
    refuse_arguments(node, "position", "occurrence")
    subject, regex, replacement, given = arguments(node, 3, 1)
    options = _options(scope, given, "cisg")
    pattern, new = _re2_pattern(scope, regex, options), scope.constant(replacement, _TEXT)
    known = [str(number) for number in range(min(re2.count_groups(pattern), 9) + 1)]
    used = sorted(set(_BACK_REFERENCE.findall(new)) - {"\\"})
    if set(used) - set(known) or len(used) >= _MOST_REFERENCES:
        raise ConfigError(
            f"In {to_sql(node)}, a backslash should stand before another, or before the number of "
            f"a group that the regex has, for at most {_MOST_REFERENCES - 1} groups."
        )
    parts = [
        int(part) if place % 2 and part != "\\" else part
        for place, part in enumerate(_BACK_REFERENCE.split(new))
    ]
    return scope.text.replace_re2(scope.typed(subject, _TEXT), pattern, parts, "g" in options)
