"""Parsing a block of CSV or JSON Lines with one thread for each record; see `gpu/rows.cu`.

The same kernel goes over the records twice. The first pass checks them, and counts each record's
bytes of text and elements of lists. The running sums of those counts tell the second pass where
to write. The kernels accept only what is beyond doubt, and leave all else to the general readers.
"""

import dataclasses
import enum
import functools
import itertools
import struct
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spillflow.backend.column import Column
from spillflow.backend.device import Buffer, Buffers, Device
from spillflow.backend.parsing import parsing_kernels
from spillflow.backend.powers import powers_of_ten
from spillflow.core.types import integer_range

_NODE, _BLOCK = struct.Struct("<5Q10i"), struct.Struct("<7Q10i")
_CHUNK_BYTES = 64
_MOST_JSON_NODES = 4096
_MOST_CURSORS = 2**27
_MOST_DECIMAL_DIGITS = 18
_Kind = enum.IntEnum(
    "_Kind", "NOTHING BOOLEAN INTEGER FLOAT DECIMAL DATE TIMESTAMP ZONED TEXT LIST STRUCT", start=0
)


class Seen(enum.IntFlag):
    """What was among a node's values. `LARGE` integers are past 2**53, `UNSIGNED` past int64."""

    MISFIT = 1
    FRACTION = 2
    SMALL = 4
    NEGATIVE = 8
    LARGE = 16
    LARGE_NEGATIVE = 32
    UNSIGNED = 64
    HUGE_INTEGER = 128
    STRING = 256
    TRUTH = 512


class CsvGrammar(NamedTuple):
    """`quote` is -1 if there is none. `parsing.Fields` tells which empty fields are kept.

    Unless `backslashes` are plain text, none is accepted. Nor is a record whose first field and
    field `header_key` are both names of columns, or with `doubtful_quotes` one of several lines
    that would each be a row.
    """

    delimiter: int = -1
    quote: int = -1
    keep_bare: bool = False
    keep_quoted: bool = False
    backslashes: bool = False
    header_key: int = -1
    doubtful_quotes: bool = False


@dataclass
class Node:
    """A column or a part of one, and what the first pass found of it.

    An integer fits only up to `highest`, and down to its negative, if that is set. `total` is the
    bytes of text, or the elements of lists.
    """

    name: str
    type: pa.DataType
    highest: int | None = None
    inner: list["Node"] = dataclasses.field(default_factory=list)
    index: int = 0
    seen: Seen = Seen(0)  # noqa: RUF009
    rows: int = 0
    nulls: int = 0
    base: int = 0
    total: int = 0
    buffers: Buffers = Buffers(None)  # noqa: RUF009

    def walk(self) -> Iterator["Node"]:
        """This node, and then all inside it."""
        yield self
        for each in self.inner:
            yield from each.walk()


@functools.cache
def _layout(kind: pa.DataType) -> tuple[int, int, int, int, int] | None:
    """How far below and above zero a type's digits go, and its kind, width and scale."""
    if pa.types.is_integer(kind):
        lowest, highest = integer_range(kind)
        return -lowest, highest, _Kind["INTEGER"], kind.byte_width, 0
    if pa.types.is_decimal128(kind) and kind.scale >= 0:
        most = 10 ** min(kind.precision, _MOST_DECIMAL_DIGITS) - 1
        return most, most, _Kind["DECIMAL"], kind.byte_width, kind.scale
    if pa.types.is_timestamp(kind) and kind.unit == "us":
        return 0, 0, _Kind["ZONED" if kind.tz else "TIMESTAMP"], 8, 0
    if pa.types.is_list(kind) or pa.types.is_struct(kind):
        return 0, 0, _Kind["LIST" if pa.types.is_list(kind) else "STRUCT"], 0, 0
    others = {pa.null(): ("NOTHING", 1), pa.bool_(): ("BOOLEAN", 1), pa.string(): ("TEXT", 0)}
    others |= {pa.float64(): ("FLOAT", 8), pa.date32(): ("DATE", 4)}
    return (0, 0, _Kind[others[kind][0]], others[kind][1], 0) if kind in others else None


