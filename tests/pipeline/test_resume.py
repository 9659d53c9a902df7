import errno
import shutil
from types import SimpleNamespace

import pytest
from distributed import KilledWorker

from spillflow.core.errors import ConfigError, InputError, QualityError
from spillflow.pipeline import table_plan
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.retries import is_transient
from spillflow.pipeline.session import exclusive, plan_with_retries, run_pipeline
from spillflow.quality.gate import GateRunner
from spillflow.report.progress import Reporter
from spillflow.runtime import Execution
from tests.project import CATEGORIFY, NOT_NULL
from tests.support import runtime_of


def broken(*_, **__):
    raise RuntimeError("broken")


@pytest.fixture
def failed(project, monkeypatch):
    """A project whose run failed while writing."""
    project.add("a", x=[None, *range(500), None], c=["bad", *"pqq" * 166, "p", "q", "bad"])
    project.configure(
        validate={"on_failure": "quarantine", "expectations": [NOT_NULL]}, transform=[CATEGORIFY]
    )
    with monkeypatch.context() as patch:
        patch.setattr(Execution, "write", broken)
        with pytest.raises(RuntimeError, match="broken"):
            project.run()
    assert not project.output.exists()
    return project


def test_finished_stages_are_not_repeated_even_on_other_partitions(failed, monkeypatch):
    monkeypatch.setattr(GateRunner, "check_source", broken)
    monkeypatch.setattr(Execution, "fit", broken)
    failed.executor.part_size = 1000
    summary = failed.run()
    assert (summary.resumed, summary.rows.quarantined) == (["validate", "transform"], 2)
    assert failed.column("x") == list(range(500))
    assert failed.column("c")[:3] == [4, 3, 3]
    assert not failed.leftovers()


@pytest.mark.parametrize(
    ("change", "resumed"),
    [
        (lambda project, _: project.add("a", x=[1], c=["p"]), []),
        (lambda project, _: project.configure(transform=[]), []),
        (lambda _, patch: patch.setattr("spillflow.pipeline.table_plan.__version__", "99"), []),
        (lambda project, _: shutil.rmtree(project.root / ".out.spillflow"), []),
        (lambda project, _: next(project.root.rglob("vocabulary-*")).unlink(), ["validate"]),
        (lambda project, _: next(project.root.rglob("*.npy")).unlink(), ["transform"]),
    ],
    ids=["data", "config", "release", "all gone", "state gone", "quarantine gone"],
)
def test_a_stage_is_repeated_if_anything_changed_or_is_gone(failed, monkeypatch, change, resumed):
    change(failed, monkeypatch)
    assert failed.run().resumed == resumed
    assert None not in failed.column("x")
    assert not failed.leftovers()


def test_a_run_that_queued_plans_again(cpu_project):
    cpu_project.configure(export={"mode": "append"}).add("a", x=[1])
    stale = cpu_project.plan()
    cpu_project.run()
    assert run_pipeline(stale, runtime_of(cpu_project.executor)).status == "up to date"
    assert cpu_project.column("x") == [1]


def test_an_input_that_changes_during_the_run_publishes_nothing(cpu_project, monkeypatch):
    cpu_project.add("a", x=[1])
    write = Execution.write

    def write_and_change(*arguments):
        written = write(*arguments)
        cpu_project.add("a", x=[1, 2])
        return written

    monkeypatch.setattr(Execution, "write", write_and_change)
    with pytest.raises(InputError, match="changed during the run"):
        cpu_project.run()
    assert not cpu_project.output.exists()


def caused_by(cause):
    error = InputError("cannot read")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ConnectionResetError(), True),
        (caused_by(OSError(errno.EIO, "I/O error")), True),
        (KilledWorker("task", None, 3), True),
        (OSError(errno.ENOSPC, "full"), False),
        (caused_by(FileNotFoundError()), False),
        (ConfigError("typo"), False),
        (QualityError("gate"), False),
        (ZeroDivisionError(), False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_only_transient_errors_are_worth_a_retry(error, expected):
    assert is_transient(error) == expected


def test_planning_is_retried_with_doubling_waits(cpu_project, monkeypatch):
    cpu_project.add("a", x=[1])
    failures, waits = [TimeoutError(), ConnectionResetError()], []
    listing = table_plan.find_input

    def flaky(source):
        if failures:
            raise failures.pop()
        return listing(source)

    monkeypatch.setattr(table_plan, "find_input", flaky)
    monkeypatch.setattr("spillflow.pipeline.retries.time", SimpleNamespace(sleep=waits.append))
    assert plan_with_retries(load_pipeline(cpu_project.file), Reporter()).source.rows == 1
    assert waits == [5, 10]


def test_an_export_that_is_retried_after_its_commit_publishes_once(cpu_project, monkeypatch):
    cpu_project.configure(export={"mode": "append"}).add("a", x=[1])
    made = cpu_project.plan()
    publish = made.destination.publish

    def publish_and_lose_the_answer(*arguments):
        publish(*arguments)
        raise ConnectionResetError

    monkeypatch.setattr(made.destination, "publish", publish_and_lose_the_answer)
    with exclusive(made, runtime_of(cpu_project.executor), Reporter()) as running:
        for stage in (running.ingest, running.validate, running.transform):
            stage()
        with pytest.raises(ConnectionResetError):
            running.export()
        assert running.export().number == 1
    assert cpu_project.column("x") == [1]
