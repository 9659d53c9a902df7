"""Group-by on the GPU.

Decimals are summed as integers; see `decimals.cu`. libcudf's own 128-bit sum retries whenever two
threads meet at a group, which takes seconds for a partition that has a few hundred groups.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pylibcudf as plc

from spillflow.backend.base import Aggregation
from spillflow.backend.column import Column
from spillflow.backend.frame import Frame
from spillflow.backend.gpu.column import GpuColumn, device_of, sum_type
from spillflow.backend.gpu.interop import conform
from spillflow.backend.gpu.kernels import empty_column, launch, values_at

_INT64 = pa.int64()
_LIMBS = 3
_NullPolicy = plc.types.NullPolicy


def aggregate(keys: Frame, values: Mapping[str, tuple[Column, Aggregation]]) -> Frame:
    """`Backend.aggregate`."""
    requests = [_requests(column, how) for column, how in values.values()]
    table = plc.Table([device_of(key) for key in keys.columns.values()])
    groups = plc.groupby.GroupBy(table, _NullPolicy.INCLUDE)
    distinct, answers = groups.aggregate([each for own in requests for each in own])
    pairs = zip(keys.columns.items(), distinct.columns(), strict=True)
    columns: dict[str, Column] = {name: GpuColumn(found, key.type) for (name, key), found in pairs}
    devices = (answer.columns()[0] for answer in answers)
    for (name, (column, how)), own in zip(values.items(), requests, strict=True):
        parts, kind = list(itertools.islice(devices, len(own))), _result_type(column.type, how)
        whole = _joined(parts, kind) if len(parts) == _LIMBS else conform(parts[0], kind)
        columns[name] = GpuColumn(whole, kind)
    return Frame(keys.backend, columns)


def _result_type(kind: pa.DataType, how: Aggregation) -> pa.DataType:
    return _INT64 if how in ("size", "count") else sum_type(kind) if how == "sum" else kind


def _requests(column: Column, how: Aggregation) -> list[plc.groupby.GroupByRequest]:
    if how in ("size", "count"):
        policy = _NullPolicy.INCLUDE if how == "size" else _NullPolicy.EXCLUDE
        return [plc.groupby.GroupByRequest(device_of(column), [plc.aggregation.count(policy)])]
    device = device_of(column.cast(_result_type(column.type, how)))
    parts = _limbs(device) if how == "sum" and pa.types.is_decimal(column.type) else [device]
    return [plc.groupby.GroupByRequest(part, [getattr(plc.aggregation, how)()]) for part in parts]


def _limbs(wide: plc.Column) -> list[plc.Column]:
    rows = wide.size()
    limbs = [empty_column(_INT64, rows) for _ in range(_LIMBS)]
    launch("decimals.cu", "split", rows, values_at(wide), np.int64(rows), *map(values_at, limbs))
    return [_with_nulls(limb, wide) for limb in limbs]


def _joined(limbs: Sequence[plc.Column], kind: pa.DataType) -> plc.Column:
    rows = limbs[0].size()
    wide = empty_column(kind, rows)
    launch("decimals.cu", "join", rows, values_at(wide), np.int64(rows), *map(values_at, limbs))
    return _with_nulls(wide, limbs[0])


def _with_nulls(values: plc.Column, other: plc.Column) -> plc.Column:
    nulls = other.null_count()
    return values.with_mask(other.null_mask(), nulls) if nulls else values
