"""The columns of a columnar file: those that it stores, and those that its metadata adds."""

import pyarrow as pa

from spillflow.core.errors import InputError
from spillflow.core.urls import display_path
from spillflow.sources import schema as schemas
from spillflow.sources.columnar import mapping
from spillflow.sources.columnar.format import FileLayout
from spillflow.sources.types import in_unit


def offered_types(layout: FileLayout, stored: schemas.Types, path: str) -> schemas.Types:
    """The columns that a file gives its dataset, if it has those `stored_types`."""
    if layout.table is not None:
        return schemas.file_types(layout.table, path)
    return stored if layout.index is None else {**stored, layout.index: pa.int64()}


def stored_names(layout: FileLayout) -> dict[str, str]:
    """What a file calls each column that it stores for its dataset."""
    if layout.table is None:
        return {name: name for name in layout.schema.names}
    found = mapping.match(list(layout.table), list(layout.schema))
    return {name: own.name for name, own in found.items() if name not in layout.partition_columns}


def stored_types(layout: FileLayout, path: str) -> schemas.Types:
    """The types in which to decode a file's columns. In a table, only those of its log."""
    types = schemas.file_types(layout.schema, path)
    if layout.table is None:
        return types
    table, names = schemas.file_types(layout.table, path), stored_names(layout)
    plain = (field.name for field in layout.table if not mapping.is_mapped(field))
    absent = {name.casefold(): name for name in plain if name not in types}
    for name in types:
        if name not in table and name.casefold() in absent:
            raise InputError(
                f"{display_path(path)} has `{name}` for the Delta table's "
                f"`{absent[name.casefold()]}`. Spillflow cannot read columns whose names differ in "
                "case."
            )
    found = {name: types[own] for name, own in names.items()}
    for name in (name for name, own in names.items() if own in layout.int96):
        nested = name in renamed_inside(layout)
        found[name] = in_unit(found[name], "us") if nested else table[name]
    return found


def renamed_inside(layout: FileLayout) -> dict[str, tuple[pa.DataType, pa.DataType]]:
    """The file's and the table's type of each column whose structs differ in their fields."""
    mapped = [field for field in layout.table or () if mapping.is_mapped(field)]
    found = mapping.match(mapped, list(layout.schema))
    pairs = {f.name: (found[f.name].type, f.type) for f in mapped if f.name in found}
    return {name: pair for name, pair in pairs.items() if mapping.needs_conforming(*pair)}
