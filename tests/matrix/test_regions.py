import errno
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from spillflow.matrix.regions import is_in_memory, region_writer


@pytest.mark.parametrize("mapped", [False, True])
def test_threads_fill_regions_that_share_pages(tmp_path, mapped):
    path, content = tmp_path / "file", memoryview(os.urandom(30_000))
    path.write_bytes(bytes(len(content)))
    edges = [0, 128, 128, 5000, 5001, 20_000, len(content)]

    def fill(start, stop):
        with region_writer(str(path), start, stop - start, mapped) as save:
            for at in range(start, stop, 3000):
                save(at - start, content[at : min(stop, at + 3000)])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(fill, edges, edges[1:]))
    assert path.read_bytes() == content


def test_a_map_is_not_touched_where_there_is_no_space(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", refuse)
    (path := tmp_path / "file").write_bytes(bytes(4))
    with pytest.raises(OSError, match="No space"), region_writer(str(path), 0, 4, True) as save:
        save(0, memoryview(b"data"))
    assert path.read_bytes() == bytes(4)


def test_the_nearest_mount_says_whether_a_file_is_in_memory(tmp_path, monkeypatch):
    kinds = {"/": "ext4", tmp_path.resolve(): "tmpfs", tmp_path.resolve() / "far": "nfs"}
    mounts = [SimpleNamespace(mountpoint=str(at), fstype=kind) for at, kind in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    paths = tmp_path / "near" / "a.npy", tmp_path / "far" / "a.npy", tmp_path.parent / "a.npy"
    assert list(map(is_in_memory, paths)) == [True, False, False]
