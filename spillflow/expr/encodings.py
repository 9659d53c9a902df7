"""Hashes, encodings of bytes, and formats of values as text."""

import base64
import binascii
import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from spillflow.backend import Column
from spillflow.backend.text import Digest
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.types import is_number
from spillflow.expr import host
from spillflow.expr.casts import convert
from spillflow.expr.evaluator import Evaluator, Node, arguments, evaluates, function_name, to_sql
from spillflow.expr.strings import text_or_bytes

_TEXT, _BLOB = pa.string(), pa.binary()
_DIGESTS: dict[type, Digest] = {exp.MD5: "md5", exp.SHA: "sha1", exp.SHA2: "sha256"}
_PRINTF = re.compile(r"%%|%(?P<spec>[-+0 ]*\d{0,3}(?:\.\d{1,2})?[sdfe])|%")
_FORMAT = re.compile(
    r"\{\{|\}\}|\{(?::(?P<spec>(?:.?[<>^])?\+?\d{0,3},?(?:\.\d{1,2})?[sdfe]))?\}|[{}]"
)


@evaluates(*_DIGESTS)
def _digest(scope: Evaluator, node: Node) -> Column:
    """`md5(s)`, `sha1(s)`, `sha256(s)`: Of text or a blob, in lower-case hexadecimal digits."""
    if isinstance(node, exp.SHA2) and node.text("length") not in ("", "256"):
        raise ConfigError(f"{to_sql(node)} should have the length 256.")
    return scope.text.digest(text_or_bytes(scope, node.this), _DIGESTS[type(node)])


def _bytes(scope: Evaluator, node: Node) -> Column:
    return convert(text_or_bytes(scope, node), _BLOB)


@evaluates(exp.Hex, exp.LowerHex)
def _hex(scope: Evaluator, node: Node) -> Column:
    """`hex(a)`: Of an integer, text or a blob, in upper case."""
    why = host.lacks(node)
    if pa.types.is_integer(scope.types([node.this])[0]):
        text = host.for_each_value(lambda n: f"{n % 2**64:x}", _TEXT, scope.value(node.this), why)
    else:
        text = host.for_each_value(bytes.hex, _TEXT, _bytes(scope, node.this), why)
    return text if isinstance(node, exp.LowerHex) else scope.text.change_case(text, upper=True)


@evaluates(exp.ToBase64)
def _to_base64(scope: Evaluator, node: Node) -> Column:
    """`to_base64(blob)`"""
    blobs = _bytes(scope, node.this)
    return host.for_each_value(base64.b64encode, _TEXT, blobs, host.lacks(node))


def _decoded(node: Node, decode: Callable[[Any], Any], kind: pa.DataType, values: Column) -> Column:
    def checked(value: Any) -> Any:
        try:
            return decode(value)
        except ValueError:
            raise InputError(f"{to_sql(node)} cannot decode {value[:60]!r}.") from None

    return host.for_each_value(checked, kind, values, host.lacks(node))


@evaluates(exp.Unhex, exp.FromBase64)
def _to_bytes(scope: Evaluator, node: Node) -> Column:
    """`unhex(s)`, `from_base64(s)`: A blob."""

    def decode(text: str) -> bytes:
        if isinstance(node, exp.Unhex):
            return binascii.unhexlify("0" * (len(text) % 2) + text)
        return base64.b64decode(text, validate=True)

    return _decoded(node, decode, _BLOB, scope.typed(node.this, _TEXT))


@evaluates(exp.Encode, exp.Decode)
def _utf8(scope: Evaluator, node: Node) -> Column:
    """`encode(s)`, `decode(blob)`: Between text and its UTF-8 bytes."""
    blobs = _bytes(scope, node.this)
    return blobs if isinstance(node, exp.Encode) else _decoded(node, bytes.decode, _TEXT, blobs)


@evaluates("url_encode", "url_decode")
def _url(scope: Evaluator, node: Node) -> Column:
    """`url_encode(s)`, `url_decode(s)`: Percent-encoding, in which `+` is no space."""
    decodes, text = function_name(node) == "url_decode", scope.typed(arguments(node, 1)[0], _TEXT)
    change = partial(unquote, errors="strict") if decodes else partial(quote, safe="")
    return _decoded(node, change, _TEXT, text)


@evaluates("strip_accents")
def _strip_accents(scope: Evaluator, node: Node) -> Column:
    """`strip_accents(s)`"""

    def stripped(values: pa.Array) -> pa.Array:
        bare = pc.replace_substring_regex(pc.utf8_normalize(values, "NFD"), r"\pM", "")
        return pc.utf8_normalize(bare, "NFC")

    text = scope.typed(arguments(node, 1)[0], _TEXT)
    return host.with_arrow(stripped, text, why=host.lacks(node))


@evaluates(exp.Format)
def _format(scope: Evaluator, node: Node) -> Column:
    """`printf('%05d %.2f %s', ...)`, `format('{} {:.2f}', ...)`: With flags, a width, places, and
    `s`, `d`, `f` or `e`. Null if any value is."""
    first, *values = filter(None, arguments(node, 1, 999))
    layout, has_braces = scope.constant(first, _TEXT), bool(node.args.get("is_fmt"))
    found = list((_FORMAT if has_braces else _PRINTF).finditer(layout))
    fields = [each["spec"] or "s" for each in found if each[0] not in ("%%", "{{", "}}")]
    if any(len(each[0]) == 1 for each in found) or len(fields) != len(values):
        raise ConfigError(f"{to_sql(node)} needs a field that ends in s, d, f or e for each value.")
    columns = [scope.full(layout, _TEXT)]
    for field, value in zip(fields, values, strict=True):
        if field.endswith("s"):
            columns.append(scope.converted(value, _TEXT))
        else:
            columns.append(scope.typed(value, pa.int64() if field.endswith("d") else pa.float64()))
    write = str.format if has_braces else lambda text, *row: text % row
    try:
        write(layout, *(0 if is_number(column.type) else "" for column in columns[1:]))
    except ValueError as error:
        raise ConfigError(f"{to_sql(node)} has a field that is not valid: {error}.") from None
    return host.for_each_row(write, _TEXT, columns, host.lacks(node))
