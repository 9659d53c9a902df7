"""Finding a table's columns in data files that were written under other names.

A field of the table's schema is matched by its id, where both sides have ids. Otherwise it is
matched by the names that its metadata lists, or by its own.
"""

import json
from collections.abc import Callable, Sequence

import pyarrow as pa

from spillflow.sources.types import canonical, is_any_list

FIELD_ID = b"PARQUET:field_id"
_NAMES = b"spillflow.stored_as"


def stored_as(field: pa.Field, names: Sequence[str], id: int | None) -> pa.Field:
    """A table's field that data files have under one of these names, or with this id."""
    ids = {} if id is None else {FIELD_ID: str(id)}
    return field.with_metadata({_NAMES: json.dumps(list(names)), **ids})


def map_fields(field: pa.Field, change: Callable[[pa.Field], pa.Field]) -> pa.Field:
    """`change` of a column, and of the fields of every struct inside it."""

    def inside(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([map_fields(each, change) for each in kind])
        if pa.types.is_map(kind):
            return pa.map_(inside(kind.key_type), inside(kind.item_type))
        return pa.list_(inside(kind.value_type)) if is_any_list(kind) else kind

    return change(field.with_type(inside(field.type)))


def is_mapped(field: pa.Field) -> bool:
    """Whether data files may call it otherwise."""
    return _NAMES in (field.metadata or {})


def stored_name(field: pa.Field) -> str:
    """What a data file that is written now calls it."""
    return _names(field)[0]


def _names(field: pa.Field) -> list[str]:
    return list(json.loads(field.metadata[_NAMES])) if is_mapped(field) else [field.name]


def match(wanted: Sequence[pa.Field], stored: Sequence[pa.Field]) -> dict[str, pa.Field]:
    """For each of the table's fields that a file has, the file's own."""
    by_name = {field.name: field for field in stored}
    by_id = {id: field for field in stored if (id := (field.metadata or {}).get(FIELD_ID))}
    found = {}
    for field in wanted:
        notes = field.metadata or {}
        if by_id and FIELD_ID in notes:
            own = by_id.get(notes[FIELD_ID])
        else:
            own = next((by_name[name] for name in _names(field) if name in by_name), None)
        if own is not None:
            found[field.name] = own
    return found


def conformed(values: pa.Array, stored: pa.DataType, wanted: pa.DataType) -> pa.Array:
    """Values that were decoded from a file's type, with the table's struct fields instead."""
    nulls = values.is_null() if values.null_count else None
    if pa.types.is_struct(wanted) and pa.types.is_struct(stored):
        found = match(list(wanted), list(stored))
        children = [
            conformed(values.field(found[field.name].name), found[field.name].type, field.type)
            if field.name in found
            else pa.nulls(len(values), canonical(field.type))
            for field in wanted
        ]
        return pa.StructArray.from_arrays(children, wanted.names, mask=nulls)
    if values.offset and pa.types.is_nested(values.type):
        values = pa.concat_arrays([values])  # Arrow cannot put nulls on offsets that are sliced.
    if pa.types.is_map(wanted) and pa.types.is_map(stored):
        keys = conformed(values.keys, stored.key_type, wanted.key_type)
        items = conformed(values.items, stored.item_type, wanted.item_type)
        return pa.MapArray.from_arrays(values.offsets, keys, items, mask=nulls)
    if is_any_list(wanted) and is_any_list(stored):
        elements = conformed(values.values, stored.value_type, wanted.value_type)
        return pa.ListArray.from_arrays(values.offsets, elements, mask=nulls)
    return values


def needs_conforming(stored: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether the structs inside a column have other fields in the file than in the table."""
    if pa.types.is_struct(wanted) and pa.types.is_struct(stored):
        found = match(list(wanted), list(stored))
        same = [(name, own.name) for name, own in found.items()] == [(n, n) for n in stored.names]
        if not same or len(found) < wanted.num_fields:
            return True
        return any(needs_conforming(found[field.name].type, field.type) for field in wanted)
    if pa.types.is_map(wanted) and pa.types.is_map(stored):
        return needs_conforming(stored.key_type, wanted.key_type) or needs_conforming(
            stored.item_type, wanted.item_type
        )
    lists = is_any_list(wanted) and is_any_list(stored)
    return lists and needs_conforming(stored.value_type, wanted.value_type)
