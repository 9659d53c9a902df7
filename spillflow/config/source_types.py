"""Column types as a config spells them."""

import re

import pyarrow as pa

from spillflow.core.errors import suggest

_PLAIN = {
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(["string", "str", "text"], "string"),
    **dict.fromkeys(["float64", "float", "double"], "float64"),
    **dict.fromkeys(["bool", "boolean"], "bool"),
    **dict.fromkeys(["date", "date32"], "date32"),
    **dict.fromkeys(["timestamp", "datetime"], "timestamp[us]"),
    "int": "int64",
    "float32": "float32",
    "binary": "binary",
    "time": "time64[us]",
}
_TIMESTAMP = re.compile(r"timestamp\[(ms|us|ns)(?:, *(?:tz=)?(UTC))?\]")
_DECIMAL = re.compile(r"decimal(?:128)?\((\d+), *(\d+)\)")
_LIST = re.compile(r"list<(.+)>")
_EXAMPLES = ["decimal(12,2)", "timestamp[ms]", "timestamp[us, UTC]", "list<int64>"]


def parse_type(text: str) -> pa.DataType:
    """The Arrow type that `text` names. Raises `ValueError` if it names none."""
    if text in _PLAIN:
        return pa.type_for_alias(_PLAIN[text])
    if found := _TIMESTAMP.fullmatch(text):
        return pa.timestamp(*found.groups())
    if found := _DECIMAL.fullmatch(text):
        precision, scale = map(int, found.groups())
        if not (1 <= precision <= 38 and scale <= precision):
            raise ValueError(f"`{text}` should have 1 to 38 digits, and no more than that as scale")
        return pa.decimal128(precision, scale)
    if found := _LIST.fullmatch(text):
        return pa.list_(parse_type(found[1]))
    raise ValueError(f"`{text}` is not a type. {suggest(text, [*_EXAMPLES, *_PLAIN])}")
