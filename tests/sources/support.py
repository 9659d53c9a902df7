"""Helpers for tests of ingest."""

import copy
import random
import struct

import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.config.source import SourceConfig
from spillflow.sources import open_source


def scanned(path, **options):
    return open_source(SourceConfig(path=str(path), **options))


def read(executor, path, **options):
    """The whole source, after checking each partition against what was promised of it.

    Text is also read by workers that have room to keep the rows that they check.
    """
    source = scanned(path, **options)
    opened = source.open(executor)
    rows = collect(executor, opened)
    if source.provisional and not executor.cache_size:
        roomy = copy.copy(executor)
        roomy.cache_size = 2**30
        again = source.open(roomy)
        assert (again.guesses, again.file_rows) == (opened.guesses, opened.file_rows)
        assert repr(collect(roomy, again).to_pylist()) == repr(rows.to_pylist())
    return rows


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


def float_spellings(count):
    chance = random.Random(3)
    any_bits = (struct.unpack("d", chance.randbytes(8))[0] for _ in range(count))
    return [
        *map(repr, any_bits),
        *(repr(chance.random()) for _ in range(count)),
        *(f"{chance.uniform(-999, 999):.2f}" for _ in range(count)),
        *(f"{chance.random():.30f}" for _ in range(count)),
        *["0", "-0.0", "9007199254740993", "5e-324", "1.7976931348623157e308", "+.5", "1.", "1E23"],
    ]
