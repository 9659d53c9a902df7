"""Workers that do not start, or that go away."""

import dataclasses
import importlib
import os
import signal
import sys
import threading

import dask.config
import psutil
import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from spillflow.cluster import start
from spillflow.cluster.devices import resolve_gpu_request
from spillflow.cluster.replacement import ReplacementPlugin, expect_replacements
from spillflow.cluster.spec import size_cluster
from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import SpillflowError
from spillflow.engine import watchdog
from tests.cluster.support import RMMSetup, running
from tests.project import Project


@pytest.fixture
def executor():
    with running(gpus=0, cpu_workers=1) as made:
        yield made


def lose_workers(executor):
    cluster = executor.client.cluster
    cluster.scale(0)
    cluster.sync(cluster._correct_state)
    assert not executor.client.nthreads()


def test_a_run_whose_workers_never_return_ends_and_says_why(executor, tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "SECONDS_WITHOUT_WORKERS", 0.5)
    project = Project(tmp_path, executor)
    project.add("a", x=[1, 2])
    lose_workers(executor)
    with pytest.raises(SpillflowError, match=r"has had no workers for 0\.5 s"):
        project.run()
    assert not project.output.exists()


def test_a_cluster_closes_though_a_killed_worker_is_slow_to_vanish(monkeypatch):
    with running(gpus=0, cpu_workers=1) as executor:
        (pid,) = executor.client.run(os.getpid).values()
        (nanny,) = executor.client.cluster.workers.values()

        async def kill_slowly():
            threading.Timer(1.5, os.kill, (pid, signal.SIGKILL)).start()

        monkeypatch.setattr(nanny.process.process, "kill", kill_slowly)
        monkeypatch.setattr(nanny.process.child_stop_q, "put", lambda _: None)
    assert not psutil.pid_exists(pid)


def test_code_that_a_worker_lacks_fails_its_task_and_not_the_worker(
    executor, tmp_path, monkeypatch
):
    (tmp_path / "only_here.py").write_text("def answer(backend):\n    return 42\n")
    monkeypatch.syspath_prepend(tmp_path)
    task = executor.task("lacking", importlib.import_module("only_here").answer)
    before = executor.client.run(os.getpid)
    with pytest.raises(SpillflowError, match=r"cannot load the code.*No module named 'only_here'"):
        executor.compute([task], "")
    del sys.modules["only_here"]
    assert executor.client.run(os.getpid) == before
    assert executor.compute([executor.task("one", lambda _: 1)], "") == [1]


def test_a_slow_task_is_not_taken_for_a_lost_worker(executor, monkeypatch):
    monkeypatch.setattr(watchdog, "SECONDS_WITHOUT_WORKERS", 0.5)
    slow = executor.task("slow", lambda _: threading.Event().wait(2.5))
    assert executor.compute([slow], "") == [False]


def test_a_result_that_was_lost_is_waited_for_until_it_is_back(executor):
    held = executor.persist([executor.task("one", lambda _: 1)], "")
    lose_workers(executor)
    executor.client.cluster.scale(1)
    executor.wait(held, "")
    assert any(executor.client.who_has().values())
    assert executor.fetch(held) == [1]


def test_a_killed_worker_is_replaced_however_long_that_takes(monkeypatch):
    monkeypatch.setattr(watchdog, "SECONDS_WITHOUT_WORKERS", 30)
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}),
        running(gpus=0, cpu_workers=1) as executor,
    ):
        process_id = executor.task("id", lambda _: os.getpid())
        (first,) = executor.client.run(os.getpid).values()
        psutil.Process(first).kill()
        assert executor.compute([process_id], "") != [first]


class NoRoom(WorkerPlugin):
    def setup(self, worker):
        if worker.name == 1:
            raise MemoryError("no room for the pool")


class ScaledLater(LocalCluster):
    """Starts its workers in the background, as dask-cuda's does."""

    def __init__(self, n_workers, **options):
        super().__init__(n_workers=0, plugins=[NoRoom()], **options)
        self.scale(n_workers)
        while len(self.workers) < n_workers:
            threading.Event().wait(0.05)


def test_one_worker_that_fails_in_the_background_fails_the_start(monkeypatch):
    monkeypatch.setattr(start, "LocalCluster", ScaledLater)
    with (
        pytest.raises(SpillflowError, match="did not start: no room for the pool"),
        running(gpus=0, cpu_workers=2),
    ):
        pass


def test_only_a_restarted_worker_counts_as_a_replacement():
    def is_replacement(dask_worker):
        return dask_worker.plugins[ReplacementPlugin.name].is_replacement

    options = {"plugins": [ReplacementPlugin(RMMSetup())], "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        expect_replacements(cluster)
        assert list(client.run(is_replacement).values()) == [False]
        client.restart()
        assert list(client.run(is_replacement).values()) == [True]


@pytest.mark.gpu
def test_a_gpu_that_has_filled_up_since_it_was_measured_fails_the_start():
    config = ClusterConfig(gpus=1)
    gpus = resolve_gpu_request(config).candidates[:1]
    spec = size_cluster(config, [dataclasses.replace(gpus[0], free=2 * gpus[0].total)])
    with (
        pytest.raises(SpillflowError, match=r"(?i)did not start: .*out.of.memory"),
        start.start_cluster(config, spec, gpus),
    ):
        pass
