"""Holds callers of the CPU backend to what the GPU backend needs.

Arrow converts a second operand, and takes most types as keys. libcudf does neither, and a mistake
would otherwise show only on a machine with a GPU. Each rule takes its method's arguments.
Results that come in no set order are reversed, since Arrow's are often in the order of the rows.
"""

import functools
import os
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from spillflow.backend import cpu
from spillflow.backend.column import Column
from spillflow.backend.cpu import lookup
from spillflow.backend.cpu.backend import CpuBackend
from spillflow.backend.cpu.column import ConstantColumn, CpuColumn
from spillflow.backend.cpu.numbers import CpuNumericKernels
from spillflow.backend.cpu.text import CpuStringKernels
from spillflow.core.types import scalar

_INSIDE = os.path.dirname(cpu.__file__)
_INT32 = pa.int32()


def _flat(*columns):
    return not any(types.is_nested(each.type) for each in columns)


def _ordered(column):
    is_float = types.is_floating(column.type)
    return _flat(column) and not (is_float and pc.any(pc.is_nan(column.to_arrow())).as_py())


def _one_length(*columns):
    return len({len(each) for each in columns}) == 1


def _keys(columns):
    return _flat(*columns) and _one_length(*columns)


def _types(columns):
    return [each.type for each in columns]


def _alike(column, other=None):
    if isinstance(other, Column):
        return other.type == column.type and len(other) == len(column)
    scalar(other, column.type)  # Raises as both backends do.
    return True


def _masks(column, mask):
    return types.is_boolean(mask.type) and len(mask) == len(column)


def _number(kind):
    return types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)


def _family(kind):
    if _number(kind) or types.is_boolean(kind):
        return "number"
    if types.is_timestamp(kind) or types.is_date(kind):
        return "instant"
    return "duration" if types.is_duration(kind) else kind


def _positions(column):
    return types.is_integer(column.type) and column.type.bit_width >= 32


def _takes(columns, positions, in_bounds=False):
    if in_bounds and columns and len(positions):
        lowest, highest = positions.min_max()
        if positions.null_count or lowest < 0 or highest >= len(columns[0]):
            return False
    return _positions(positions) and (not columns or _one_length(*columns))


def _int32s(*columns):
    return all(each.type == _INT32 and not each.null_count for each in columns)


def _aggregates(keys, values):
    columns = [*keys.columns.values()]
    fits = {"sum": lambda each: _family(each.type) == "number", "min": _ordered, "max": _ordered}
    return _keys(columns) and all(
        len(each) == len(columns[0]) and (how not in fits or fits[how](each))
        for each, how in values.values()
    )


def _text(column, *_, **__):
    return types.is_string(column.type)


_OF_COLUMNS = {
    "__and__": lambda own, other: _masks(own, other) and _masks(other, own),
    "__or__": lambda own, other: _masks(own, other) and _masks(other, own),
    "arithmetic": lambda own, op, other: _number(own.type) and _alike(own, other),
    "cast_unchecked": lambda own, to: (
        _family(own.type) == _family(to) or own.null_count == len(own)
    ),
    "compare": lambda own, op, other: _flat(own) and _alike(own, other),
    "cumulative_sum": lambda own: _number(own.type) and not own.null_count,
    "fill_null": lambda own, value: _alike(own, value),
    "filter": _masks,
    "is_in": lambda own, values: _flat(own) and values.type == own.type and not values.null_count,
    "min_max": _ordered,
    "slice": lambda own, start, stop: min(start, stop) >= 0,
    "take": lambda own, positions: _positions(positions),
    "where": lambda own, mask, other=None: _masks(own, mask) and _alike(own, other),
    "with_nulls_of": _one_length,
}
_OF_KERNELS = {
    CpuBackend: {
        "aggregate": _aggregates,
        "concat_columns": lambda columns: all(each.type == columns[0].type for each in columns),
        "filter": lambda columns, mask: all(_masks(each, mask) for each in columns),
        "join": lambda left, right: _keys(left) and _keys(right) and _types(left) == _types(right),
        "lists": lambda lengths, elements: (
            lengths.type == _INT32 and lengths.sum() == len(elements)
        ),
        "lookup": _keys,
        "sort_order": lambda keys, descending=None: _keys(keys),
        "take": _takes,
    },
    CpuNumericKernels: {
        "binary": lambda name, left, right: _alike(left, right),
        "count_up_to": lambda ascending, values: (
            ascending.type == values.type
            and not ascending.null_count
            and _ordered(ascending)
            and _ordered(values)
        ),
        "inverse": _int32s,
        "reinterpret": lambda column, to: column.type.bit_width == to.bit_width,
        "repeat": _int32s,
        "unary": lambda name, column: types.is_float64(column.type),
    },
    CpuStringKernels: {
        **dict.fromkeys(("length", "change_case", "strip", "find", "replace", "like"), _text),
        "concat": lambda columns: len(columns) > 1 and all(map(_text, columns)),
        "slice": lambda column, starts, stops: _text(column) and _int32s(starts, stops),
    },
}


def _shown(value):
    if isinstance(value, Column):
        return f"{value.type} with {value.null_count} nulls in {len(value)}"
    if isinstance(value, list | tuple):
        return [_shown(each) for each in value[:8]]
    values = getattr(value, "columns", value)
    return _shown(list(values.values())) if isinstance(values, dict) else value


def _guard(owner, name, rule):
    method = vars(owner)[name]

    @functools.wraps(method)
    def guarded(self, *given, **named):
        inside = sys._getframe(1).f_code.co_filename.startswith(_INSIDE)
        if not inside and not rule(self, *given, **named):
            shown = _shown([self, *given] if isinstance(self, Column) else given)
            raise AssertionError(f"The GPU backend's `{name}` would not take {shown}.")
        return method(self, *given, **named)

    setattr(owner, name, guarded)


def _backwards(rows):
    return rows.take(CpuColumn(pa.array(np.arange(len(rows), dtype=np.int32)[::-1])))


def _reversing(method):
    @functools.wraps(method)
    def reversing(*given, **named):
        result = method(*given, **named)
        if sys._getframe(2).f_code.co_filename.startswith(_INSIDE):
            return result
        return tuple(map(_backwards, result)) if isinstance(result, tuple) else _backwards(result)

    return reversing


def _remembering_types(build):
    @functools.wraps(build)
    def remembering(self, keys):
        index = build(self, keys)
        index.key_types = _types(keys)
        return index

    return remembering


def _probes(index, keys):
    return _keys(keys) and getattr(index, "key_types", _types(keys)) == _types(keys)


def enforce():
    """From now on, in this process."""
    CpuBackend.lookup = _remembering_types(CpuBackend.lookup)
    CpuBackend.aggregate = _reversing(CpuBackend.aggregate)
    CpuBackend.join = _reversing(CpuBackend.join)
    for owner in (CpuColumn, ConstantColumn):
        for name in _OF_COLUMNS.keys() & vars(owner).keys():
            _guard(owner, name, _OF_COLUMNS[name])
    for owner, rules in _OF_KERNELS.items():
        for name, rule in rules.items():
            _guard(owner, name, lambda _, *given, rule=rule, **named: rule(*given, **named))
    for owner in (lookup.DirectLookup, lookup.PackedLookup, lookup.FoldingLookup):
        _guard(owner, "find", _probes)
