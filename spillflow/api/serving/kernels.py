"""The common row-wise operators as functions of Python values.

An Arrow kernel takes microseconds to call, and a step needs several. These give the same answers
in a fraction of one. Any other operator, type or value is left to the operator's own `apply`.
"""

import bisect
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from xxhash import xxh64_intdigest

from spillflow import ops
from spillflow.api.serving.index import Finder, finder
from spillflow.api.serving.values import to_float32
from spillflow.backend import Frame, get_backend
from spillflow.backend.base import HASH_MULTIPLIER
from spillflow.core.types import integer_range, scalar
from spillflow.engine.state import State
from spillflow.ops.by_key import VALUES
from spillflow.ops.categorify import FIRST_BUCKET, NULL_ID
from spillflow.ops.vocabulary import VOCABULARY, keys_of
from spillflow.plan.nodes import Call, ColumnRef

_WORD = 2**64 - 1
_Function = Callable[..., Any]


class DeclinedError(Exception):
    """This call, or this value, is for the operator's own `apply`."""


@dataclass(frozen=True)
class Kernel:
    """Makes one output's value from those of `inputs`."""

    inputs: Sequence[ColumnRef]
    function: _Function


def kernels_for(call: Call, state: State) -> list[Kernel] | None:
    """One for each of the call's outputs, or `None` if it has none."""
    make = _MAKERS.get(type(call.operator).apply)
    if make is None or not all(_family(ref.column.leaf_type) for ref in call.inputs):
        return None
    try:
        return make(call.operator, call, state)
    except DeclinedError:
        return None


def _family(kind: pa.DataType) -> type | None:
    """The same for types whose values Python compares as the backends do. Others have none."""
    if pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64()):
        return float
    return {pa.string(): str, pa.bool_(): bool}.get(kind)


def _on_leaves(function: _Function, kind: pa.DataType) -> _Function:
    if not pa.types.is_list(kind):
        return function
    inner = _on_leaves(function, kind.value_type)
    return lambda values: None if values is None else list(map(inner, values))


def _each(call: Call, *functions: _Function) -> list[Kernel]:
    """For a call on one column, with a function of its leaves for each output."""
    kind = call.inputs[0].column.type
    return [Kernel(call.inputs, _on_leaves(function, kind)) for function in functions]


def _output_type(call: Call) -> pa.DataType:
    return call.outputs[0].column.leaf_type


def _rounding(kind: pa.DataType) -> Callable[[float], float]:
    return to_float32 if kind == pa.float32() else float


# Numbers


def _fill(operator: ops.FillMissing | ops.FillMedian, call: Call, state: State) -> list[Kernel]:
    host, kind = get_backend("cpu"), _output_type(call)
    missing = Frame(host, {call.inputs[0].column.name: host.full(None, 1, kind)})
    (filler,) = operator.apply(missing, state)[0].to_list()
    kernels = _each(
        call, lambda v: filler if v is None or v != v else v, lambda v: v is None or v != v
    )
    return kernels[: len(call.outputs)]


def _clip(operator: ops.Clip, call: Call, _: State) -> list[Kernel]:
    kind = _output_type(call)
    lowest, highest = (scalar(bound, kind).as_py() for bound in operator.bounds(kind))
    low = -math.inf if lowest is None else lowest
    high = math.inf if highest is None else highest
    return _each(call, lambda v: v if v is None else low if v < low else high if v > high else v)


def _log1p(value: float | None) -> float | None:
    if value is None:
        return None
    above = to_float32(value) + 1
    return to_float32(math.log(above)) if above > 0 else -math.inf if above == 0 else math.nan


def _scaled(call: Call, start: float, unit: float | None) -> list[Kernel]:
    rounded, divisor = _rounding(_output_type(call)), unit or 1.0
    return _each(call, lambda v: None if v is None else rounded((float(v) - start) / divisor))


def _normalize(_: ops.Normalize, call: Call, state: State) -> list[Kernel]:
    return _scaled(call, state.params["mean"], state.params["std"])


def _min_max(_: ops.NormalizeMinMax, call: Call, state: State) -> list[Kernel]:
    return _scaled(call, state.params["min"], state.params["max"] - state.params["min"])


def _bucketize(operator: ops.Bucketize, call: Call, _: State) -> list[Kernel]:
    column = call.inputs[0].column
    edges = list(operator.boundaries_of(column.name))
    edges = edges if pa.types.is_integer(column.leaf_type) else list(map(float, edges))
    last = len(edges)
    return _each(call, lambda v: last if v is None or v != v else bisect.bisect_right(edges, v))


def _convert(_: ops.Operator, call: Call, __: State) -> list[Kernel]:
    """Only conversions among numbers that cannot fail."""
    source, target = call.inputs[0].column.leaf_type, _output_type(call)
    if source == target:
        return _each(call, lambda value: value)
    if _family(source) is str or _family(target) is not float:
        raise DeclinedError
    exact: _Function = _rounding(target)
    lowest, highest = -(2**53), 2**53
    if pa.types.is_integer(target):
        if pa.types.is_floating(source):
            raise DeclinedError
        exact, (lowest, highest) = int, integer_range(target)

    def convert(value: Any) -> Any:
        if value is not None and not lowest <= value <= highest:
            raise DeclinedError
        return None if value is None else exact(value)

    return _each(call, convert)


