import pytest

from spillflow.engine import Executor, Task
from tests.support import partitioned


@pytest.mark.parametrize(("room", "kept"), [(1, 0), (2, 2), (5, 5), (20, 8)])
def test_partitions_are_kept_unless_only_a_small_share_would_be(room, kept):
    table = partitioned({"x": range(800)}, 8)
    executor = Executor("cpu", cache_size=room * table.parts[0].nbytes)
    cached = table.cached(executor, "")
    assert sum(isinstance(part.source, Task) for part in cached.parts) == kept
    assert cached.to_arrow(executor)["x"].to_pylist() == list(range(800))


@pytest.mark.parametrize(
    ("backend", "regroups", "quick", "parts"),
    [
        ("cpu", False, True, 1),
        ("cpu", True, True, 16),
        ("gpu", False, True, 16),
        ("gpu", True, False, 16),
        ("gpu", True, True, 8),
    ],
)
def test_sources_are_cut_for_the_threads_that_help(backend, regroups, quick, parts):
    executor = Executor(backend, workers=2, threads=8)
    with executor.regrouping(regroups):
        assert executor.least_parts(5 * 2**30, 2**30, quick) == parts
