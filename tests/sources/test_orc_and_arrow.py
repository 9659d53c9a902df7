import datetime as dt
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.orc as orc
import pytest

from spillflow.core.errors import InputError
from tests.sources.support import collect, read, scanned, took_the_host, write
from tests.support import assert_tables_equal

COUNT = 3000
DATA = pa.table(
    {
        "n": range(COUNT),
        "s": [None if i % 5 == 0 else f"é{i}" for i in range(COUNT)],
        "tags": [[i] * (i % 3) for i in range(COUNT)],
        "money": pa.array([Decimal(i) / 4 for i in range(COUNT)], pa.decimal128(8, 2)),
        "day": [dt.date(2024, 1, 1 + i % 28) for i in range(COUNT)],
    }
)


def write_arrow(path, data, new=pa.ipc.new_file, **options):
    with new(path, data.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(data, 1000)
    return path


@pytest.mark.parametrize("part_size", [20_000, 10**7])
def test_orc(executor, tmp_path, part_size):
    orc.write_table(DATA, tmp_path / "data", batch_size=500, stripe_size=1)
    assert orc.ORCFile(tmp_path / "data").nstripes > 1
    found = scanned(tmp_path, part_size=part_size)
    assert (found.format, found.rows) == ("orc", COUNT)
    assert_tables_equal(found.head(5), DATA[:5])
    opened = found.open(executor)
    assert_tables_equal(collect(executor, opened), DATA)
    assert max(part.nbytes for part in opened.table.parts) <= part_size * 1.1


def test_orc_timestamps_are_decoded_on_the_host(executor, tmp_path):
    data = pa.table({"a.b": [1], "at": pa.array([dt.datetime(2024, 1, 31, 5)], pa.timestamp("ns"))})
    orc.write_table(data, tmp_path / "a.orc")
    assert_tables_equal(read(executor, tmp_path), data)
    took_the_host(executor, "ORC timestamps")


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("part_size", [20_000, 10**7])
def test_arrow(executor, tmp_path, new, part_size):
    coded = DATA.set_column(1, "s", DATA["s"].dictionary_encode())
    path = write_arrow(tmp_path / "data", coded, new, compression="zstd")
    assert_tables_equal(read(executor, path, part_size=part_size), DATA)
    some = scanned(path).open(executor, ["day", "n"])
    assert_tables_equal(collect(executor, some), DATA.select(["n", "day"]))
    took_the_host(executor, "Arrow files")


def test_truncated_files_are_named(executor, tmp_path):
    orc.write_table(DATA, tmp_path / "a.orc")
    write_arrow(tmp_path / "b.arrow", DATA)
    write_arrow(tmp_path / "c.arrows", DATA, pa.ipc.new_stream)
    for path in tmp_path.iterdir():
        write(path, path.read_bytes()[:-500])
        with pytest.raises(InputError, match=f"{path.name} is truncated, corrupt or not"):
            read(executor, path)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "which Parquet cannot hold"),
        (pa.array([json.loads("[" * 33 + "1" + "]" * 33)]), "nested deeper than the limit of 32"),
    ],
)
def test_unsupported_columns_are_refused_at_once(tmp_path, values, words):
    with pytest.raises(InputError, match=f"Column `v` of .*{words}"):
        scanned(write_arrow(tmp_path / "a.arrow", pa.table({"v": values})))
