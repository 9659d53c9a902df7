"""Group-by on the CPU: by sorting where there are many integer keys, and otherwise by hashing."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.base import Aggregation
from spillflow.backend.cpu.packing import (
    Packing,
    Words,
    is_packable,
    missing,
    run_starts,
    sort_words,
    stored_integers,
)

Request = tuple[pa.Array, Aggregation]

_FEW_KEYS = 2**12  # Arrow's hash table of them stays in the cache


def aggregate(keys: Sequence[pa.Array], requests: Sequence[Request]) -> list[pa.Array]:
    """`Backend.aggregate`: the distinct keys, and then each request's results."""
    if len(keys) == len(requests) == 1 and pa.types.is_integer(keys[0].type):
        values, how = requests[0]
        adds = how == "sum" and values.type == pa.int64() and not values.null_count
        if adds or how == "size":
            return _tally(keys[0], values if adds else None)
    packing = Packing.of(keys) if len(keys[0]) > _FEW_KEYS else None
    if packing is None or packing.size <= _FEW_KEYS:
        return _by_hashing(keys, requests)
    numbers = [None if how in ("size", "count") else _numbers(values) for values, how in requests]
    if any(
        n is None and how not in ("size", "count")
        for n, (_, how) in zip(numbers, requests, strict=True)
    ):
        return _by_hashing(keys, requests)
    order, words = sort_words(packing.pack(keys), packing.size)
    starts = run_starts(words)
    firsts = pa.array(starts if order is None else order.take(starts))
    results = (
        _of_runs(*request, own, order, starts)
        for request, own in zip(requests, numbers, strict=True)
    )
    return [*(key.take(firsts) for key in keys), *results]


def _by_hashing(keys: Sequence[pa.Array], requests: Sequence[Request]) -> list[pa.Array]:
    named = {f"key{i}": key for i, key in enumerate(keys)}
    values = {f"value{i}": column for i, (column, _) in enumerate(requests)}
    asked = [
        (name, "count", pc.CountOptions("all")) if how == "size" else (name, how)
        for name, (_, how) in zip(values, requests, strict=True)
    ]
    grouped = pa.table(named | values).group_by(list(named), use_threads=False).aggregate(asked)
    return [grouped[name] for name in (*named, *(f"{each[0]}_{each[1]}" for each in asked))]


def _numbers(values: pa.Array) -> Words | None:
    """What NumPy can reduce in place of the values. No sum of a decimal's may overflow."""
    if is_packable(values.type):
        return stored_integers(values)
    if values.type in (pa.float32(), pa.float64()):
        return np.asarray(values.fill_null(0) if values.null_count else values)
    if not pa.types.is_decimal128(values.type):
        return None
    filled = values.fill_null(0) if values.null_count else values
    halves = np.frombuffer(filled.buffers()[1], np.int64, 2 * len(filled), 16 * filled.offset)
    low, high = halves[::2], halves[1::2]
    largest = max(int(low.max()), -int(low.min()))
    return low if largest * len(low) < 2**63 and np.array_equal(high, low >> 63) else None


def _of_runs(
    values: pa.Array, how: Aggregation, numbers: Words | None, order: Words | None, starts: Words
) -> pa.Array:
    absent = None if how == "size" else missing(values)
    if absent is not None and order is not None:
        absent = absent.take(order)
    counts = None if absent is None else np.add.reduceat(~absent, starts, dtype=np.int64)
    if numbers is None:
        return pa.array(np.diff(starts, append=len(values)) if counts is None else counts)
    numbers = numbers if order is None else numbers.take(order)
    kind = numbers.dtype
    function: np.ufunc
    neutral: float
    if how == "sum":
        function, neutral = np.add, 0
        kind = np.dtype({"f": np.float64, "u": np.uint64}.get(kind.kind, np.int64))
    else:
        ends = (-np.inf, np.inf) if kind.kind == "f" else (np.iinfo(kind).min, np.iinfo(kind).max)
        function, neutral = (np.fmin, ends[1]) if how == "min" else (np.fmax, ends[0])
    numbers = numbers if absent is None else np.where(absent, kind.type(neutral), numbers)
    with np.errstate(all="ignore"):
        reduced = function.reduceat(numbers, starts, dtype=kind)
    return _typed(pa.array(reduced, mask=None if counts is None else counts == 0), values.type, how)


def _typed(reduced: pa.Array, kind: pa.DataType, how: Aggregation) -> pa.Array:
    if pa.types.is_decimal(kind):
        wide = pa.decimal128(38, kind.scale) if how == "sum" else kind
        low = stored_integers(reduced)
        halves = pa.py_buffer(np.stack([low, low >> 63], axis=1))
        return pa.Array.from_buffers(wide, len(low), [reduced.buffers()[0], halves])
    if pa.types.is_boolean(kind):
        return reduced.cast(pa.uint64() if how == "sum" else kind)
    return reduced if how == "sum" else reduced.view(kind)


def _tally(key: pa.Array, weights: pa.Array | None) -> list[pa.Array]:
    """The distinct integers, null included, and the rows or the summed int64 weights of each."""
    present = key.drop_null()
    if weights is None:
        values, absent = np.sort(present.to_numpy()), key.null_count
        starts = run_starts(values)
        totals = np.diff(starts, append=len(values))
    else:
        packing, own, absent = Packing.of([present]), weights.to_numpy(), 0
        if packing is None or packing.size.bit_length() + len(key).bit_length() > 63:
            order: Words | None = np.argsort(present.to_numpy())
        else:
            order, _ = sort_words(packing.pack([present]), packing.size)
        if (nulls := missing(key)) is not None:
            own, absent = own[~nulls], own[nulls].sum()
        values = present.to_numpy()
        if order is not None:
            values, own = values.take(order), own.take(order)
        starts = run_starts(values)
        totals = np.add.reduceat(own, starts)
    distinct = pa.array(values.take(starts))
    if key.null_count:
        distinct = pa.concat_arrays([distinct, pa.nulls(1, key.type)])
        totals = np.append(totals, absent)
    return [distinct, pa.array(totals, pa.int64())]
