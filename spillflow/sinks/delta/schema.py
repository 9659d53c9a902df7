"""The columns that a Delta table can hold."""

from collections.abc import Sequence

import pyarrow as pa

from spillflow.core.errors import ConfigError
from spillflow.core.types import children, leaf_type, leaves, type_name, with_leaf_type

_KEY = ("export", "format")
_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64()}
_PLAIN = (pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.binary(), pa.date32())


def stored_schema(schema: pa.Schema) -> pa.Schema:
    """`schema` in the nearest types that Delta has. Raises `ConfigError` if that loses anything."""
    _require_distinct(schema.names)
    fields = []
    for field in schema:
        kind = _widened(field.type)
        if not all(map(_delta_has, leaves(kind))):
            raise ConfigError(
                f"Delta has no type for column `{field.name}`, which is "
                f"{type_name(field.type)}. Cast or drop it in `transform`.",
                _KEY,
            )
        _require_distinct_fields(kind)
        fields.append((field.name, kind))
    return pa.schema(fields)


def has_naive_timestamps(schema: pa.Schema) -> bool:
    """Whether a table of this schema needs the feature `timestampNtz`."""
    kinds = (leaf for kind in schema.types for leaf in leaves(kind))
    return any(pa.types.is_timestamp(kind) and kind.tz is None for kind in kinds)


def _widened(kind: pa.DataType) -> pa.DataType:
    leaf = leaf_type(kind)
    if pa.types.is_timestamp(leaf) and leaf.unit != "ns":
        return with_leaf_type(kind, pa.timestamp("us", leaf.tz and "UTC"))
    return with_leaf_type(kind, _SIGNED.get(leaf, leaf))


def _delta_has(kind: pa.DataType) -> bool:
    if pa.types.is_timestamp(kind):
        return kind.unit == "us" and kind.tz in (None, "UTC")
    return bool(kind in _PLAIN or pa.types.is_signed_integer(kind) or pa.types.is_decimal128(kind))


def _require_distinct_fields(kind: pa.DataType) -> None:
    if pa.types.is_struct(kind):
        _require_distinct(kind.names)
    for child in children(kind):
        _require_distinct_fields(child)


def _require_distinct(names: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(name.lower(), name)) != name:
            problem = f"Delta takes `{other}` and `{name}` for the same name. Rename one of them."
            raise ConfigError(problem, _KEY)
