"""Checking and decoding one block of JSON Lines, on a worker.

Three parsers are tried in turn. A GPU's kernel and pyarrow's parser only confirm that a block has
the types that they are given: the sample's, which for the kernel are widened by the first lines
that it refuses. Any other block goes line by line through Python's, which says what is wrong in it.
"""

import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from spillflow.backend import Backend, Column, Frame, get_backend
from spillflow.backend.notes import note
from spillflow.backend.parsing import parsing_kernels
from spillflow.backend.row_parser import ParsedBlock
from spillflow.core.errors import InputError
from spillflow.core.threads import thread_map
from spillflow.sources.convert import convert
from spillflow.sources.limits import MOST_NESTING
from spillflow.sources.text.content import Content, as_column
from spillflow.sources.text.csv_rows import type_mismatch_reason
from spillflow.sources.text.json_shape import Fraction, JsonShape
from spillflow.sources.text.syntax import CheckedBlock, Checker, Decoder, MalformedRow
from spillflow.sources.values.inference import TypeInferrer
from spillflow.sources.values.parser import ValueParser

_LF, _OPENING_BRACE = 10, ord("{")
_PIECE_BYTES = 2**22
# Python's objects take many times the size of their text.
_MOST_PYTHON_BYTES = 2**24
_MOST_ATTEMPTS, _LINES_LEARNED = 6, 1000
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_ADVICE = "JSON Lines has one whole object on each line."
_TOO_DEEP = f"is nested deeper than the limit of {MOST_NESTING} levels"


@dataclass(frozen=True)
class ObservedShape:
    """The shape of a block's rows. It is `regular` if each line is an object and nothing else.

    The kernel, which has `accepted` it or not, also reads numbers and booleans as text.
    """

    shape: JsonShape
    regular: bool
    accepted: bool = False


@dataclass(frozen=True)
class DeclaredTypes:
    """The parsers of the columns with a declared flat type other than text."""

    inferrer: TypeInferrer
    parsers: Mapping[str, ValueParser]

    def misfits(self, name: str, text: Column) -> Column:
        """Whether each value is not of the column's type; null where there is none."""
        return ~self.parsers[name].fits(self.inferrer.tidy(text))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"has the key `{max(members, key=names.count)}` twice")
    return members


_PARSER = json.JSONDecoder(parse_float=Fraction, parse_constant=Fraction, object_pairs_hook=_object)


def _depth(value: Any) -> int:
    inner = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(_depth, inner), default=0) if isinstance(inner, list) else 0


def _parse(line: bytes) -> dict[str, Any]:
    """Raises `ValueError` with what is wrong with the row."""
    try:
        row = _PARSER.decode(line.decode())
        if line.count(b"{") + line.count(b"[") > MOST_NESTING and _depth(row) > MOST_NESTING + 1:
            raise ValueError(_TOO_DEEP)
        if _SURROGATE.search(line):
            _as_json(row).encode()
    except UnicodeError:
        raise ValueError("is not valid Unicode in its encoding") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON: {error.msg} (character {error.colno})") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if not isinstance(row, dict):
        raise ValueError("is not a JSON object")
    return row


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_as_json(k)}:{_as_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_as_json, value)) + "]"
    return str(value) if isinstance(value, Fraction) else json.dumps(value, ensure_ascii=False)


def _coerce(value: Any, kind: pa.DataType) -> Any:
    """A parsed value as pyarrow takes it for that type."""
    if value is None:
        return None
    if pa.types.is_string(kind):
        return value if type(value) is str else _as_json(value)
    if pa.types.is_struct(kind):
        return {field.name: _coerce(value.get(field.name), field.type) for field in kind}
    if pa.types.is_list(kind):
        return [_coerce(inner, kind.value_type) for inner in value]
    return float(value) if pa.types.is_floating(kind) else value


def _column(rows: Sequence[Mapping[str, Any]], name: str, kind: pa.DataType) -> pa.Array:
    return pa.array([_coerce(row.get(name), kind) for row in rows], kind)


class Lines:
    """A block parsed line by line: its good `rows`, the offset of each, and its bad rows."""

    def __init__(self, data: bytes, declared: DeclaredTypes) -> None:
        lines = data.splitlines(keepends=True)
        self.count = len(lines)
        rows: dict[int, dict[str, Any]] = {}
        problems: dict[int, tuple[str, str]] = {}
        for number, line in enumerate(lines):
            try:
                if line.strip():
                    rows[number] = _parse(line)
            except ValueError as error:
                problems[number] = str(error), _ADVICE
        numbers, parsed = list(rows), list(rows.values())
        for name, parser in declared.parsers.items():
            text = _column(parsed, name, pa.string())
            misfits = declared.misfits(name, get_backend("cpu").column(text)).fill_null(False)
            for i in parsing_kernels(misfits.backend).positions(misfits).to_list():
                reason = type_mismatch_reason(name, text[i].as_py(), parser)
                problems.setdefault(numbers[i], (reason, "Check `dtypes`."))
                rows.pop(numbers[i], None)
        self.rows = list(rows.values())
        self.line_starts = np.cumsum([0, *map(len, lines)])[:-1]
        self.row_starts = self.line_starts[list(rows)]
        self.bad_rows = [
            MalformedRow(
                n, *problems[n], lines[n].rstrip(b"\r\n").decode(errors="backslashreplace")
            )
            for n in sorted(problems)
        ]

    def shape(self) -> JsonShape:
        """That of the good rows."""
        shape = JsonShape()
        for row in self.rows:
            shape.add(row)
        return shape


