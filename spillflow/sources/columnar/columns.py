"""The columns of a columnar file: those that it stores, and those that its metadata adds."""

import pyarrow as pa

from spillflow.core.errors import InputError
from spillflow.core.urls import display_path
from spillflow.sources import schema as schemas
from spillflow.sources.columnar.format import FileLayout


def offered_types(layout: FileLayout, stored: schemas.Types, path: str) -> schemas.Types:
    """The columns that a file gives its dataset, if it has those `stored_types`."""
    if layout.table is not None:
        return schemas.file_types(layout.table, path)
    return stored if layout.index is None else {**stored, layout.index: pa.int64()}


def stored_types(layout: FileLayout, path: str) -> schemas.Types:
    """The types in which to decode a file's columns. In a Delta table, only those of its log."""
    types = schemas.file_types(layout.schema, path)
    if layout.table is None:
        return types
    table = schemas.file_types(layout.table, path)
    absent = {name.casefold(): name for name in table if name not in types}
    for name in types:
        if name not in table and name.casefold() in absent:
            raise InputError(
                f"{display_path(path)} has `{name}` for the Delta table's "
                f"`{absent[name.casefold()]}`. Spillflow cannot read columns whose names differ in "
                "case."
            )
    return {
        name: table[name] if name in layout.int96 else kind
        for name, kind in types.items()
        if name in table and name not in layout.partition_columns
    }
