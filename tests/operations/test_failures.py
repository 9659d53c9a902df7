"""Whatever ends a run, the output is one whole version, and the next run clears up."""

import contextlib
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest

from tests.project import CATEGORIFY, NOT_NULL, Project, call
from tests.servers import background, eventually

OLD, NEW = list(range(100)), list(range(1000, 1400))


def prepare(project):
    """Publishes OLD, and leaves NEW waiting in the source."""
    project.configure(
        source={"part_size": "2kB"},
        validate={"on_failure": "quarantine", "expectations": [NOT_NULL]},
        transform=[CATEGORIFY],
        run={"retry_delay": 0.1},
    )
    project.add("a", x=OLD, c=["p"] * len(OLD))
    project.run()
    project.add("a", x=[*NEW, None], c=["q"] * (len(NEW) + 1))
    return project


@pytest.fixture
def prepared(cpu_project):
    return prepare(cpu_project)


def start(project, env, *flags, log="run.log"):
    return background("spillflow", "run", project.file, *flags, log=project.root / log, env=env)


def assert_recovers(project, traps):
    eventually(lambda: not traps.processes(), "every process of the run to end", 60)
    project.run()
    assert (project.column("x"), project.leftovers()) == (NEW, [])
    assert [each.number for each in project.plan(force=True).destination.history().others] == [1]


@pytest.mark.parametrize("stage", ["ingest", "validate", "transform", "export", "publish"])
def test_kill_9_of_the_flow(prepared, traps, stage):
    traps.set(stage, "hang")
    with start(prepared, traps.env) as flow:
        traps.sprung(stage)
        flow.kill()
        flow.wait()
    assert prepared.column("x") == (NEW if stage == "publish" else OLD)
    assert prepared.leftovers() or stage in ("ingest", "validate")
    assert_recovers(prepared, traps)


def test_kill_9_takes_the_temporary_server_along(prepared, traps):
    del traps.env["PREFECT_API_URL"]
    traps.env["PREFECT_HOME"] = str(prepared.root / "prefect")
    traps.set("ingest", "hang")
    with start(prepared, traps.env) as flow:
        traps.sprung("ingest")
        assert "starting a temporary one" in (prepared.root / "run.log").read_text()
        flow.kill()
        flow.wait()
    assert_recovers(prepared, traps)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 1)])
def test_a_signal_that_also_reaches_the_temporary_server(prepared, traps, number, code):
    del traps.env["PREFECT_API_URL"]
    traps.env["PREFECT_HOME"] = str(prepared.root / "prefect")
    traps.set("ingest", "hang")
    with start(prepared, traps.env) as flow:
        traps.sprung("ingest")
        for process in traps.processes():
            if os.getpgid(process.pid) == os.getpgid(flow.pid):
                process.send_signal(number)
        assert flow.wait(50) == code, (prepared.root / "run.log").read_text()
    assert prepared.column("x") == OLD
    assert_recovers(prepared, traps)


def test_kill_9_of_a_worker_costs_only_time(project, traps):
    prepare(project)
    traps.set("export", "hang")
    with start(project, traps.env) as flow:
        worker, _ = traps.sprung("export")
        worker.kill()
        assert flow.wait() == 0, (project.root / "run.log").read_text()
    assert project.column("x") == NEW
    assert_recovers(project, traps)


def test_ctrl_c(prepared, traps):
    traps.set("export", "hang")
    with start(prepared, traps.env) as flow:
        traps.sprung("export")
        flow.send_signal(signal.SIGINT)
        assert flow.wait() == 130
    assert prepared.column("x") == OLD
    assert_recovers(prepared, traps)


def test_a_transient_error_is_retried(prepared, traps):
    traps.set("export", "flaky")
    done = call("spillflow", "run", prepared.file, env=traps.env)
    assert done.returncode == 0, done.stderr
    assert "Retry 1/3" in done.stderr
    assert (prepared.column("x"), prepared.leftovers()) == (NEW, [])


def test_two_simultaneous_appends_queue_and_add_the_file_once(prepared, traps):
    shutil.move(prepared.root / "data" / "a.parquet", prepared.root / "data" / "b.parquet")
    prepared.configure(export={"mode": "append"})
    traps.set("export", "hang")
    with start(prepared, traps.env) as first:
        traps.sprung("export")
        with start(prepared, traps.env, log="second.log") as second:
            log = prepared.root / "second.log"
            eventually(lambda: f"which process {first.pid}" in log.read_text(), "it to queue")
            assert prepared.column("x") == OLD
            traps.release("export")
            assert (first.wait(), second.wait()) == (0, 0)
    assert "up to date" in log.read_text()
    assert (prepared.column("x"), prepared.leftovers()) == (OLD + NEW, [])
    eventually(lambda: not traps.processes(), "every process of the runs to end", 60)


@pytest.mark.gpu
def test_two_runs_queue_for_one_gpu(tmp_path_factory, traps):
    first, second = (Project(tmp_path_factory.mktemp("run")) for _ in range(2))
    for each in (first, second):
        each.configure(cluster={"gpus": [0], "rmm_maximum_pool_size": "2GB"}).add("a", x=NEW)
    traps.set("export", "hang")
    with start(first, traps.env) as holder:
        traps.sprung("export")
        with start(second, traps.env) as waiter:
            log = second.root / "run.log"
            eventually(lambda: "Waiting for a GPU" in log.read_text(), "it to queue")
            holder.kill()
            assert waiter.wait() == 0
    assert (second.manifest()["backend"], second.column("x")) == ("gpu", NEW)


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk(project, traps):
    with small_disk(project.root / "disk") as disk:
        project.output = disk / "out"
        prepare(project.configure(export={"path": "disk/out"})).configure(
            source={"part_size": "1MB"}
        )
        values = np.random.default_rng(0).integers(0, 2**62, 300_000).tolist()
        project.add("a", x=values, c=["p"] * len(values))
        (disk / "other").write_bytes(bytes(shutil.disk_usage(disk).free - 1_000_000))
        done = call("spillflow", "run", project.file, env=traps.env)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
        assert "The disk is full" in done.stderr
        assert project.column("x") == OLD
        eventually(lambda: not traps.processes(), "every process of the run to end", 60)
        (disk / "other").unlink()
        project.run()
        assert (project.column("x"), project.leftovers()) == (values, [])
