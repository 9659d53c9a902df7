"""NVTabular's `hex` type: text of up to eight hexadecimal digits, read as int32."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.core.errors import InputError
from spillflow.core.hashing import digest
from spillflow.engine import Executor
from spillflow.engine.derived import MappedTable
from spillflow.sources import OpenedSource, Predicate, Source

_DIGITS = 8
_PAIRS = [f"{number:02x}" for number in range(256)]


class Hexadecimal(Source):
    """Rows in which those text columns have become numbers."""

    def __init__(self, rows: Source, names: Sequence[str]) -> None:
        self._rows, self._names = rows, names
        self.schema, self.provisional = self._retyped(rows.schema), rows.provisional
        self.rows, self.decoded_bytes = rows.rows, rows.decoded_bytes

    def _retyped(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema(f.with_type(pa.int32()) if f.name in self._names else f for f in schema)

    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        opened = self._rows.open(executor, columns)
        text, decode = opened.table, partial(_decode, self._names)
        table = MappedTable(self._retyped(text.schema), text.parts, text, decode, [])
        return OpenedSource(table, opened.file_rows, self._retyped(opened.source_schema))

    def describe(self) -> str:
        return self._rows.describe()

    def fingerprint(self) -> str:
        return digest(self._rows.fingerprint(), "hex", self._names)


def _decode(names: Sequence[str], frame: Frame, _: Sequence[str]) -> Frame:
    return frame.assign({n: _number(n, frame[n]) for n in names if n in frame.columns})


def _number(name: str, text: Column) -> Column:
    """Numbers from 80000000 up wrap to negative ones, as in NVTabular."""
    backend, kernels = text.backend, text.backend.text
    sizes = kernels.length(text).fill_null(0)
    zeros = backend.full("0" * _DIGITS, len(text), pa.string())
    padded = kernels.change_case(kernels.concat([zeros, text.fill_null("")]), upper=False)
    pairs = backend.lookup([backend.column(pa.array(_PAIRS))])
    number, wrong = backend.full(0, len(text), pa.int32()), sizes.compare(">", _DIGITS)
    for start in range(0, _DIGITS, 2):
        bounds = sizes.arithmetic("+", start), sizes.arithmetic("+", start + 2)
        byte = pairs.find([kernels.slice(padded, *bounds)])
        number, wrong = (
            number.arithmetic("*", 256).arithmetic("+", byte),
            wrong | byte.compare("<", 0),
        )
    if wrong.sum():
        (example,) = text.filter(wrong).slice(0, 1).to_list()
        raise InputError(
            f"Column `{name}` holds {example!r}, which is not up to {_DIGITS} hexadecimal digits."
        )
    return number.where(sizes.compare(">", 0))
