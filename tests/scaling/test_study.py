"""Designing a study, and running one."""

import json

import pytest
from distributed import Client

from spillflow.cli import main
from spillflow.cluster import devices
from spillflow.cluster.spec import estimate_cluster
from spillflow.config.parameters import merge_overrides
from spillflow.core.errors import InputError
from spillflow.engine import Executor
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.session import run_pipeline
from spillflow.report.progress import Reporter
from spillflow.runtime import Runtime
from spillflow.scaling import design
from spillflow.scaling.design import design_study
from spillflow.scaling.measure import measure
from spillflow.sinks.filesystem import files_under
from tests.project import CATEGORIFY, call


@pytest.fixture
def job(cpu_project, monkeypatch):
    monkeypatch.chdir(cpu_project.root)
    cpu_project.sections.pop("cluster")
    for part in range(3):
        cpu_project.add(part, c=["a", "b", "a"], x=[1, 2, 3])
    return cpu_project.configure(transform=[CATEGORIFY])


def loader(job, overrides=None):
    return lambda more: load_pipeline(job.file, overrides=merge_overrides(overrides, more))


def clusters(job, planned):
    return [loader(job)(setup.overrides).config.cluster for setup in planned.setups]


def contents(folder):
    return {name: path.read_bytes() for name, path in files_under(folder).items()}


@pytest.mark.usefixtures("three_gpus")
def test_every_count_of_gpus_meets_every_limit(job):
    planned = design_study(loader(job), limits=["8GB", "0.5"])
    tried = [(each.gpus, each.device_memory_limit) for each in clusters(job, planned)]
    assert tried == [(count, limit) for limit in (8 * 10**9, 0.5) for count in (1, 2, 3)]
    assert (planned.backend, planned.warnings) == ("gpu", [])


@pytest.mark.usefixtures("three_gpus")
def test_a_list_of_devices_is_kept_to(job):
    planned = design_study(loader(job.configure(cluster={"gpus": [2, 0]})))
    assert [each.gpus for each in clusters(job, planned)] == [[2], [2, 0]]
    assert "a file wins over a profile" in planned.warnings[0]


def test_without_a_gpu_cpu_workers_of_one_size_are_scaled(job, monkeypatch):
    monkeypatch.setattr(devices, "installed_gpus", list)
    monkeypatch.setattr(design, "CPU_COUNT", 8)
    planned = design_study(loader(job), [4, 1], ["1GB"])
    tried = [(c.cpu_workers, c.threads_per_worker, c.memory_limit) for c in clusters(job, planned)]
    assert tried == [(1, 2, 10**9), (4, 2, 10**9)]
    assert "because no GPU was found" in planned.remark
    assert "has 8 cores" in design_study(loader(job), [1, 16]).warnings[0]


@pytest.mark.usefixtures("three_gpus")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--gpus 1,2,4", "asks for 4 GPUs, but this machine has 3"),
        ("--gpus 1,,2", "should look like --gpus 1,2,4,8"),
        ("--spill-limits 1GB,1PB", "device_memory_limit: Asks for"),
        ("--spill-limits much", "Should be a size"),
        ("--repeats 0", "--repeats is 0"),
        ("--warmup -1", "--warmup is -1"),
        ("--set cluster.address=tcp://127.0.0.1:1", "cannot use a running one"),
        ("--set transform.0.columns=[z]", "No column is named `z`"),
        ("--set source.path=none --set source.on_missing=skip", "nothing to time"),
        ("--scratch out/here", "in the pipeline's output"),
        ("--folder out", "in the pipeline's output"),
        ("--folder data/results", "overlaps the source"),
        ("--folder pipeline.yaml/results", "no folder that can be written"),
        ("--scratch s3://bucket/here", "takes a local folder"),
    ],
)
def test_a_study_that_cannot_run_is_refused_first(job, capsys, arguments, message):
    before = sorted(job.root.rglob("*"))
    assert main(["scale", str(job.file), *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert sorted(job.root.rglob("*")) == before


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(
        processes=False, protocol="tcp", n_workers=1, threads_per_worker=1, **local
    ) as made:
        yield made


def timed(job, client, seconds, after=lambda: None):
    """Measures real runs, which claim to have taken `seconds`. The first is the warm-up."""
    load, times = loader(job, {"cluster.gpus": 0, "source.part_size": 10}), iter(seconds)

    def run(plan, _):
        summary = run_pipeline(
            plan, Runtime(Executor("cpu", client), estimate_cluster(plan.config.cluster))
        )
        summary.timings["work"] = next(times)
        after()
        return summary

    choices = {"count": 1, "limit": None, "warmup": 1, "repeats": len(seconds) - 1}
    return measure(load, run, client, Reporter(), scratch=job.root / "scratch", **choices)


def test_each_run_does_all_the_work_and_leaves_the_real_output_alone(job, client):
    job.configure(export={"mode": "append", "work_directory": "work"})
    job.run(overrides={"cluster.gpus": 0})
    before, work = contents(job.root), sorted((job.root / "work").iterdir())
    trial = timed(job, client, [900, 90, 45])
    assert (trial.rows, trial.rates) == (9, [0.1, 0.2])
    assert all(0 < each.parallel_seconds < each.busy_seconds for each in trial.samples)
    assert contents(job.root) == before
    assert sorted((job.root / "work").iterdir()) == work
    assert not list((job.root / "scratch").iterdir())


def test_a_source_that_grows_meanwhile_is_an_error(job, client):
    with pytest.raises(InputError, match="one run read 9 rows, and another 10"):
        timed(job, client, [1, 1], lambda: job.add("late", c=["z"], x=[0]))


def test_a_failed_run_keeps_the_report_that_it_points_to(job, client):
    job.add("bad", c=["a"], x=[float("inf")])
    job.configure(source={"path": "data/bad*"}, transform=[{"op": "normalize", "columns": ["x"]}])
    with pytest.raises(InputError, match="infinite") as raised:
        timed(job, client, [1, 1])
    (report,) = (job.root / "scratch").rglob("failures/*/report.html")
    assert str(report) in str(raised.value)


@pytest.mark.ops
def test_the_command_runs_a_flow_whose_profile_a_run_accepts(job, prefect, backend_name):
    cpu = "--profile cpu --gpus 1,2"
    gpu = "--gpus 1 --spill-limits 1GB,10kB --set cluster.rmm_maximum_pool_size=2GB"
    flags = f"{cpu if backend_name == 'cpu' else gpu} --repeats 2 --folder results --json"
    done = call("spillflow", "scale", job.file, *flags.split(), env=prefect.env)
    assert done.returncode == 0, done.stderr
    study = json.loads(done.stdout)
    assert study["backend"] == backend_name
    assert [(trial["rows"], len(trial["samples"])) for trial in study["trials"]] == [(9, 2)] * 2
    assert study["trials"][0]["settings"] != study["trials"][1]["settings"]
    assert sorted(contents(job.root / "results")) == ["profile.yaml", "study.json", "study.svg"]
    assert not job.output.exists()
    spec = job.plan(profile="results/profile.yaml").cluster
    assert (spec.backend, spec.workers) == (backend_name, study["recommendation"]["count"])
