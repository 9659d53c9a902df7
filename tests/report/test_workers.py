"""Each worker's times, and the bytes that pass through the flow process."""

import itertools
import os
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client

from spillflow.backend import timing
from spillflow.engine import Executor
from spillflow.report.traffic import TrafficMeter
from tests.project import Project

MB = 10**6


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1"}
    with Client(dashboard_address="127.0.0.1:0", set_as_default=False, **options) as made:
        yield made


def test_a_phase_inside_another_counts_once(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    with timing.timed_task("owner", "compute"), timing.phase("unload"), timing.phase("load"):
        pass
    assert timing.take_seconds("owner") == {"load": 1, "compute": 2, "unload": 2}
    assert timing.take_seconds("owner") == {"load": 0, "compute": 0, "unload": 0}


def test_bytes_are_counted_once_each_way(client):
    executor = Executor("cpu", client)
    meter = TrafficMeter(executor)
    echo = executor.task("echo", partial(lambda data, _: data * 3, os.urandom(MB)))
    assert len(executor.compute([echo], "")[0]) == 3 * MB
    traffic = meter.stop()
    assert traffic.sent == pytest.approx(MB, rel=0.05)
    assert traffic.received == pytest.approx(3 * MB, rel=0.05)


def test_a_tables_rows_do_not_pass_through_the_flow_process(client, tmp_path):
    project = Project(tmp_path, Executor("cpu", client))
    project.add("a", x=np.random.default_rng(0).random(MB))
    summary = project.configure(transform=[{"op": "normalize", "columns": ["x"]}]).run()
    assert 0 < summary.traffic.sent + summary.traffic.received < MB / 2
    ((address, spent),) = summary.workers.items()
    assert list(spent) == ["load", "compute", "unload"]
    assert min(spent.values()) > 0
    page = (project.output / "_spillflow" / "report.html").read_text()
    assert address in page
    assert "The flow process sent" in page


def test_without_workers_no_bytes_are_claimed(cpu_project):
    cpu_project.add("a", x=[1])
    summary = cpu_project.run()
    assert summary.traffic is None
    assert summary.workers["this process"]["unload"] > 0
