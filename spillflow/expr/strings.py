"""Functions of text."""

import operator
import sys

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from spillflow.backend import Column
from spillflow.backend.parsing import parsing_kernels
from spillflow.backend.rows import POSITION
from spillflow.backend.text import Side
from spillflow.core.errors import ConfigError, InputError
from spillflow.expr import host
from spillflow.expr.casts import convert
from spillflow.expr.comparisons import list_contains
from spillflow.expr.elements import Lists, joined
from spillflow.expr.evaluator import (
    Evaluator,
    Node,
    arguments,
    evaluates,
    fold_constant,
    function_name,
    refuse_arguments,
    to_sql,
    wrong_type,
)
from spillflow.expr.macros import defined_as
from spillflow.expr.substrings import TO_THE_END, lengths, like_literal, pad, substring

_TEXT, _INT = pa.string(), pa.int64()
_AFFIXES = {"startswith": "{}%", "prefix": "{}%", "endswith": "%{}", "suffix": "%{}"}
_AFFIXES["contains"] = "%{}%"
_BY_ROW = "searches only for text that is a constant and not empty"
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""Unicode's space separators, of which tab and newline are none."""
_SIDES: dict[str, Side] = {"LEADING": "left", "TRAILING": "right"}


def _filled(scope: Evaluator, node: Node) -> str:
    text: str = scope.constant(node, _TEXT)
    if not text:
        raise ConfigError(f"In {to_sql(node.parent)}, {to_sql(node)} should not be empty.")
    return text


def fixed_text(scope: Evaluator, node: Node) -> str | None:
    """An argument's text, if that is a constant and not empty, as most kernels need."""
    if not scope.is_constant(node) or fold_constant(node).null_count:
        return None
    return str(scope.constant(node, _TEXT)) or None


def _counted(node: Node) -> int:
    """The value of an integer literal, and -1 for any other SQL."""
    return int(node.to_py()) if node.is_int else -1


def _position(scope: Evaluator, node: Node) -> Column:
    """A position or a count of characters, held where sums of a few cannot overflow."""
    return scope.typed(node, _INT).clip(-(2**61), 2**61)


@evaluates(exp.Upper, exp.Lower)
def _case(scope: Evaluator, node: Node) -> Column:
    """`upper(s)`, `lower(s)`: One code point for another."""
    return scope.text.change_case(scope.typed(node.this, _TEXT), isinstance(node, exp.Upper))


@evaluates(exp.Length, exp.ArraySize)
def _length(scope: Evaluator, node: Node) -> Column:
    """`length(s)`, `len(list)`, `array_length(list)`: In code points, or in elements."""
    refuse_arguments(node, "binary")
    if node.expression != exp.Literal.number(1):  # a list's first dimension is its length
        refuse_arguments(node, "expression")
    value = scope.value(node.this)
    if pa.types.is_list(value.type):
        return value.lengths().cast(_INT)
    if value.type not in (_TEXT, pa.null()):
        raise wrong_type(node.this, value, "text or a list")
    return lengths(value.cast(_TEXT))


@evaluates(exp.Trim)
def _trim(scope: Evaluator, node: Node) -> Column:
    """`trim(s[, characters])`, `ltrim(s[, characters])`, `rtrim(s[, characters])`"""
    characters = _filled(scope, node.expression) if node.expression else _SPACES
    side = _SIDES.get(node.args.get("position"), "both")
    return scope.text.strip(scope.typed(node.this, _TEXT), characters, side)


@evaluates(exp.Substring)
def _substring(scope: Evaluator, node: Node) -> Column:
    """`substring(s, start[, length])`: From 1, or from the end if negative."""
    text = scope.typed(node.this, _TEXT)
    origin, extent = node.args.get("start") or exp.Literal.number(1), node.args.get("length")
    skipped, most = _counted(origin) - 1, _counted(extent) if extent else TO_THE_END
    if skipped >= 0 and most >= 0:
        return substring(text, skipped, skipped + most)
    first = _position(scope, origin)
    size = lengths(text)
    start = first.arithmetic("+", size).where(first.compare("<", 0), first.arithmetic("-", 1))
    if not extent:
        return substring(text, start, size)
    count = _position(scope, extent)
    other, forward = start.arithmetic("+", count), count.compare(">=", 0)
    return substring(text, start.where(forward, other), other.where(forward, start))


@evaluates(exp.Left, exp.Right)
def _end(scope: Evaluator, node: Node) -> Column:
    """`left(s, n)`, `right(s, n)`: All but that many characters, if `n` is negative."""
    text, count = scope.typed(node.this, _TEXT), _position(scope, node.expression)
    if isinstance(node, exp.Left) and _counted(node.expression) >= 0:
        return substring(text, 0, _counted(node.expression))
    size = lengths(text)
    kept = count.where(count.compare(">=", 0), size.arithmetic("+", count))
    if isinstance(node, exp.Left):
        return substring(text, 0, kept)
    return substring(text, size.arithmetic("-", kept), size)


