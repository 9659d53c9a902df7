"""How Arrow types that cuDF lacks are stored on a GPU: as the same bytes under another type."""

import pyarrow as pa


def storage_type(kind: pa.DataType) -> pa.DataType:
    """The type of the device column that holds values of type `kind`."""
    if pa.types.is_map(kind):
        return pa.list_(storage_type(entry_type(kind)))
    if pa.types.is_list(kind):
        return pa.list_(storage_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, storage_type(field.type)) for field in kind])
    if pa.types.is_binary(kind) or _is_opaque(kind):
        return pa.string()
    if pa.types.is_time(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    if pa.types.is_timestamp(kind):
        return pa.timestamp(kind.unit)
    return pa.int8() if pa.types.is_null(kind) else kind


def entry_type(kind: pa.DataType) -> pa.DataType:
    """That of the elements of a map, when it is read as a list."""
    return pa.struct([("key", kind.key_type), ("value", kind.item_type)])


def _is_opaque(kind: pa.DataType) -> bool:
    """Fixed-width types that a GPU only carries, as strings of their bytes."""
    return bool(pa.types.is_fixed_size_binary(kind) and not pa.types.is_decimal(kind)) or bool(
        pa.types.is_decimal256(kind)
    )


def to_storage(values: pa.Array) -> pa.Array:
    """Host values in their storage type."""
    return _convert(values, storage_type(values.type))


def from_storage(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Stored values, as cuDF hands them to the host, in the type that they stand for."""
    return _convert(values, kind)


def _convert(values: pa.Array, to: pa.DataType) -> pa.Array:
    if values.type == to:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), to)
    mask = values.is_null() if values.null_count else None
    if pa.types.is_struct(to):
        children = [_convert(values.field(i), field.type) for i, field in enumerate(to)]
        return pa.StructArray.from_arrays(children, fields=list(to), mask=mask)
    if pa.types.is_list(to) or pa.types.is_map(to):
        offsets = pa.array(values.offsets.to_numpy())
        if pa.types.is_list(to):
            elements = _convert(values.values, to.value_type)
            return pa.ListArray.from_arrays(offsets, elements, type=to, mask=mask)
        entries = _convert(values.values, entry_type(to))
        return pa.MapArray.from_arrays(offsets, *entries.flatten(), type=to, mask=mask)
    if _is_opaque(values.type):
        return values.view(pa.binary(values.type.byte_width)).cast(pa.binary()).view(to)
    if _is_opaque(to):
        return values.cast(pa.binary()).cast(pa.binary(to.byte_width)).view(to)
    if pa.types.is_large_string(values.type):
        return values.cast(pa.binary()).view(to)
    if pa.types.is_decimal(to) and values.type.bit_width != to.bit_width:
        return values.cast(to, safe=False)
    return values.view(to)