def can_convert(kind: pa.DataType) -> bool:
    """Whether the kernels can write a column of this flat type."""
    return _layout(kind) is not None


@functools.cache
def _powers() -> bytes:
    return np.array(powers_of_ten(), np.uint64).tobytes()


def _tree(name: str, kind: pa.DataType) -> Node:
    fields = [kind.field(i) for i in range(kind.num_fields)]
    return Node(name, kind, inner=[_tree(field.name, field.type) for field in fields])


class ParsedBlock:
    """A block after the first pass. Only an `accepted` one has columns, which are in `root`."""

    accepted: bool

    def __init__(
        self, device: Device, syntax: str, data: Column, root: Node, grammar: CsvGrammar
    ) -> None:
        self._device, self._syntax, self._data, self._grammar = device, syntax, data, grammar
        self.root, self._nodes = root, list(root.walk())
        for index, node in enumerate(self._nodes):
            node.index = index

    @classmethod
    def of_json(cls, device: Device, data: Column, schema: pa.Schema) -> "ParsedBlock":
        """It is accepted if each line is an object that fits `schema`."""
        block = cls(device, "json", data, _tree("", pa.struct(schema)), CsvGrammar())
        block.accepted = len(block._nodes) <= _MOST_JSON_NODES and block._check()
        return block

    @classmethod
    def of_csv(
        cls, device: Device, data: Column, columns: Sequence[Node], grammar: CsvGrammar
    ) -> "ParsedBlock":
        """It is accepted if all records are regular. A column with a misfit becomes text."""
        block = cls(device, "csv", data, Node("", pa.struct([]), inner=list(columns)), grammar)
        block.accepted = block._check()
        for node in columns:
            node.type = pa.string() if Seen.MISFIT in node.seen else node.type
        return block

    @property
    def rows(self) -> int:
        """How many records there are."""
        return self.root.rows

    @property
    def lines(self) -> int:
        """How many line breaks there are, those in quotes included."""
        return self.root.rows + self.root.total

    @property
    def starts(self) -> Column:
        """The offset of each record, as int32."""
        return self._int32s(self._starts, self.rows)

    def refused_lines(self, most: int) -> bytes:
        """The first lines of JSON that the kernel did not accept, if it ran."""
        if not self.root.total:
            return b""
        before = self._int32s(self._cursors, self.rows + 1)
        refused = before.slice(0, self.rows).compare("<", before.slice(1, self.rows + 1))
        ends = self._int32s(self._starts, self.rows + 1).slice(1, self.rows + 1)
        bounds = self._data.backend.filter([self.starts, ends], refused)
        first = (each.slice(0, min(most, self.root.total)) for each in bounds)
        kernels = parsing_kernels(self._data.backend)
        lines = kernels.reinterpret(kernels.substrings(self._data, *first), pa.binary())
        return b"".join(lines.to_list())

    def _int32s(self, values: Buffer, count: int) -> Column:
        return self._device.column(pa.int32(), count, 0, Buffers(values), [])

    def columns(self, wanted: Collection[Node]) -> list[Column]:
        """Those of the root's columns. This is the second pass, which can be made only once."""
        for node in itertools.chain.from_iterable(each.walk() for each in wanted):
            if node.rows:
                node.buffers = self._allocate(node)
        if wanted:
            self._run(0)
        del self._cursors
        return [self._column(node) for node in wanted]

    def _launch(self, name: str, threads: int, *arguments: int) -> None:
        self._device.launch(f"{self._syntax}.cu", name, threads, *arguments)

    def _find_records(self) -> int:
        device, chunks = self._device, -(-len(self._data) // _CHUNK_BYTES)
        text = device.address(self._data), len(self._data), self._grammar.quote
        counts, quotes = device.zeros(chunks + 1), None
        if self._grammar.quote >= 0:
            self._launch("count_quotes", chunks, *text, counts.ptr)
            quotes = device.running_sums(counts, chunks)
        self._launch("count_breaks", chunks, *text, _address(quotes), counts.ptr)
        before = device.running_sums(counts, chunks + 1)
        (rows,) = device.fetch(before.ptr + 4 * chunks, 1)
        (self._starts,) = device.allocate([4 * (rows + 1)])
        self._launch("find_starts", chunks, *text, _address(quotes), before.ptr, self._starts.ptr)
        return rows

    def _check(self) -> bool:
        device, count = self._device, len(self._nodes)
        self.root.rows = rows = self._find_records()
        if not 0 < count * rows <= _MOST_CURSORS:
            return False
        self._cursors, reports = device.zeros(count * rows + 1), device.zeros(3 * (count + 1))
        self._run(reports.ptr)
        self._cursors = device.running_sums(self._cursors, count * rows + 1)
        self._launch("report_bases", count + 1, self._cursors.ptr, rows, count, reports.ptr)
        found = device.fetch(reports.ptr, 3 * (count + 1))
        for node in self._nodes:
            seen, node.nulls, node.base, _, _, following = found[3 * node.index :][:6]
            node.seen, node.total = Seen(seen), following - node.base
            for each in node.inner:
                each.rows = node.total if pa.types.is_list(node.type) else node.rows
        return Seen.MISFIT not in self.root.seen

    def _run(self, reports: int) -> None:
        """A pass over the records. Its kernel gets one table with all that it needs to know."""
        names = bytearray()
        nodes = b"".join(self._describe(self.root, 0, 0, names))
        parts = [bytes(_BLOCK.size), nodes, _powers(), bytes(names)]
        (table,) = self._device.allocate([sum(map(len, parts))])
        _, nodes_at, powers_at, names_at, _ = itertools.accumulate(
            map(len, parts), initial=table.ptr
        )
        parts[0] = _BLOCK.pack(
            *(self._device.address(self._data), self._starts.ptr, nodes_at, names_at, powers_at),
            *(self._cursors.ptr, reports, len(self._data), self.rows, len(self._nodes)),
            *self._grammar,
        )
        self._device.send(table, b"".join(parts))
        self._launch(f"{self._syntax}_rows", self.rows, table.ptr)

    def _describe(self, node: Node, parent: int, around: int, names: bytearray) -> list[bytes]:
        """The structs of a node and of those inside it, whose names it adds to `names`."""
        layout, name = _layout(node.type), node.name.encode()
        assert layout is not None, node.type
        bounds = [min(each, node.highest or each) for each in layout[:2]]
        named = len(names), len(name)
        names += name
        within = node.index if pa.types.is_list(node.type) else around
        inner = [d for each in node.inner for d in self._describe(each, node.index, within, names)]
        place = parent, node.index + 1 + len(inner), around
        addresses = map(_address, node.buffers)
        return [_NODE.pack(*addresses, *bounds, *layout[2:], *place, *named, node.base, 0), *inner]

    def _allocate(self, node: Node) -> Buffers:
        layout, is_text = _layout(node.type), pa.types.is_string(node.type)
        assert layout is not None
        has_offsets = is_text or pa.types.is_list(node.type)
        sizes = [
            4 * (node.rows + 1) if has_offsets else layout[3] * node.rows,
            64 * -(-node.rows // 512) if node.nulls else 0,
            node.total if is_text else 0,
        ]
        return Buffers(*self._device.allocate(sizes)) if any(sizes) else Buffers(None)

    def _column(self, node: Node) -> Column:
        if not node.rows:
            return self._data.backend.column(pa.array([], node.type))
        inner = [self._column(each) for each in node.inner]
        return self._device.column(node.type, node.rows, node.nulls, node.buffers, inner)


def _address(buffer: Buffer) -> int:
    """That of an empty buffer is 0."""
    return 0 if buffer is None else int(buffer.ptr)
