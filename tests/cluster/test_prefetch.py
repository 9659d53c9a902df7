"""On a cluster, a join's other table is read during ingest."""

import gc
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow.core.errors import InputError
from spillflow.engine import Executor
from spillflow.ops import join
from spillflow.ops.joins import strategy
from spillflow.pipeline.session import exclusive
from spillflow.report.progress import Reporter
from tests.project import CATEGORIFY, Project
from tests.support import assert_tables_equal, runtime_of

STEPS = [
    {"op": "join", "source": "shops", "on": "shop", "how": "inner", "where": "size > 2"},
    CATEGORIFY,
    {"op": "join_external", "df_ext": "towns", "on": "town"},
    {"op": "select", "columns": ["shop", "c", "people"]},
]


def joining(root, executor, steps=STEPS):
    root.mkdir(exist_ok=True)
    shops = {"shop": [*range(9), None], "town": [*"abc" * 3, "a"], "size": range(10)}
    pq.write_table(pa.table({**shops, "unused": range(10)}), root / "shops.parquet", 4)
    pq.write_table(pa.table({"town": [*"ab"], "people": [10, 20]}), root / "towns.parquet")
    project = Project(root, executor)
    project.add("a", shop=[None, *range(11)], c=[*"pqq" * 4])
    sources = {name: {"path": f"{name}.parquet", "part_size": 100} for name in ("shops", "towns")}
    return project.configure(sources=sources, transform=steps)


@pytest.fixture
def begun(monkeypatch):
    """The columns of each other table whose reading has begun."""
    columns, begin = [], strategy.start_build_side

    def spy(*arguments):
        holding = begin(*arguments)
        columns.append([name.rpartition("__")[2] for name in holding.schema.names])
        return holding

    for module in (join, strategy):
        monkeypatch.setattr(module, "start_build_side", spy)
    return columns


def stages(project):
    plan = project.plan()
    return exclusive(plan, runtime_of(project.executor), Reporter())


def test_each_table_is_read_once_from_ingest_on_and_only_as_needed(workers, tmp_path, begun):
    with stages(joining(tmp_path, workers)) as run:
        run.ingest()
        assert begun == [["shop", "town"], ["town", "people"]]
        run.validate()
        run.transform()
        assert run.export().rows.written == 6
    assert len(begun) == 2


def test_a_table_that_the_workers_could_not_keep_waits_for_its_step(
    workers, tmp_path, begun, monkeypatch
):
    project = joining(tmp_path, workers)
    plan = project.plan()
    room = plan.source.decoded_bytes + 2 * plan.side_sources["towns"].decoded_bytes
    monkeypatch.setattr(workers, "cache_size", room)
    with stages(project) as run:
        run.ingest()
        assert begun == [["town", "people"]]
        run.validate()
        run.transform()
        assert run.export().rows.written == 6


@pytest.mark.parametrize("limit", [None, 1], ids=["broadcast", "shuffled"])
def test_the_rows_are_those_of_a_run_without_a_cluster(workers, tmp_path, limit):
    steps = [{**STEPS[0], "broadcast_limit": limit}, *STEPS[1:]]
    ahead = joining(tmp_path / "ahead", workers, steps)
    alone = joining(tmp_path / "alone", Executor("cpu"))
    ahead.run()
    alone.run()
    assert ahead.column("people") == [10, 20, None] * 2
    assert_tables_equal(ahead.table(), alone.table())


def test_a_failed_read_fails_its_step_and_a_retry_reads_again(workers, tmp_path, begun):
    with stages(joining(tmp_path, workers)) as run:
        file, away = tmp_path / "shops.parquet", tmp_path / "away"
        file.rename(away)
        run.ingest()
        run.validate()
        with pytest.raises(InputError, match=r"shops\.parquet"):
            run.transform()
        away.rename(file)
        run.transform()
        assert run.export().rows.written == 6
    assert begun.count(["shop", "town"]) == 2


def test_nothing_stays_on_the_workers(workers, tmp_path):
    joining(tmp_path, workers).run()
    gc.collect()
    deadline = time.monotonic() + 10
    while (held := workers.client.who_has()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not held
