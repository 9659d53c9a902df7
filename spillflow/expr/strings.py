"""Functions of text and of lists."""

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from spillflow.backend import Column, re2
from spillflow.backend.patterns import require_valid
from spillflow.backend.rows import POSITION, run_offsets
from spillflow.backend.text import Side
from spillflow.core.errors import ConfigError
from spillflow.expr.casts import convert
from spillflow.expr.evaluator import (
    Evaluator,
    Node,
    evaluates,
    refuse_arguments,
    to_sql,
    wrong_type,
)
from spillflow.expr.formatting import lengths, like_literal, pad, substring

_TEXT, _INT = pa.string(), pa.int64()
_AFFIXES = {exp.StartsWith: "{}%", exp.EndsWith: "%{}", exp.Contains: "%{}%"}
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""Unicode's space separators, of which tab and newline are none."""
_SIDES: dict[str, Side] = {"LEADING": "left", "TRAILING": "right"}


def _filled(scope: Evaluator, node: Node) -> str:
    text: str = scope.constant(node, _TEXT)
    if not text:
        raise ConfigError(f"In {to_sql(node.parent)}, {to_sql(node)} should not be empty.")
    return text


def _position(scope: Evaluator, node: Node) -> Column:
    """A position or a count of characters, held where sums of a few cannot overflow."""
    return scope.typed(node, _INT).clip(-(2**61), 2**61)


@evaluates(exp.Upper, exp.Lower)
def _case(scope: Evaluator, node: Node) -> Column:
    return scope.text.change_case(scope.typed(node.this, _TEXT), isinstance(node, exp.Upper))


@evaluates(exp.Length, exp.ArraySize)
def _length(scope: Evaluator, node: Node) -> Column:
    refuse_arguments(node, "binary", "expression")
    value = scope.value(node.this)
    if pa.types.is_list(value.type):
        return value.lengths().cast(_INT)
    if value.type not in (_TEXT, pa.null()):
        raise wrong_type(node.this, value, "text or a list")
    return lengths(value.cast(_TEXT))


@evaluates(exp.Trim)
def _trim(scope: Evaluator, node: Node) -> Column:
    characters = _filled(scope, node.expression) if node.expression else _SPACES
    side = _SIDES.get(node.args.get("position"), "both")
    return scope.text.strip(scope.typed(node.this, _TEXT), characters, side)


@evaluates(exp.Substring)
def _substring(scope: Evaluator, node: Node) -> Column:
    text = scope.typed(node.this, _TEXT)
    first = _position(scope, node.args.get("start") or exp.Literal.number(1))
    size = lengths(text)
    start = first.arithmetic("+", size).where(first.compare("<", 0), first.arithmetic("-", 1))
    if not node.args.get("length"):
        return substring(text, start, size)
    count = _position(scope, node.args["length"])
    other, forward = start.arithmetic("+", count), count.compare(">=", 0)
    return substring(text, start.where(forward, other), other.where(forward, start))


@evaluates(exp.Left, exp.Right)
def _end(scope: Evaluator, node: Node) -> Column:
    text, count = scope.typed(node.this, _TEXT), _position(scope, node.expression)
    size = lengths(text)
    kept = count.where(count.compare(">=", 0), size.arithmetic("+", count))
    if isinstance(node, exp.Left):
        return substring(text, 0, kept)
    return substring(text, size.arithmetic("-", kept), size)


@evaluates(exp.Pad)
def _pad(scope: Evaluator, node: Node) -> Column:
    fill = _filled(scope, node.args["fill_pattern"]) if node.args.get("fill_pattern") else " "
    width = max(0, scope.constant(node.expression, _INT))
    return pad(scope.typed(node.this, _TEXT), width, fill, node.args["is_left"])


@evaluates(exp.DPipe)
def _pipes(scope: Evaluator, node: Node) -> Column:
    return scope.text.concat(scope.operands([node.this, node.expression], lambda _: [_TEXT] * 2))