def _pieces(data: bytes, size: int) -> list[pa.Buffer]:
    """Whole lines, about that many bytes at a time."""
    cuts = [data.rfind(b"\n", 0, at) + 1 for at in range(0, len(data), size)]
    whole, edges = pa.py_buffer(data), sorted({*cuts, len(data)})
    return [whole[start:stop] for start, stop in itertools.pairwise(edges)] or [whole]


def _read_with_pyarrow(backend: Backend, data: bytes, schema: pa.Schema, others: str) -> pa.Table:
    """In pieces, which keeps the parser's own data in the processor's cache."""
    pieces = _pieces(data, _PIECE_BYTES)
    read = partial(_read_piece, schema, others)
    # A GPU's worker has fewer threads than the machine has cores.
    return pa.concat_tables(
        thread_map(read, pieces) if backend.name == "gpu" else map(read, pieces)
    )


def _read_piece(schema: pa.Schema, others: str, data: pa.Buffer) -> pa.Table:
    parser = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others)
    table = pyarrow.json.read_json(pa.BufferReader(data), parser, parsing)
    table.validate(full=True)  # which covers the strings' UTF-8
    return table


def _named_columns(block: ParsedBlock, names: Collection[str]) -> Frame:
    nodes = [node for node in block.root.inner if node.name in names]
    columns = {node.name: c for node, c in zip(nodes, block.columns(nodes), strict=True)}
    return Frame(block.starts.backend, columns, block.rows)


def _note_host(backend: Backend, work: str) -> None:
    if parsing_kernels(backend).row_device:
        note(f"JSON Lines with odd lines or values were {work} on the host.")


def _has_lone_returns(data: bytes) -> bool:
    return b"\r" in data and data.count(b"\r") != data.count(b"\r\n")


@dataclass(frozen=True)
class JsonChecker(Checker):
    """`expected` has the types that the `sample` suggests, and `decoder` what they become."""

    declared: DeclaredTypes
    sample: JsonShape
    expected: pa.Schema
    decoder: "JsonDecoder | None" = None

    most_bytes = _MOST_PYTHON_BYTES

    def expecting(self, decoder: Decoder) -> Checker:
        assert isinstance(decoder, JsonDecoder)
        # An append may want the text of values that the sample has shown to be numbers.
        pairs = ((field.type, decoder.stored.field(field.name).type) for field in self.expected)
        alike = all(own == stored or pa.types.is_integer(stored) for own, stored in pairs)
        return dataclasses.replace(self, decoder=decoder if alike else None)

    def check_quickly(
        self, backend: Backend, data: Content, layout: None, names: Collection[str] = ()
    ) -> CheckedBlock | None:
        if (device := parsing_kernels(backend).row_device) is None:
            return None
        text, schema, known = as_column(backend, data), self.expected, JsonShape()
        for _ in range(_MOST_ATTEMPTS):
            if (block := ParsedBlock.of_json(device, text, schema)).accepted:
                return self._accept(block, names if schema is self.expected else ())
            if (wider := self._widen(known, block.refused_lines(_LINES_LEARNED))) == schema:
                break
            schema = wider
        return None

    def _widen(self, known: JsonShape, refused: bytes) -> pa.Schema:
        """The types that hold the sample and what is `known`, to which it adds some lines."""
        lines = Lines(bytes(_pieces(refused, _PIECE_BYTES)[0]), self.declared)
        if not lines.bad_rows:
            known.merge(self.sample, "")
            known.merge(lines.shape(), "")
        types = dict(zip(self.expected.names, self.expected.types, strict=True))
        for name, own in known.fields.items():
            if name in self.declared.parsers:
                types.setdefault(name, pa.string())
                continue
            with contextlib.suppress(InputError):  # The scan tells of it, with the files' names.
                types[name] = own.type(name)
        return pa.schema(types.items())

    def _accept(self, block: ParsedBlock, names: Collection[str]) -> CheckedBlock | None:
        """Unless some text is not of its declared type."""
        texts = [node.name for node in block.root.inner if pa.types.is_string(node.type)]
        declared = self.declared.parsers.keys() & texts
        parsed = _named_columns(block, declared.union(names if self.decoder else ()))
        if any(self.declared.misfits(name, parsed[name]).sum() for name in declared):
            return None
        shape = JsonShape()
        shape.add_node(block.root)
        frame = self.decoder.attempt(parsed, names) if self.decoder and names else None
        evidence = ObservedShape(shape, regular=True, accepted=True)
        return CheckedBlock(block.starts, block.starts, block.rows, [], evidence, frame=frame)

    def check(
        self, backend: Backend, data: Content, layout: None, names: Collection[str] = ()
    ) -> CheckedBlock:
        if checked := self.check_quickly(backend, data, layout, names):
            return checked
        data = bytes(data)
        _note_host(backend, "checked")
        cpu = get_backend("cpu")
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == _LF)
        starts = np.concatenate([[0], ends[:-1] + 1])
        regular = not _has_lone_returns(data) and bool(
            (np.frombuffer(data, np.uint8)[starts] == _OPENING_BRACE).all()
        )
        if regular and (confirmed := self._confirm(backend, data, len(starts))):
            offsets, (shape, table) = cpu.column(pa.array(starts)), confirmed
            frame = None
            if self.decoder and names:
                wanted = table.select([name for name in table.column_names if name in names])
                frame = self.decoder.attempt(backend.frame(wanted), names)
            evidence = ObservedShape(shape, regular)
            return CheckedBlock(offsets, offsets, len(starts), [], evidence, frame=frame)
        lines = Lines(data, self.declared)
        shape = lines.shape()
        line_starts, row_starts = (
            cpu.column(pa.array(o)) for o in (lines.line_starts, lines.row_starts)
        )
        return CheckedBlock(
            line_starts, row_starts, lines.count, lines.bad_rows, ObservedShape(shape, regular)
        )

    def _confirm(
        self, backend: Backend, data: bytes, lines: int
    ) -> tuple[JsonShape, pa.Table] | None:
        """The block's shape and rows, if all of it has the expected types."""
        if not self.expected:
            return None
        try:
            table = _read_with_pyarrow(backend, data, self.expected, "error").combine_chunks()
        except pa.ArrowException:
            return None
        shape = JsonShape()
        if len(table) != lines or not shape.add_array(table.to_struct_array().combine_chunks()):
            return None
        for name in set(self.declared.parsers).intersection(table.column_names):
            text = get_backend("cpu").column(table[name])
            if pa.types.is_string(text.type) and self.declared.misfits(name, text).sum():
                return None
        return shape, table


