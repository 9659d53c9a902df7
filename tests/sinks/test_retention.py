"""What is kept, what is deleted, and where a rollback leads."""

import errno

import pytest

from spillflow.core.errors import ConfigError
from spillflow.sinks import retention
from spillflow.sinks.base import CommitError
from spillflow.sinks.choose import existing_output
from spillflow.sinks.rollback import roll_back
from tests.sinks.support import Output, interrupt, on_another_machine


def step_back(output):
    return roll_back(existing_output(output.path), None, 0, print).number


@pytest.mark.parametrize("keep_versions", [1, 2])
def test_a_rejected_version_never_comes_back(output, keep_versions):
    output.project.configure(export={"keep_versions": keep_versions})
    output.publish("a", 1)
    output.publish("a", 2, 2)
    assert step_back(output) == 1
    assert output.publish("a", 3, 3, 3).version == 3
    assert (step_back(output), output.rows()) == (1, [1])
    with pytest.raises(ConfigError, match="no version before 1"):
        step_back(output)


def test_a_version_that_has_lost_a_file_is_not_restored(cpu_project):
    output = Output(cpu_project, str(cpu_project.output), False)
    output.publish("a", 1)
    output.publish("a", 2, 2)
    next(cpu_project.root.glob(".out.spillflow/versions/*/part-*")).unlink()
    with pytest.raises(ConfigError, match=r"Version 1 .* cannot be restored: `part-"):
        step_back(output)
    assert output.rows() == [2, 2]


def test_pruning_leaves_a_file_that_no_manifest_names(cpu_project):
    output = Output(
        cpu_project.configure(export={"keep_versions": 1}), str(cpu_project.output), False
    )
    output.publish("a", 1)
    output.publish("a", 2, 2)
    (next(cpu_project.root.glob(".out.spillflow/versions/*")) / "notes.txt").write_text("mine")
    output.publish("a", 3, 3, 3)
    assert [path.read_text() for path in cpu_project.root.rglob("notes.txt")] == ["mine"]
    assert len(output.data_files()) == 2


def test_a_change_between_delta_and_plain_files_is_refused(output):
    output.publish("a", 1)
    output.project.configure(export={"format": "parquet" if output.delta else "delta"})
    with pytest.raises(ConfigError, match=r"export\.format: .* another `export\.path`"):
        output.publish("a", 2, 2)
    assert output.rows() == [1]


def test_another_machine_s_uncommitted_files_are_never_deleted(remote, monkeypatch):
    remote.project.configure(export={"keep_versions": 0}).add("a", x=[1])
    with on_another_machine(remote.project.root):
        interrupt(remote, monkeypatch, "_offer")
    (theirs,) = remote.data_files()
    remote.publish("a", 2, 2)
    assert (remote.rows(), theirs in remote.data_files()) == ([2, 2], True)
    with on_another_machine(remote.project.root):
        assert remote.project.run().status == "up to date"
    assert (remote.rows(), theirs in remote.data_files()) == ([2, 2], False)


def test_a_run_that_died_after_its_commit_keeps_its_rows_when_its_version_has_expired(
    remote, monkeypatch
):
    remote.project.configure(export={"mode": "append", "keep_versions": 0}).add("a", x=[1])
    with on_another_machine(remote.project.root):
        interrupt(remote, monkeypatch, "_close_attempt")
    remote.publish("b", 2)
    remote.publish("c", 3)
    with on_another_machine(remote.project.root):
        assert remote.project.run().status == "up to date"
    assert remote.rows() == [1, 2, 3]


def test_each_run_s_report_stays_its_own(output, monkeypatch):
    monkeypatch.setattr(retention, "_KEPT_REPORTS", 2)
    output.project.configure(export={"keep_versions": 0})
    first = output.publish("a", 1).report
    page = output.files.cat_file(first)
    second = output.publish("a", 2, 2).report
    assert output.files.cat_file(first) == page != output.files.cat_file(second)
    output.publish("a", 3, 3, 3)
    assert (output.files.exists(first), output.files.exists(second)) == (False, True)


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_failure_after_the_commit_does_not_say_that_nothing_was_published(delta, monkeypatch):
    kind, repair = type(delta.destination), type(delta.destination)._repair
    monkeypatch.setattr(
        kind, "_repair", lambda self: full_disk() if self.current() else repair(self)
    )
    with pytest.raises(CommitError, match=r"version 1 of .* was published") as raised:
        delta.publish("a", 1)
    assert "nothing was published" not in str(raised.value).lower()
    assert delta.rows() == [1]


def test_a_run_that_cannot_prune_has_still_published(delta, monkeypatch):
    monkeypatch.setattr(type(delta.destination), "prune", full_disk)
    summary = delta.publish("a", 1)
    assert summary.status == "published"
    assert "Old versions could not be deleted" in summary.warnings[-1]
