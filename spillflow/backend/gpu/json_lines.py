"""Decoding JSON Lines on the GPU."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pylibcudf as plc

from spillflow.backend import get_backend
from spillflow.backend.frame import Frame
from spillflow.backend.gpu.column import GpuColumn, device_of
from spillflow.backend.gpu.interop import device_type
from spillflow.backend.parsing import parsing_kernels


def read_json(data: bytes, schema: pa.Schema) -> Frame:
    """The columns of `schema` from lines that are known to be objects with values of its types."""
    options = (
        plc.io.json.JsonReaderOptions.builder(plc.io.SourceInfo([data]))
        .compression(plc.io.types.CompressionType.NONE)
        .lines(True)
        .build()
    )
    options.set_dtypes([_json_request(field.name, field.type) for field in schema])
    options.enable_prune_columns(True)
    # Without this, a key that is written with escapes in some rows becomes two columns.
    options.enable_experimental(True)
    decoded = plc.io.json.read_json(options)
    rows = data.count(b"\n")
    devices = decoded.tbl.columns()
    if devices and devices[0].size() != rows:
        raise ValueError("it gave another number of rows than there are lines")
    found = _json_fields(devices, decoded.column_names(include_children=True), schema, rows)
    columns = {f.name: GpuColumn(device, f.type) for f, device in zip(schema, found, strict=True)}
    return Frame(get_backend("gpu"), columns, rows)


def _json_request(name: str, kind: pa.DataType) -> tuple[str, Any, list[Any]]:
    """Floats are asked for as text, and parsed afterwards with correct rounding."""
    if pa.types.is_list(kind):
        return name, device_type(kind), [_json_request("element", kind.value_type)]
    if pa.types.is_struct(kind):
        return name, device_type(kind), [_json_request(field.name, field.type) for field in kind]
    as_text = pa.types.is_floating(kind) or pa.types.is_null(kind)
    return name, device_type(pa.string() if as_text else kind), []


def _json_fields(
    devices: Sequence[plc.Column], names: Sequence[Any], fields: Any, rows: int
) -> list[plc.Column]:
    """The columns for `fields`. cuDF has its own order, and may leave out absent ones."""
    found = {name: (device, inner) for device, (name, inner) in zip(devices, names, strict=True)}
    return [_json_column(*found.get(field.name, (None, [])), field.type, rows) for field in fields]


def _json_column(
    device: plc.Column | None, names: Sequence[Any], kind: pa.DataType, rows: int
) -> plc.Column:
    backend = get_backend("gpu")
    if device is None or device.null_count() == rows:
        return device_of(backend.column(pa.nulls(rows, kind)))
    if device.type() != _json_request("", kind)[1]:
        raise ValueError(f"it did not give the type {kind}")
    if pa.types.is_floating(kind):
        return device_of(parsing_kernels(backend).parse(GpuColumn(device, pa.string()), kind))
    if pa.types.is_list(kind):
        elements, inner = device.child(1), names[1][1] if len(names) > 1 else []
        children = [
            device.child(0),
            _json_column(elements, inner, kind.value_type, elements.size()),
        ]
    elif pa.types.is_struct(kind):
        children = _json_fields(device.children(), names, kind, rows)
    else:
        return device
    mask, nulls = device.null_mask(), device.null_count()
    return plc.Column(device.type(), rows, None, mask, nulls, 0, children)
