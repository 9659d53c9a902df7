"""What kinds of JSON value a key holds, and the one type that holds them all."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.row_parser import Node, Seen
from spillflow.core.errors import InputError

_EXACT_IN_FLOAT = 2**53
_FITS = {
    pa.null(): set(),
    pa.bool_(): {"boolean"},
    pa.int64(): {"small", "negative", "large", "large negative"},
    pa.uint64(): {"small", "large", "unsigned"},
    pa.float64(): {"small", "negative", "float"},
    pa.string(): {"text"},
}
_SEEN = {
    Seen.FRACTION: "float",
    Seen.SMALL: "small",
    Seen.NEGATIVE: "negative",
    Seen.LARGE: "large",
    Seen.LARGE_NEGATIVE: "large negative",
    Seen.UNSIGNED: "unsigned",
    Seen.HUGE_INTEGER: "huge",
    Seen.STRING: "text",
    Seen.TRUTH: "boolean",
}
_NESTED = {"object": "an object", "list": "a list"}


class Fraction(str):
    """A JSON number that is not an integer, as it was written."""


def _integer_kind(value: int) -> str:
    if value < 0:
        return (
            "negative"
            if -value <= _EXACT_IN_FLOAT
            else "large negative"
            if -value <= 2**63
            else "huge"
        )
    if value <= _EXACT_IN_FLOAT:
        return "small"
    return "large" if value < 2**63 else "unsigned" if value < 2**64 else "huge"


@dataclass
class JsonShape:
    """The kinds of value seen at one place, each with a file that has it, and what lies inside."""

    kinds: dict[str, str] = field(default_factory=dict)
    fields: dict[str, JsonShape] = field(default_factory=dict)
    element: JsonShape | None = None

    def _field(self, name: str) -> JsonShape:
        if name not in self.fields:
            self.fields[name] = JsonShape()
        return self.fields[name]

    def _elements(self) -> JsonShape:
        self.element = self.element or JsonShape()
        return self.element

    def add(self, value: Any) -> None:
        """Takes in a value from Python's parser."""
        if isinstance(value, dict):
            kind = "object"
            for name, inner in value.items():
                self._field(name).add(inner)
        elif isinstance(value, list):
            kind, elements = "list", self._elements()
            for inner in value:
                elements.add(inner)
        elif isinstance(value, Fraction):
            overflows = value[-1].isdigit() and abs(float(value)) == float("inf")
            kind = "huge" if overflows else "float"
        elif value is None:
            return
        else:
            kind = {bool: "boolean", str: "text"}.get(type(value)) or _integer_kind(value)
        self.kinds[kind] = ""

    def add_array(self, values: pa.Array) -> bool:
        """Takes in values from pyarrow's parser. False if one may have lost digits there."""
        kind = values.type
        if values.null_count == len(values):
            return True
        if pa.types.is_struct(kind):
            self.kinds["object"] = ""
            pairs = zip(kind.names, values.flatten(), strict=True)
            return all(self._field(name).add_array(inner) for name, inner in pairs)
        if pa.types.is_list(kind):
            self.kinds["list"] = ""
            return self._elements().add_array(values.flatten())
        if pa.types.is_integer(kind):
            ends = pc.min_max(values).as_py().values()
            self.kinds |= dict.fromkeys(map(_integer_kind, ends), "")
        elif pa.types.is_floating(kind):
            self.kinds["float"] = ""
            return not pc.any(pc.greater_equal(pc.abs(values), float(_EXACT_IN_FLOAT))).as_py()
        else:
            self.kinds["boolean" if pa.types.is_boolean(kind) else "text"] = ""
        return True

    def add_node(self, node: Node) -> None:
        """Takes in values from a GPU's parser."""
        if node.nulls == node.rows:
            return
        if pa.types.is_struct(node.type):
            self.kinds["object"] = ""
            for inner in node.inner:
                self._field(inner.name).add_node(inner)
        elif pa.types.is_list(node.type):
            self.kinds["list"] = ""
            self._elements().add_node(node.inner[0])
        else:
            self.kinds |= {kind: "" for flag, kind in _SEEN.items() if flag in node.seen}

    def merge(self, other: JsonShape, path: str) -> None:
        """Takes in what was seen in the file `path`."""
        for kind in other.kinds:
            self.kinds.setdefault(kind, path)
        for name, inner in other.fields.items():
            self._field(name).merge(inner, path)
        if other.element is not None:
            self._elements().merge(other.element, path)

    def size(self) -> int:
        """How many keys there are, at all depths."""
        inside = self.element.size() if self.element else 0
        return inside + sum(1 + inner.size() for inner in self.fields.values())

    def type(self, column: str, place: str = "") -> pa.DataType:
        """The narrowest type. Flat values that share no other type are kept as their text."""
        nested = [kind for kind in self.kinds if kind in _NESTED]
        if nested and len(self.kinds) > 1:
            other = next(kind for kind in self.kinds if kind != nested[0])
            raise InputError(
                f"Column `{column}{place}` is {_NESTED[nested[0]]} in {self.kinds[nested[0]]} but "
                f"{_NESTED.get(other, 'a plain value')} in {self.kinds[other]}. To keep its JSON "
                f"text, set `dtypes: {{{column}: string}}`."
            )
        if self.element is not None:
            return pa.list_(self.element.type(column, f"{place}[]"))
        if self.fields:
            inner = self.fields.items()
            return pa.struct([(n, shape.type(column, f"{place}.{n}")) for n, shape in inner])
        return next((t for t, kinds in _FITS.items() if kinds.issuperset(self.kinds)), pa.string())

    def fits(self, kind: pa.DataType) -> bool:
        """Whether a JSON reader that is given this type takes each value for what it is."""
        if pa.types.is_struct(kind):
            inner = (shape.fits(kind.field(name).type) for name, shape in self.fields.items())
            return {"object"}.issuperset(self.kinds) and all(inner)
        if pa.types.is_list(kind):
            return {"list"}.issuperset(self.kinds) and (
                self.element is None or self.element.fits(kind.value_type)
            )
        return _FITS[kind].issuperset(self.kinds)

    def is_mixed(self) -> bool:
        """Whether any value inside has to be kept as text that is not text."""
        if self.fields or self.element:
            return any(s.is_mixed() for s in [*self.fields.values(), *filter(None, [self.element])])
        return not any(kinds.issuperset(self.kinds) for kinds in _FITS.values())
