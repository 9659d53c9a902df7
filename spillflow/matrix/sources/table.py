"""Numeric columns of a table, side by side."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.arrays import Array, ArrayBackend, get_array_backend
from spillflow.config.base import expand_columns
from spillflow.config.matrix import ArrayConfig
from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError, InputError, under_config_key
from spillflow.core.types import is_number, type_name
from spillflow.engine import Executor, Table
from spillflow.matrix.blocks import BlockedArray, block_task, spans
from spillflow.matrix.expression import UNKNOWN, ArraySpec
from spillflow.matrix.sources.base import LARGEST_EXACT, ArraySource, inexact
from spillflow.sources import SourceFile, open_source


class TableColumns(ArraySource):
    """The table is read in its own partitions, whose rows are then dealt into blocks."""

    def __init__(
        self, config: ArrayConfig, source: SourceConfig, files: Sequence[SourceFile]
    ) -> None:
        self._config, self._scan = config, open_source(source, files)
        self._table: Table
        self.kind = self._scan.format
        self._bind(self._scan.schema, UNKNOWN if self._scan.rows is None else self._scan.rows)

    def _bind(self, schema: pa.Schema, rows: int) -> None:
        named = self._config.columns or ["*"]
        with under_config_key("columns"):
            names = expand_columns([named] if isinstance(named, str) else named, schema.names)
            kinds = [schema.field(name).type for name in names]
            for name, kind in zip(names, kinds, strict=True):
                others = pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null
                if not is_number(kind) and not any(test(kind) for test in others):
                    raise ConfigError(f"Column `{name}` is {type_name(kind)}, and not a number.")
        narrow = all(pa.types.is_floating(kind) and kind.bit_width <= 32 for kind in kinds)
        self._names = names
        shape = (rows,) if names == [named] else (rows, len(names))
        self.spec = ArraySpec(shape, self._config.dtype or ("float32" if narrow else "float64"))

    @property
    def decoded_bytes(self) -> int:
        return self._scan.decoded_bytes if self.spec.rows == UNKNOWN else self.spec.nbytes

    def open(self, executor: Executor) -> Sequence[int]:
        opened = self._scan.open(executor, None if self._scan.provisional else self._names)
        self._table = opened.table
        self._bind(opened.source_schema, opened.table.rows)
        return opened.file_rows

    def blocks(self, executor: Executor, height: int) -> BlockedArray:
        convert = partial(_as_array, self.spec, self._config.dtype is not None)
        pieces = self._table.map(executor, "read", convert, self._names)
        starts = [0, *itertools.accumulate(part.rows for part in self._table.parts)]
        tasks = []
        for rows in spans(self.spec.rows, height):
            first = int(np.searchsorted(starts[:-1], rows.start, "right")) - 1
            last = max(first + 1, int(np.searchsorted(starts[:-1], rows.stop)))
            cuts = [slice(max(0, rows.start - s), rows.stop - s) for s in starts[first:last]]
            inputs = dict(enumerate(pieces[first:last]))
            tasks.append(block_task(executor, "block", partial(_dealt, cuts), inputs))
        return BlockedArray(self.spec, height, tasks)


def _as_array(spec: ArraySpec, may_round: bool, frame: Frame) -> Array:
    arrays = get_array_backend(frame.backend.name)
    for name, column in () if may_round else frame.columns.items():
        _require_exact(name, column)
    kind = pa.float64() if pa.float64() in frame.schema.types else pa.from_numpy_dtype(spec.dtype)
    floats = {name: column.cast(kind).fill_null(math.nan) for name, column in frame.columns.items()}
    with arrays.working():
        if not frame.rows:
            return arrays.xp.empty((0, *spec.shape[1:]), spec.dtype)
        read = arrays.from_frame(frame.assign(floats)).reshape(frame.rows, *spec.shape[1:])
        made = read.astype(spec.dtype, copy=False)
        if made is not read and (arrays.xp.isinf(made) & arrays.xp.isfinite(read)).any():
            raise InputError(f"The table holds a value too large for {spec.dtype}.")
        return made


def _require_exact(name: str, column: Column) -> None:
    if column.type in (pa.int64(), pa.uint64()):
        farthest = max((each or 0 for each in column.min_max()), key=abs)
        if abs(farthest) > LARGEST_EXACT:
            raise inexact(f"Column `{name}`", farthest)


def _dealt(cuts: Sequence[slice], arrays: ArrayBackend, pieces: dict[int, Array]) -> Array:
    return arrays.xp.concatenate([pieces[i][cut] for i, cut in enumerate(cuts)])