@evaluates(exp.Pad)
def _pad(scope: Evaluator, node: Node) -> Column:
    """`lpad(s, width, fill)`, `rpad(s, width, fill)`: Longer text is cut."""
    fill = _filled(scope, node.args["fill_pattern"]) if node.args.get("fill_pattern") else " "
    width = max(0, scope.constant(node.expression, _INT))
    return pad(scope.typed(node.this, _TEXT), width, fill, node.args["is_left"])


@evaluates(exp.DPipe)
def _pipes(scope: Evaluator, node: Node) -> Column:
    """`a || b`: Joins text, or lists. Null if either is."""
    nodes = [node.this, node.expression]
    if any(pa.types.is_list(kind) for kind in scope.types(nodes)):
        left, right = scope.unified(nodes)
        return joined([left, right]).with_nulls_of(left).with_nulls_of(right)
    return scope.text.concat(scope.operands(nodes, lambda _: [_TEXT] * 2))


@evaluates(exp.Concat, exp.ConcatWs)
def _concat(scope: Evaluator, node: Node) -> Column:
    """`concat(a, b, ...)`, `concat_ws(separator, a, b, ...)`: Nulls are skipped."""
    nodes = list(node.expressions)
    separator = scope.constant(nodes.pop(0), _TEXT) if isinstance(node, exp.ConcatWs) else ""
    pieces = [convert(scope.value(each), _TEXT) for each in nodes]
    if separator:
        pieces = [scope.text.concat([scope.full(separator, _TEXT), piece]) for piece in pieces]
    blank = scope.full("", _TEXT)
    whole = scope.text.concat([blank, blank, *(piece.fill_null("") for piece in pieces)])
    return substring(whole, len(separator), TO_THE_END) if separator else whole


@evaluates(exp.Replace)
def _replace(scope: Evaluator, node: Node) -> Column:
    """`replace(s, old, new)`: Every occurrence."""
    nodes = [node.this, node.expression, node.args.get("replacement") or exp.Literal.string("")]
    if (old := fixed_text(scope, nodes[1])) and scope.is_constant(nodes[2]):
        new = fixed_text(scope, nodes[2]) or ""
        replaced = scope.text.replace(scope.typed(node.this, _TEXT), old, new)
        return replaced if new else replaced.with_nulls_of(scope.typed(nodes[2], _TEXT))
    return host.for_each_row(_replaced, _TEXT, scope.values(nodes, _TEXT), why=_BY_ROW)


def _replaced(text: str, old: str, new: str) -> str:
    return text.replace(old, new) if old else text


def _index_of(scope: Evaluator, text: Node, needle: Node) -> Column:
    """From 0, and -1 if it is absent."""
    if fixed := fixed_text(scope, needle):
        return scope.text.find(scope.typed(text, _TEXT), fixed).cast(_INT)
    return host.for_each_row(str.find, _INT, scope.values([text, needle], _TEXT), why=_BY_ROW)


@evaluates(exp.StrPosition)
def _find(scope: Evaluator, node: Node) -> Column:
    """`instr(s, part)`, `strpos(s, part)`, `position(part IN s)`: From 1, and 0 if it is absent."""
    refuse_arguments(node, "position", "occurrence")
    return _index_of(scope, node.this, node.args["substr"]).arithmetic("+", 1)


@evaluates(exp.StartsWith, exp.EndsWith, exp.Contains, "prefix", "suffix")
def _affix(scope: Evaluator, node: Node) -> Column:
    """`starts_with(s, part)`, `ends_with(s, part)`, `contains(s, part)`, `prefix(s, part)`,
    `suffix(s, part)`: `contains` also takes a list and a value."""
    nodes, shape = arguments(node, 2), _AFFIXES[function_name(node)]
    if isinstance(node, exp.Contains) and pa.types.is_list(scope.types(nodes[:1])[0]):
        return list_contains(scope, *nodes)
    if fixed := fixed_text(scope, nodes[1]):
        return scope.text.like(scope.typed(nodes[0], _TEXT), shape.format(like_literal(fixed)))
    if isinstance(node, exp.Contains):
        return _index_of(scope, *nodes).compare(">=", 0)
    text, part = scope.values(nodes, _TEXT)
    size, wanted = lengths(text), lengths(part)
    span = (size.arithmetic("-", wanted), size) if shape.startswith("%") else (0, wanted)
    return substring(text, span[0], span[1]).compare("==", part)


@evaluates(exp.Split)
def _split(scope: Evaluator, node: Node) -> Column:
    """`string_split(s, separator)`: A list. An empty separator gives the characters."""
    return _pieces(scope, node.this, node.expression)