@dataclass(frozen=True)
class JsonDecoder(Decoder):
    """Parses each column as its `stored` type, and then brings it to its `final` one."""

    declared: DeclaredTypes
    stored: pa.Schema
    final: Mapping[str, pa.DataType]

    def decode(
        self, backend: Backend, data: Content, layout: None, names: Sequence[str], plain: bool
    ) -> Frame:
        schema = pa.schema([self.stored.field(name) for name in names if name in self.final])
        frame = self._parse(backend, data, schema, plain)
        return frame.assign(dict(self._finish(frame)))

    def agrees_with(self, other: Decoder) -> bool:
        return self == other

    def attempt(self, parsed: Frame, names: Collection[str]) -> Frame | None:
        """`decode` of a block that its check has parsed, unless a value does not fit."""
        frame = parsed.select([name for name in parsed.names if name in names])
        try:
            return frame.assign(dict(self._finish(frame)))
        except InputError:
            return None  # `decode` tells of it, unless a malformed row does first.

    def _parse(self, backend: Backend, data: Content, schema: pa.Schema, plain: bool) -> Frame:
        if plain and (device := parsing_kernels(backend).row_device):
            block = ParsedBlock.of_json(device, as_column(backend, data), self.stored)
            if block.accepted:
                return _named_columns(block, set(schema.names))
        data = bytes(data)
        _note_host(backend, "decoded")
        if plain and not schema.names:
            return Frame(backend, {}, data.count(b"\n"))
        if plain:
            # Python's parser, which may have passed the block, takes a little more than this one.
            with contextlib.suppress(pa.ArrowException):
                return backend.frame(_read_with_pyarrow(backend, data, schema, "ignore"))
        pieces = _pieces(data, _MOST_PYTHON_BYTES)
        return backend.concat([self._line_by_line(backend, bytes(p), schema) for p in pieces])

    def _line_by_line(self, backend: Backend, data: bytes, schema: pa.Schema) -> Frame:
        rows = Lines(data, self.declared).rows
        columns = {f.name: backend.column(_column(rows, f.name, f.type)) for f in schema}
        return Frame(backend, columns, len(rows))

    def _finish(self, frame: Frame) -> Iterator[tuple[str, Column]]:
        for name, column in frame.columns.items():
            try:
                if name in self.declared.parsers and pa.types.is_string(column.type):
                    parser = self.declared.parsers[name]
                    yield name, parser.parse(self.declared.inferrer.tidy(column))
                else:
                    yield name, convert(column, self.final[name])
            except InputError as error:
                raise InputError(
                    f"Column `{name}`: {error} Declare another type for it."
                ) from error
