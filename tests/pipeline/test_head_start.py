"""Handing a command's plan and cluster to its flow."""

import contextlib
from types import SimpleNamespace

import pytest

from spillflow.core.errors import SpillflowError
from spillflow.pipeline import head_start as module
from spillflow.pipeline.head_start import cluster_for, head_start, ready_plan
from spillflow.pipeline.load import load_pipeline


@pytest.fixture
def clusters(monkeypatch):
    """Stand-ins, in the order that they were asked for."""
    made = SimpleNamespace(all=[], before=lambda say: None)

    @contextlib.contextmanager
    def provision(config, timeout, say):
        made.before(say)
        made.all.append(cluster := SimpleNamespace(claim=None, closed=False))
        yield cluster
        cluster.closed = True

    monkeypatch.setattr(module, "provision_cluster", provision)
    return made


@pytest.fixture
def plan(cpu_project):
    cpu_project.add("a", x=[1])
    return cpu_project.plan()


@pytest.mark.parametrize("changed", [False, True])
def test_the_flow_takes_both_unless_the_file_has_changed(cpu_project, plan, clusters, changed):
    with head_start(plan):
        if changed:
            cpu_project.configure(cluster={"threads_per_worker": 1})
        loaded = load_pipeline(cpu_project.file, date=plan.pipeline.date)
        assert ready_plan(loaded) is (None if changed else plan)
        with cluster_for(loaded, print) as cluster:
            assert (cluster is clusters.all[changed], cluster.closed) == (True, False)
    assert [each.closed for each in clusters.all] == [True] * (1 + changed)


def test_the_flow_itself_queues_for_a_busy_cluster(plan, clusters):
    clusters.before, said = lambda say: say("Waiting."), []
    with head_start(plan), cluster_for(plan.pipeline, said.append):
        assert (said, len(clusters.all)) == (["Waiting."], 1)


def test_a_failure_to_start_is_raised_in_the_flow(plan, clusters):
    def fail(say):
        raise SpillflowError("The cluster did not start")

    clusters.before = fail
    with head_start(plan), pytest.raises(SpillflowError, match="did not start"):
        cluster_for(plan.pipeline, print).__enter__()
