"""Element-wise steps on a column of numbers, put off so that one kernel does them all.

libcudf would allocate, launch and often wait for each step. The kernel, `chain.cu`, interprets
the steps, so that no pipeline waits for a compiler.
"""

import functools
import math
import struct
from typing import Any, NamedTuple

import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.gpu.kernels import (
    NUMBERS,
    by_value,
    empty_column,
    launch,
    mask_at,
    values_at,
)
from spillflow.core.types import scalar

MOST_STEPS = 16
_KINDS = {kind: number for number, kind in enumerate(NUMBERS)}
_OPERATIONS = {"fill": 0, "cast": 1, "+": 2, "-": 3, "*": 4, "at least": 7, "at most": 8}
_FOR_INTEGERS = _OPERATIONS | {"//": 5, "%": 6}
_FOR_FLOATS = _OPERATIONS | {"/": 5}
_CODES = dict.fromkeys(NUMBERS, _FOR_INTEGERS) | {
    pa.float32(): _FOR_FLOATS,
    pa.float64(): _FOR_FLOATS | {"log": 9},
}
_HEAD = struct.Struct("<QQQqii")
_INTEGER_STEP, _FLOAT_STEP = struct.Struct("<iiQ"), struct.Struct("<iid")
_CHAIN_BYTES = _HEAD.size + MOST_STEPS * _FLOAT_STEP.size


def encode_step(operation: str, operand: Any, kind: pa.DataType, to: pa.DataType) -> bytes | None:
    """A step from values of `kind` to values of `to`, if the kernel has such a step."""
    code = _CODES.get(kind, {}).get(operation)
    if code is None or to not in _KINDS or not isinstance(operand, int | float):
        return None
    value = _exactly(operand, kind, math.copysign(1, operand))
    if isinstance(value, float):
        return _FLOAT_STEP.pack(code, _KINDS[to], value)
    return _INTEGER_STEP.pack(code, _KINDS[to], value % 2**64)


@functools.lru_cache(maxsize=4096, typed=True)
def _exactly(operand: float, kind: pa.DataType, _sign: float) -> Any:
    """Kept, since Arrow would give up the interpreter lock. The sign tells the two zeros apart."""
    return scalar(operand, kind).as_py()


class Chain(NamedTuple):
    """A column with rows, and its steps. `since` is the `interop.stream_epoch` of its last step."""

    source: plc.Column
    kind: pa.DataType
    since: object
    steps: tuple[bytes, ...] = ()
    filled: bool = False

    def size(self) -> int:
        """The result's length."""
        return int(self.source.size())

    def null_count(self) -> int:
        """The result's nulls."""
        return 0 if self.filled else int(self.source.null_count())

    def run(self, to: pa.DataType) -> plc.Column:
        """Queues the kernel. `to` is the last step's type."""
        source, rows = self.source, self.size()
        result = empty_column(to, rows)
        addresses = values_at(source), mask_at(source), values_at(result)
        head = _HEAD.pack(*addresses, rows, _KINDS[self.kind], len(self.steps))
        launch("chain.cu", "run", rows, by_value(head + b"".join(self.steps), _CHAIN_BYTES))
        nulls = self.null_count()
        return result.with_mask(source.null_mask(), nulls) if nulls else result
