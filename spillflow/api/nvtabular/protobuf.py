"""As much of protobuf as `schema.pbtxt` takes: its text form, and the binary form of `Struct`."""

import codecs
import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any

_TOKEN = re.compile(r"""#.*|"(?:[^"\\]|\\.)*"|[{}]|[^\s{}:"]+""")
_NULL, _NUMBER, _TEXT, _BOOL, _STRUCT, _LIST = range(1, 7)  # the fields of `Value`
_VARINT, _FIXED64, _SIZED = range(3)  # wire types


class Bare(str):
    """Text that is written without quotes, such as an enum's member."""


def to_text(message: Mapping[str, Any], indent: str = "") -> str:
    """A list stands for a repeated field."""
    lines = []
    for name, values in message.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, Mapping):
                lines.append(f"{indent}{name} {{\n{to_text(value, indent + '  ')}{indent}}}\n")
            else:
                lines.append(f"{indent}{name}: {_literal(value)}\n")
    return "".join(lines)


def _literal(value: Any) -> str:
    if isinstance(value, Bare) or not isinstance(value, str | bytes):
        return str(value).lower() if isinstance(value, bool) else str(value)
    raw = value.encode() if isinstance(value, str) else value
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in "\"'\\" else f"\\{b:03o}" for b in raw)
    return f'"{"".join(plain)}"'


def from_text(text: str) -> dict[str, list[Any]]:
    """Each field's values: messages, bytes for what is quoted, and text for the rest."""
    return _message(token for token in _TOKEN.findall(text) if not token.startswith("#"))


def _message(tokens: Iterator[str]) -> dict[str, list[Any]]:
    fields: dict[str, list[Any]] = {}
    while (name := next(tokens, "}")) != "}":
        value: Any = next(tokens, None)
        if value is None:
            raise ValueError(f"`{name}` has no value")
        if value == "{":
            value = _message(tokens)
        elif value.startswith('"'):
            value = codecs.decode(value[1:-1].encode(), "unicode_escape").encode("latin-1")
        fields.setdefault(name, []).append(value)
    return fields


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _sized(field: int, content: bytes) -> bytes:
    return bytes([field << 3 | _SIZED]) + _varint(len(content)) + content


def pack_struct(fields: Mapping[str, Any]) -> bytes:
    """A JSON object as a `google.protobuf.Struct`."""
    entries = (_sized(1, key.encode()) + _sized(2, _pack(value)) for key, value in fields.items())
    return b"".join(_sized(1, entry) for entry in entries)


def _pack(value: Any) -> bytes:
    if value is None or isinstance(value, bool):
        return bytes([(_NULL if value is None else _BOOL) << 3 | _VARINT, bool(value)])
    if isinstance(value, int | float):
        return bytes([_NUMBER << 3 | _FIXED64]) + struct.pack("<d", value)
    if isinstance(value, str):
        return _sized(_TEXT, value.encode())
    if isinstance(value, Mapping):
        return _sized(_STRUCT, pack_struct(value))
    return _sized(_LIST, b"".join(_sized(1, _pack(each)) for each in value))


def _fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Those of a message whose fields' numbers are below 16."""
    place = 0
    while place < len(data):
        (field, wire), place = divmod(data[place], 8), place + 1
        if wire == _FIXED64:
            yield field, struct.unpack_from("<d", data, place)[0]
            place += 8
            continue
        end = next(i for i in range(place, len(data) + 1) if data[i] < 128) + 1
        number = sum((byte & 127) << 7 * i for i, byte in enumerate(data[place:end]))
        yield field, number if wire == _VARINT else data[end : end + number]
        place = end if wire == _VARINT else end + number


def unpack_struct(data: bytes) -> dict[str, Any]:
    """The inverse of `pack_struct`."""
    entries = (dict(_fields(entry)) for _, entry in _fields(data))
    return {entry.get(1, b"").decode(): _unpack(entry.get(2, b"")) for entry in entries}


def _unpack(data: bytes) -> Any:
    value: Any
    field, value = next(_fields(data), (_NULL, 0))
    if field == _LIST:
        return [_unpack(each) for _, each in _fields(value)]
    readers: dict[int, Any] = {_NUMBER: float, _TEXT: bytes.decode, _BOOL: bool}
    return None if field == _NULL else readers.get(field, unpack_struct)(value)
