"""Waiting for tasks while workers come and go."""

import threading

import pytest

from spillflow.engine import waiting
from spillflow.errors import SpillflowError
from tests.cluster.support import running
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
    monkeypatch.setattr(waiting, "SECONDS_WITHOUT_WORKERS", 0.5)
    project = Project(tmp_path, executor)
    project.add("a", x=[1, 2])
    lose_workers(executor)
    with pytest.raises(SpillflowError, match=r"has had no workers for 0\.5 s"):
        project.run()
    assert not project.output.exists()


def test_a_slow_task_is_not_taken_for_a_lost_worker(executor, monkeypatch):
    monkeypatch.setattr(waiting, "SECONDS_WITHOUT_WORKERS", 0.5)
    slow = executor.task("slow", lambda _: threading.Event().wait(2.5))
    assert executor.compute([slow], "") == [False]


def test_a_result_that_was_lost_is_waited_for_until_it_is_back(executor):
    held = executor.persist([executor.task("one", lambda _: 1)], "")
    lose_workers(executor)
    executor.client.cluster.scale(1)
    executor.wait(held, "")
    assert any(executor.client.who_has().values())
    assert executor.fetch(held) == [1]