# Keys


def _hash(value: Any) -> int:
    """`Column.hash`, with 0 for null."""
    if value is None or value != value:
        return 0
    if isinstance(value, str):
        return xxh64_intdigest(value.encode())
    if isinstance(value, float):
        return xxh64_intdigest(struct.pack("<d", value + 0.0))
    return xxh64_intdigest(struct.pack("<Q", value & _WORD))


def _hash_row(first: Any, *others: Any) -> int:
    combined = _hash(first)
    for value in others:
        combined = _hash(combined * HASH_MULTIPLIER + _hash(value))
    return combined


def _hashed(_: ops.Operator, call: Call, __: State) -> list[Kernel]:
    count = call.outputs[0].column.properties["embedding_sizes"]["cardinality"]
    if len(call.inputs) == 1:
        return _each(call, lambda value: _hash(value) % count)
    return [Kernel(call.inputs, lambda *values: _hash_row(*values) % count)]


def _whole(state: State, name: str) -> Frame:
    return get_backend("cpu").concat([state.tables[each] for each in state.tables.pieces(name)])


def _finder(state: State, keys: Sequence[ColumnRef]) -> Finder:
    """Of the state's vocabulary, whose one column may serve several of `keys`."""
    kinds = [key.type for key in keys_of(state.tables[VOCABULARY])]
    for ref, kind in zip(keys, kinds * (len(keys) // len(kinds)), strict=True):
        if _family(ref.column.leaf_type) is not _family(kind):
            raise DeclinedError

    def build() -> Finder:
        return finder([key.to_arrow().chunk(0) for key in keys_of(_whole(state, VOCABULARY))])

    return state.tables.derived("finder", build)


def _as_keys(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([value if value == value else None for value in values])


def _categorify(_: ops.Categorify, call: Call, state: State) -> list[Kernel]:
    find, offset = _finder(state, call.inputs), state.params["offset"]
    null, unseen, first = offset + NULL_ID, offset + FIRST_BUCKET, offset + state.params["first_id"]
    buckets = first - unseen

    def encode(value: Any) -> int:
        if value is None or value != value:
            return int(null)
        if (row := find(value)) is not None:
            return int(first + row)
        return int(unseen + _hash(value) % buckets if buckets > 1 else unseen)

    def encode_combo(*values: Any) -> int:
        keys = _as_keys(values)
        if keys.count(None) == len(keys):
            return int(null)
        row = find(keys)
        return int(unseen + _hash_row(*keys) % buckets if row is None else first + row)

    if len(call.outputs) < len(call.inputs):
        return [Kernel(call.inputs, encode_combo)]
    return [Kernel([ref], _on_leaves(encode, ref.column.type)) for ref in call.inputs]


def _by_key(_: ops.Operator, call: Call, state: State) -> list[Kernel]:
    if not call.inputs:  # the fold, which new rows do not have
        raise DeclinedError
    find = _finder(state, call.inputs)
    table = state.tables.derived("values", lambda: _whole(state, VALUES))

    def attach(ref: ColumnRef) -> Kernel:
        values = table[ref.column.name].to_arrow().chunk(0)
        default = scalar(state.params.get("means", {}).get(ref.column.name), values.type).as_py()

        def value_of(*parts: Any) -> Any:
            keys = _as_keys(parts)
            row = find(keys if len(keys) > 1 else keys[0])
            found = None if row is None else values[row].as_py()
            return default if found is None else found

        return Kernel(call.inputs, value_of)

    return list(map(attach, call.outputs))


# Lists


def _list_slice(operator: ops.ListSlice, call: Call, _: State) -> list[Kernel]:
    kept, padding = slice(*operator.bounds), []
    if operator.pad:
        element = call.inputs[0].column.type.value_type
        padding = [scalar(operator.pad_value, element).as_py()] * (operator.longest or 0)

    def cut(values: list[Any] | None) -> list[Any] | None:
        return None if values is None else (own := values[kept]) + padding[len(own) :]

    return [Kernel(call.inputs, cut)]


def _split(operator: ops.Split, call: Call, _: State) -> list[Kernel]:
    separator = operator.separator
    return _each(call, lambda text: None if text is None else text.split(separator))


_MAKERS: dict[Any, Callable[[Any, Call, State], list[Kernel]]] = {
    ops.Bucketize.apply: _bucketize,
    ops.Cast.apply: _convert,
    ops.Categorify.apply: _categorify,
    ops.Clip.apply: _clip,
    ops.DataStats.apply: _convert,
    ops.FillMedian.apply: _fill,
    ops.FillMissing.apply: _fill,
    ops.HashBucket.apply: _hashed,
    ops.HashedCross.apply: _hashed,
    ops.JoinGroupby.apply: _by_key,
    ops.ListSlice.apply: _list_slice,
    ops.LogOp.apply: lambda _, call, __: _each(call, _log1p),
    ops.Normalize.apply: _normalize,
    ops.NormalizeMinMax.apply: _min_max,
    ops.ReduceDtypeSize.apply: _convert,
    ops.Split.apply: _split,
    ops.TargetEncoding.apply: _by_key,
    ops.ValueCount.apply: _convert,
}
"""By the method that each stands in for, so a subclass that overrides it has none."""
