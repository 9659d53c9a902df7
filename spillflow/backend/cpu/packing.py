"""Keys that are stored as integers, packed into one word that sorts as they do.

NumPy sorts such words, and indexes by them, several times as fast as Arrow hashes the keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from spillflow.backend.cpu.column import as_integers

Words = np.ndarray[Any, Any]


def is_packable(kind: pa.DataType) -> bool:
    """Whether values of the type are stored as integers of at most 64 bits."""
    types = pa.types
    stored = types.is_integer(kind) or types.is_boolean(kind) or types.is_temporal(kind)
    return bool(stored and kind.bit_width <= 64)


def missing(values: pa.Array) -> Words | None:
    """Where the nulls are, if there are any."""
    return values.is_null().to_numpy(zero_copy_only=False) if values.null_count else None


def true_positions(mask: pa.Array) -> pa.Array:
    """Where it is true, as int64. Several times faster than Arrow's own kernel."""
    if not len(mask):
        return pa.array([], pa.int64())
    mask = mask.fill_null(False) if mask.null_count else mask
    first, skipped = divmod(mask.offset, 8)
    packed = np.frombuffer(mask.buffers()[1], np.uint8, offset=first)
    bits = np.unpackbits(packed, count=skipped + len(mask), bitorder="little")
    return pa.array(np.flatnonzero(bits[skipped:].view(bool)))


def stored_integers(values: pa.Array) -> Words:
    """The integers behind packable values. Under a null there may be anything."""
    numbers = as_integers(values)
    kind, data = np.dtype(numbers.type.to_pandas_dtype()), numbers.buffers()[1]
    if not len(numbers):
        return np.empty(0, kind)
    return np.frombuffer(data, kind, len(numbers), numbers.offset * kind.itemsize)


@dataclass(frozen=True)
class _Range:
    """A key's codes: `count` for the values from `first` on, and then one for any nulls."""

    first: int
    count: int
    has_nulls: bool
    descending: bool

    @property
    def size(self) -> int:
        return self.count + self.has_nulls

    def codes(self, values: pa.Array) -> Words:
        """Those of values that it was not made for may be anything from `count` on."""
        numbers, first = stored_integers(values), np.uint64(self.first % 2**64)
        operands = (first, numbers) if self.descending else (numbers, first)
        codes: Words = np.subtract(*operands, dtype=np.uint64, casting="unsafe")
        if (nulls := missing(values)) is not None:
            np.putmask(codes, nulls, self.count)
        return codes


@dataclass(frozen=True)
class Packing:
    """Gives each combination of keys a code below `size`. Nulls come last."""

    ranges: Sequence[_Range]
    size: int

    @classmethod
    def of(cls, keys: Sequence[pa.Array], descending: Sequence[bool] | None = None) -> Self | None:
        """`None` unless the keys are packable, and their ranges together fit in 63 bits."""
        if not all(is_packable(key.type) for key in keys):
            return None
        ranges, size = [], 1
        for key, down in zip(keys, descending or [False] * len(keys), strict=True):
            numbers = stored_integers(key.drop_null() if key.null_count else key)
            low, high = (int(numbers.min()), int(numbers.max())) if len(numbers) else (0, 0)
            ranges.append(_Range(high if down else low, high - low + 1, key.null_count > 0, down))
            if (size := size * ranges[-1].size) >= 2**63:
                return None
        return cls(ranges, size)

    def pack(self, keys: Sequence[pa.Array], probing: bool = False) -> Words:
        """The codes, as int64. When `probing`, a key outside the ranges gets `size`."""
        words, outside = None, None
        for own, key in zip(self.ranges, keys, strict=True):
            codes = own.codes(key)
            if probing:
                beyond = codes >= np.uint64(own.count)
                if own.has_nulls and (nulls := missing(key)) is not None:
                    beyond &= ~nulls
                outside = beyond if outside is None else outside | beyond
            if words is not None:
                words *= np.uint64(own.size)
                codes += words
            words = codes
        assert words is not None
        if outside is not None:
            np.putmask(words, outside, self.size)
        return words.view(np.int64)


def sort_words(words: Words, size: int) -> tuple[Words | None, Words]:
    """The stable order of codes below `size`, or `None` if they are in order, and them in it.

    It may change `words`.
    """
    if not (words[1:] < words[:-1]).any():
        return None, words
    bits = (len(words) - 1).bit_length()
    if (size - 1).bit_length() + bits > 63:
        order = np.argsort(words, kind="stable")
        return order, words.take(order)
    words <<= bits
    words |= np.arange(len(words))
    words.sort()
    order = words & (2**bits - 1)
    words >>= bits
    return order, words


def run_starts(ordered: Words) -> Words:
    """Where each run of equal values begins."""
    is_first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    return np.flatnonzero(is_first)
