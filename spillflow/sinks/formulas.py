"""Text in a CSV file that a spreadsheet would take for a formula, and run."""

import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.notes import note

_STARTS = [b"=", b"+", b"-", b"@", b"\t", b"\r"]


def guard_formulas(rows: pa.Table, escape: bool | None) -> pa.Table:
    """`rows` with `'` before each formula if `escape`. If that is `None`, the run warns of them."""
    if escape is False:
        return rows
    header = pa.chunked_array([rows.column_names], pa.string())
    names = _guarded(header, "The header", escape).to_pylist()
    columns = [
        _guarded(column, f"Column `{name}`", escape) if column.type == pa.string() else column
        for name, column in zip(rows.column_names, rows.columns, strict=True)
    ]
    return pa.table(columns, names)


def _guarded(text: pa.ChunkedArray, place: str, escape: bool | None) -> pa.ChunkedArray:
    is_formula = pc.is_in(pc.binary_slice(text.cast(pa.binary()), 0, 1), pa.array(_STARTS))
    if not pc.any(is_formula).as_py():
        return text
    if escape:
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    note(
        f"{place} has text that starts like a formula (= + - @), which a spreadsheet would run. "
        "Set `export.escape_formulas` to true to put ' before it, or to false to keep it."
    )
    return text
