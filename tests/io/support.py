"""Helpers for tests of ingest."""

import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.config.source import SourceConfig
from spillflow.io import scan


def scanned(path, **options):
    return scan(SourceConfig(path=str(path), **options))


def read(executor, path, **options):
    """The whole source, after checking each partition against what was promised of it."""
    return collect(executor, scanned(path, **options).open(executor))


def collect(executor, opened):
    table = opened.table
    rows = table.to_arrow(executor)
    assert rows.schema == table.schema
    assert len(rows) == table.rows == sum(opened.file_rows)
    assert [part.first_row for part in table.parts] == [
        sum(part.rows for part in table.parts[:i]) for i in range(len(table.parts))
    ]
    return rows


def write_parquet(path, data, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(data), path, **options)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def took_the_host(executor, *words):
    """Takes the notes of a detour, which only the GPU backend makes."""
    notes = executor.notes()
    assert bool(notes) == (executor.backend == "gpu")
    assert all(any(word in note for word in words) for note in notes), notes