@evaluates(exp.Concat, exp.ConcatWs)
def _concat(scope: Evaluator, node: Node) -> Column:
    nodes = list(node.expressions)
    separator = scope.constant(nodes.pop(0), _TEXT) if isinstance(node, exp.ConcatWs) else ""
    pieces = [convert(scope.value(each), _TEXT) for each in nodes]
    if separator:
        pieces = [scope.text.concat([scope.full(separator, _TEXT), piece]) for piece in pieces]
    blank = scope.full("", _TEXT)
    joined = scope.text.concat([blank, blank, *(piece.fill_null("") for piece in pieces)])
    return substring(joined, len(separator), lengths(joined)) if separator else joined


@evaluates(exp.Replace)
def _replace(scope: Evaluator, node: Node) -> Column:
    new = scope.constant(node.args.get("replacement") or exp.Literal.string(""), _TEXT)
    return scope.text.replace(scope.typed(node.this, _TEXT), _filled(scope, node.expression), new)


@evaluates(exp.StrPosition)
def _find(scope: Evaluator, node: Node) -> Column:
    refuse_arguments(node, "position", "occurrence")
    found = scope.text.find(scope.typed(node.this, _TEXT), _filled(scope, node.args["substr"]))
    return found.cast(_INT).arithmetic("+", 1)


@evaluates(*_AFFIXES)
def _affix(scope: Evaluator, node: Node) -> Column:
    pattern = _AFFIXES[type(node)].format(like_literal(scope.constant(node.expression, _TEXT)))
    return scope.text.like(scope.typed(node.this, _TEXT), pattern)


@evaluates(exp.Like, exp.ILike, exp.Escape)
def _like(scope: Evaluator, node: Node) -> Column:
    escape = None
    if isinstance(node, exp.Escape):
        escape, node = scope.constant(node.expression, _TEXT), node.this
    characters, pattern = iter(scope.constant(node.expression, _TEXT)), ""
    for character in characters:
        if character != escape:
            pattern += character.replace("\\", "\\\\")
        elif escaped := next(characters, ""):
            pattern += like_literal(escaped)
        else:
            raise ConfigError(f"The pattern of {to_sql(node)} ends with its escape character.")
    text = scope.typed(node.this, _TEXT)
    if isinstance(node, exp.ILike):
        text = scope.text.change_case(text, upper=False)
        pattern = pc.utf8_lower(pattern).as_py()
    found = scope.text.like(text, pattern)
    return ~found if node.args.get("negate") else found


@evaluates(exp.RegexpLike)
def _regex(scope: Evaluator, node: Node) -> Column:
    refuse_arguments(node, "flag", "full_match")
    pattern = scope.constant(node.expression, _TEXT)
    text = scope.typed(node.this, _TEXT)
    if re2.is_valid(pattern):
        return scope.text.search_re2(text, pattern)
    require_valid(pattern)
    return text.search(pattern)


@evaluates(exp.Split)
def _split(scope: Evaluator, node: Node) -> Column:
    return scope.text.split(scope.typed(node.this, _TEXT), _filled(scope, node.expression))


def _element(lists: Column, number: Column) -> Column:
    """Counts from 1, or from the end if negative; null if there is no such element."""
    sizes = lists.lengths().fill_null(0).cast(_INT)
    place = number.arithmetic("+", sizes).where(number.compare("<", 0), number.arithmetic("-", 1))
    inside = place.compare(">=", 0) & place.compare("<", sizes)
    found = run_offsets(sizes).arithmetic("+", place).where(inside)
    return lists.elements().take(found.cast_unchecked(POSITION))


@evaluates(exp.SplitPart)
def _split_part(scope: Evaluator, node: Node) -> Column:
    text, number = scope.typed(node.this, _TEXT), scope.typed(node.args["part_index"], _INT)
    pieces = scope.text.split(text, _filled(scope, node.args["delimiter"]))
    return _element(pieces, number).fill_null("").with_nulls_of(text).with_nulls_of(number)


@evaluates(exp.Bracket)
def _index(scope: Evaluator, node: Node) -> Column:
    lists = scope.value(node.this)
    if pa.types.is_null(lists.type):
        return lists
    if not pa.types.is_list(lists.type):
        raise wrong_type(node.this, lists, "a list")
    return _element(lists, scope.typed(node.expressions[0], _INT))
