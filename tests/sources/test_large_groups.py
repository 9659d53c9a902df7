"""A row group, stripe or record batch that is many times a partition's size."""

from functools import partial

import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet
import pytest

from spillflow.backend import get_backend
from spillflow.engine import Executor
from spillflow.sources.columnar.parquet import Parquet
from tests.sources.support import scanned

COUNT, PART_SIZE = 5000, 150_000
TEXT = [f"{i:0200}" for i in range(COUNT)]
DATA = pa.table({"n": range(COUNT), "s": TEXT, "tags": [[each[-50:]] for each in TEXT]})
WRITERS = {
    "parquet": pyarrow.parquet.write_table,
    "orc": pyarrow.orc.write_table,
    "arrow": partial(pyarrow.feather.write_feather, compression="zstd"),
    "plain arrow": partial(pyarrow.feather.write_feather, compression="uncompressed"),
}


def partitions(write, path):
    write(DATA, str(path))
    parts = scanned(path, part_size=PART_SIZE).open(Executor("cpu")).table.parts
    assert len(parts) > 5
    return parts


def read(part):
    return part.source(get_backend("cpu"), DATA.column_names).to_arrow()


@pytest.mark.parametrize("format", WRITERS)
def test_a_partition_keeps_only_its_own_rows_in_memory(tmp_path, format):
    tables = list(map(read, partitions(WRITERS[format], tmp_path / "data")))
    assert pa.concat_tables(tables).to_pydict() == DATA.to_pydict()
    assert max(table.get_total_buffer_size() for table in tables) <= PART_SIZE * 1.1


def test_parquet_is_decoded_no_more_than_a_partition_at_a_time(tmp_path, monkeypatch):
    parts = partitions(WRITERS["parquet"], tmp_path / "data")
    batches, sizes = Parquet.batches, []

    def measured(*arguments):
        for batch in batches(*arguments):
            sizes.append(batch.nbytes)
            yield batch

    monkeypatch.setattr(Parquet, "batches", measured)
    assert sum(len(read(part)) for part in parts) == COUNT
    assert max(sizes) <= PART_SIZE * 1.1
