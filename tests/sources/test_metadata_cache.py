import os
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spillflow
from spillflow.sources.columnar import cache
from spillflow.sources.columnar.parquet import Parquet


@pytest.fixture
def footers_read(monkeypatch):
    paths, read = [], Parquet.footer
    monkeypatch.setattr(Parquet, "footer", lambda s, file: paths.append(file.path) or read(s, file))
    return paths


def large(path):
    rows = spillflow.Dataset(path, cpu=True)
    return spillflow.query("SELECT x FROM t WHERE x > 5", t=rows).to_arrow()["x"].to_pylist()


def test_metadata_is_read_again_only_once_the_file_changes(tmp_path, monkeypatch, footers_read):
    monkeypatch.setattr(cache, "_SETTLED_NANOSECONDS", 0)
    pq.write_table(pa.table({"x": [1, 2]}), path := tmp_path / "a.parquet", compression="none")
    before = path.stat()
    assert (large(path), large(path), len(footers_read)) == ([], [], 1)
    time.sleep(0.05)  # a tick of the file system's clock
    pq.write_table(pa.table({"x": [1, 9]}), path, compression="none")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert (large(path), len(footers_read)) == ([9], 2)


def test_a_file_that_has_only_just_changed_is_not_cached(tmp_path, monkeypatch, footers_read):
    monkeypatch.setattr(cache, "_SETTLED_NANOSECONDS", 3600 * 10**9)
    pq.write_table(pa.table({"x": [7]}), path := tmp_path / "a.parquet")
    assert (large(path), large(path), len(footers_read)) == ([7], [7], 2)
