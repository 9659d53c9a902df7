"""How many tasks move the rows, and that the rows arrive in order."""

from collections import Counter

import dask.config
import pyarrow as pa
import pytest
from dask.utils import key_split
from distributed import get_worker

from spillflow.backend import Frame
from spillflow.engine import Executor
from spillflow.engine.derived import unchanged
from spillflow.engine.exchange import TARGET, exchange
from spillflow.engine.tasks import graph_of
from tests.cluster.support import running
from tests.support import partitioned


@pytest.mark.parametrize(
    ("workers", "cache", "count", "tasks"),
    [
        (1, 0, 40, {"piece": 40}),
        (1, 0, 70, {"piece": 140, "relay": 70}),
        (2, 0, 8, {"piece": 64}),
        (2, 8, 8, {"parcel": 16, "piece": 8}),
        (3, 40, 40, {"parcel": 120, "piece": 40}),
        (3, 70, 70, {"parcel": 210, "piece": 700, "relay": 70}),
    ],
)
def test_pieces_for_one_worker_share_a_task(backend_name, workers, cache, count, tasks):
    executor = Executor(backend_name, workers=workers, part_size=2**20, cache_size=cache * 2**20)
    numbers = range(5 * count)
    targets = pa.array([n * 3 % count for n in numbers], pa.int32())
    table = partitioned({"n": numbers, TARGET: targets}, count)
    frames = table.map(executor, "read", unchanged, table.schema.names)
    arrivals = exchange(executor, frames, count, Frame.to_arrow)
    names = Counter(map(key_split, graph_of(arrivals)))
    assert {name: names[name] for name in ("parcel", "piece", "relay") if names[name]} == tasks
    found = [each["n"].to_pylist() for each in executor.compute(arrivals, "")]
    assert found == [[n for n in numbers if n * 3 % count == target] for target in range(count)]


def test_targets_are_dealt_to_the_workers_in_turn():
    targets = pa.array([n % 6 for n in range(30)], pa.int32())
    table = partitioned({"n": range(30), TARGET: targets}, 3)
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),  # it goes by the clock
        running(gpus=0, cpu_workers=2) as executor,
    ):
        executor.part_size = 2**20
        frames = table.map(executor, "read", unchanged, table.schema.names)
        arrivals = exchange(executor, frames, 6, lambda f: (get_worker().address, f.rows))
        homes = sorted(executor.client.nthreads())
        assert executor.compute(arrivals, "") == [(home, 5) for home in homes * 3]
