"""A source in words and rows, as `spillflow peek` shows it."""

import datetime as dt
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from dask.utils import format_bytes

from spillflow.backend import get_backend
from spillflow.core.types import type_name
from spillflow.sources.base import FileSource, OpenedSource

_WIDEST_CELL = 32
_GAP = "  "


def printable(text: str) -> str:
    """`text` on one line, without anything that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def describe(scan: FileSource, opened: OpenedSource | None = None) -> str:
    """The size, the columns and each guess: by the sample, or by all rows if `opened`."""
    schema = scan.schema if opened is None else opened.source_schema
    rows = scan.rows if opened is None else sum(opened.file_rows)
    guesses = scan.guesses if opened is None else opened.guesses
    facts = [scan.describe()]
    facts += [] if rows is None else [f"{rows:,} rows"]
    facts += [f"{len(schema):,} columns", f"about {format_bytes(scan.decoded_bytes)} decoded"]
    if opened is not None and opened.malformed_rows:
        facts.append(f"and {opened.malformed_rows:,} malformed rows that a run would quarantine")

    names = [printable(name) for name in schema.names]
    width = min(_WIDEST_CELL, max(map(len, names)))
    provisional = scan.provisional and opened is None
    lines = [", ".join(facts), ""]
    lines.append("Columns (provisional; --all confirms them):" if provisional else "Columns:")
    lines += [
        f"  {name:<{width}}  {printable(type_name(kind))}"
        for name, kind in zip(names, schema.types, strict=True)
    ]
    if guesses:
        lines += ["", "Guesses (override one with --set KEY=VALUE, or under `source:`):"]
        lines += [f"  {printable(guess)}" for guess in guesses]
    return "\n".join(lines)


def iter_partitions(opened: OpenedSource) -> Iterator[pa.Table]:
    """All rows, read in this process one partition at a time."""
    table = opened.table
    for part in table.parts:
        assert callable(part.source)
        yield part.source(get_backend("cpu"), table.schema.names).to_arrow()


def _values(column: pa.ChunkedArray) -> list[Any]:
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):  # A time that Python's own types cannot hold.
        return list(column.cast(pa.string()).to_pylist())


def _plain(value: Any) -> str:
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)


def json_lines(table: pa.Table, escaped: bool) -> Iterator[str]:
    """One object a row. Times are ISO text, decimals text, and binary values hex."""
    encode = json.JSONEncoder(ensure_ascii=escaped, default=_plain).encode
    for row in zip(*map(_values, table.columns), strict=True):
        yield encode(dict(zip(table.column_names, row, strict=True))) + "\n"


def _cell(value: Any) -> str:
    if value is None or isinstance(value, bool | list | dict):
        text = json.dumps(value, ensure_ascii=False, default=_plain)
    else:
        text = _plain(value)
    return printable(text[: _WIDEST_CELL - 3] + "..." if len(text) > _WIDEST_CELL else text)


def grid(table: pa.Table, width: int | None) -> Iterator[str]:
    """The rows under their names, in as many bands of columns as `width` calls for."""
    bands: list[list[list[str]]] = [[]]
    used = 0
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = [_cell(name), *map(_cell, _values(column))]
        own = max(map(len, cells))
        if width is not None and used and used + own > width:
            bands.append([])
            used = 0
        bands[-1].append([cell.ljust(own) for cell in cells])
        used += own + len(_GAP)
    for number, band in enumerate(bands):
        yield from [""] * bool(number)
        yield from (_GAP.join(cells).rstrip() for cells in zip(*band, strict=True))
