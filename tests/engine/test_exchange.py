"""How many tasks move the rows, and that the rows arrive in order."""

from collections import Counter

import pyarrow as pa
import pytest
from dask.utils import key_split

from spillflow.backend import Frame
from spillflow.engine import Executor
from spillflow.engine.derived import unchanged
from spillflow.engine.exchange import TARGET, exchange
from spillflow.engine.tasks import graph_of
from tests.support import partitioned


@pytest.mark.parametrize(
    ("workers", "count", "pieces", "relays"), [(1, 40, 40, 0), (2, 8, 64, 0), (1, 70, 140, 70)]
)
def test_one_worker_needs_no_task_for_each_piece(backend_name, workers, count, pieces, relays):
    executor, numbers = Executor(backend_name, workers=workers), range(5 * count)
    targets = pa.array([n * 3 % count for n in numbers], pa.int32())
    table = partitioned({"n": numbers, TARGET: targets}, count)
    frames = table.map(executor, "read", unchanged, table.schema.names)
    arrivals = exchange(executor, frames, count, Frame.to_arrow)
    names = Counter(map(key_split, graph_of(arrivals)))
    assert (names["piece"], names["relay"]) == (pieces, relays)
    found = [each["n"].to_pylist() for each in executor.compute(arrivals, "")]
    assert found == [[n for n in numbers if n * 3 % count == target] for target in range(count)]