def _pieces(scope: Evaluator, text: Node, separator: Node) -> Column:
    if fixed := fixed_text(scope, separator):
        return scope.text.split(scope.typed(text, _TEXT), fixed)
    columns = scope.values([text, separator], _TEXT)
    pieces = host.for_each_row(_split_one, pa.list_(_TEXT), columns, why=_BY_ROW)
    whole = scope.backend.lists(scope.full(1, POSITION), columns[0]).with_nulls_of(columns[0])
    return pieces.fill_null(whole)


def _split_one(text: str, separator: str) -> list[str]:
    return text.split(separator) if separator else list(text)


@evaluates(exp.SplitPart)
def _split_part(scope: Evaluator, node: Node) -> Column:
    """`split_part(s, separator, n)`: From 1, or from the end if negative. Empty past the last."""
    text, separator, index = arguments(node, 3)
    pieces, number = _pieces(scope, text, separator), scope.typed(index, _INT)
    found = Lists(pieces).element(number).fill_null("").with_nulls_of(pieces).with_nulls_of(number)
    return found if fixed_text(scope, separator) else found.with_nulls_of(scope.value(separator))


@evaluates(exp.Translate)
def _translate(scope: Evaluator, node: Node) -> Column:
    """`translate(s, from, to)`: Each character of `from` becomes that of `to`, or is dropped."""
    text, *ends = arguments(node, 3)
    old, new = (scope.constant(each, _TEXT) for each in ends)
    table = {ord(character): new[i : i + 1] for i, character in reversed(list(enumerate(old)))}
    change = operator.methodcaller("translate", table)
    return host.for_each_value(change, _TEXT, scope.typed(text, _TEXT), why=host.lacks(node))


@evaluates(exp.Reverse)
def _reverse(scope: Evaluator, node: Node) -> Column:
    """`reverse(s)`: By code point."""
    return host.with_arrow(pc.utf8_reverse, scope.typed(node.this, _TEXT), why=host.lacks(node))


@evaluates(exp.Repeat)
def _repeat(scope: Evaluator, node: Node) -> Column:
    """`repeat(s, n)`"""
    text, times = scope.typed(node.this, _TEXT), scope.typed(node.args["times"], _INT)
    times = times.clip(0, None).where(lengths(text).compare("!=", 0), 0).with_nulls_of(times)
    sizes = _byte_lengths(text).cast_unchecked(pa.float64())
    if sizes.arithmetic("*", times.cast_unchecked(sizes.type)).sum() >= 2**31:
        raise InputError(f"{to_sql(node)} gives over 2 GiB of text in one partition.")
    return host.with_arrow(pc.binary_repeat, text, times, why=host.lacks(node))


@evaluates("initcap")
def _initials(scope: Evaluator, node: Node) -> Column:
    """`initcap(s)`: Each run of letters starts with a capital."""
    text = scope.typed(arguments(node, 1)[0], _TEXT)
    return host.with_arrow(pc.utf8_title, text, why=host.lacks(node))


@evaluates(exp.Ascii, exp.Unicode, "ord")
def _code_point(scope: Evaluator, node: Node) -> Column:
    """`ascii(s)`, `unicode(s)`, `ord(s)`: The first code point. Without one, 0, -1 and -1."""
    first = substring(scope.typed(arguments(node, 1)[0], _TEXT), 0, 1)
    none = 0 if isinstance(node, exp.Ascii) else -1
    return host.for_each_value(
        lambda each: ord(each) if each else none, pa.int32(), first, why=host.lacks(node)
    )


@evaluates(exp.Chr)
def _character(scope: Evaluator, node: Node) -> Column:
    """`chr(code_point)`"""

    def character(point: int) -> str:
        if not 0 <= point <= sys.maxunicode or 0xD800 <= point <= 0xDFFF:
            raise InputError(f"{to_sql(node)} is given {point}, which is no code point.")
        return chr(point)

    points = scope.typed(arguments(node, 1)[0], _INT)
    return host.for_each_value(character, _TEXT, points, why=host.lacks(node))


def _byte_lengths(values: Column) -> Column:
    return parsing_kernels(values.backend).byte_lengths(values).cast(_INT)


@evaluates("strlen", "octet_length")
def _size(scope: Evaluator, node: Node) -> Column:
    """`strlen(s)`, `octet_length(blob)`: In bytes."""
    return _byte_lengths(text_or_bytes(scope, arguments(node, 1)[0]))


def text_or_bytes(scope: Evaluator, node: Node) -> Column:
    """An argument that may be text or a blob."""
    is_blob = pa.types.is_binary(scope.types([node])[0])
    return scope.value(node) if is_blob else scope.typed(node, _TEXT)


defined_as(
    "substring_index(s, separator, n)",
    "array_to_string(string_split(s, separator)[if(n < 0, n, 1):if(n < 0, -1, n)], separator)",
    exp.SubstringIndex,
)
defined_as("bit_length(s)", "8 * strlen(s)", exp.BitLength)
