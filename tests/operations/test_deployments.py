"""Deployments, run by a real process worker."""

import contextlib
import datetime as dt
import functools
import http.server
import json
import subprocess
import sys
import threading

import pytest

from spillflow.config.layers import bundled_path
from tests.folders import Folder
from tests.project import CATEGORIFY, NOT_NULL, REPOSITORY, call
from tests.servers import Prefect, background, eventually, free_port, prefect_environment


def test_deployment_run_with_an_override_for_that_run_alone(project, pool):
    project.add("a", x=[1], c=["old"])
    deployment = pool.deploy(project)
    fields = deployment["parameter_openapi_schema"]["properties"]
    assert all(field.get("description") for field in fields.values())
    assert {"config", "profile", "gpus", "overrides"} <= fields.keys()

    project.configure(transform=[CATEGORIFY])  # after deploying: the file is read at run time
    on_gpu = project.executor.backend == "gpu"
    overrides = {"cluster.threads_per_worker": 3, "cluster.device_memory_limit": "512MiB"}
    done = call(
        *("prefect", "deployment", "run", f"spillflow/{deployment['name']}", "--watch"),
        *("-p", f"gpus={int(on_gpu)}", "-p", f"overrides={json.dumps(overrides)}"),
        env=pool.prefect.env,
    )
    assert done.returncode == 0, done.stdout + (pool.traps.folder / "worker.log").read_text()
    cluster = project.manifest()["cluster"]
    assert (cluster["backend"], cluster["budget"]["threads"]) == (project.executor.backend, 3)
    assert cluster["budget"]["device_limit"] == (2**29 if on_gpu else None)
    assert project.column("c") == [3]
    assert pool.prefect.get(f"/deployments/{deployment['id']}")["parameters"] == {
        "config": "pipeline.yaml"
    }


def test_a_deployment_run_sets_only_what_the_file_lists(cpu_project, pool):
    cpu_project.configure(
        source={"path": "data/{{ date | %Y }}.parquet"}, run={"overridable": ["export.path"]}
    ).add("2025", x=[1])
    deployment = pool.deploy(cpu_project, "--set", "run.retries=0")
    backfill = pool.prefect.get(f"/deployments/name/spillflow-backfill/{deployment['name']}")
    dates = {"start": "2025-01-01", "end": "2025-01-01"}
    refused = pool.prefect.wait(pool.start(backfill, parameters={"gpus": 0, **dates}))
    assert "cluster.gpus: Is not in `run.overridable`" in refused["state"]["message"]

    overrides = {"run.retries": 0, "export.path": "other"}
    run = pool.start(deployment, parameters={"overrides": overrides, "date": dates["start"]})
    assert pool.prefect.wait(run)["state_type"] == "COMPLETED"
    cpu_project.output = cpu_project.root / "other"
    assert sorted(cpu_project.manifest()["overridden"]) == ["export.path", "run.retries"]
    eventually(lambda: "export.path" in pool.prefect.log(run), "the log to name the key", 30)


def test_a_deployed_study_obeys_the_list_and_its_own_trials_need_not(cpu_project, pool):
    cpu_project.configure(run={"overridable": []}).add("a", x=[1])
    study = {"counts": [1], "warmup": 0, "repeats": 1, "folder": str(cpu_project.root / "study")}
    body = {
        "flow_id": pool.prefect.request("POST", "/flows/", {"name": "spillflow-scale"})["id"],
        "name": cpu_project.root.name,
        "entrypoint": "spillflow.flows.scale.scale",
        "work_pool_name": "spillflow",
        "parameters": {"config": str(cpu_project.file), **study},
        "pull_steps": pool.deploy(cpu_project)["pull_steps"],
    }
    deployment = pool.prefect.request("POST", "/deployments/", body)
    refused = pool.prefect.wait(pool.start(deployment, parameters={"scratch": "elsewhere"}))
    assert "export.path: Is not in `run.overridable`" in refused["state"]["message"]
    assert pool.prefect.wait(pool.start(deployment))["state_type"] == "COMPLETED"


def test_a_schedule_fires_and_its_run_completes(cpu_project, pool):
    cpu_project.configure(schedule={"interval": "20s", "timezone": "Asia/Tokyo"}).add("a", x=[1])
    deployment = pool.deploy(cpu_project)
    schedule = deployment["schedules"][0]["schedule"]
    assert (schedule["interval"], schedule["timezone"]) == (20, "Asia/Tokyo")
    where = {"deployments": {"id": {"any_": [deployment["id"]]}}}

    def started():
        runs = pool.prefect.request("POST", "/flow_runs/filter", where)
        return [run for run in runs if run["state_type"] != "SCHEDULED"]

    run = eventually(started, "the schedule to fire")[0]
    pool.prefect.request("POST", f"/deployments/{deployment['id']}/pause_deployment")
    assert (run["auto_scheduled"], pool.prefect.wait(run["id"])["state_type"]) == (
        True,
        "COMPLETED",
    )
    assert cpu_project.column("x") == [1]
    pool.wait_until_idle()


def test_a_retry_resumes_and_reads_the_day_that_it_was_scheduled_for(cpu_project, pool):
    cpu_project.configure(
        source={"path": "data/{{ date - 1d }}.parquet"},
        validate={"expectations": [NOT_NULL]},
        transform=[CATEGORIFY],
        schedule={"timezone": "Asia/Tokyo"},
    ).add("2025-03-01", x=[1], c=["p"])
    deployment = pool.deploy(cpu_project)
    assert pool.prefect.get(f"/deployments/name/spillflow-backfill/{deployment['name']}")
    pool.traps.set("export", "fail")
    evening = dt.datetime(2025, 3, 1, 20, tzinfo=dt.UTC).isoformat()  # 2 March in Tokyo
    run = pool.start(
        deployment, state={"type": "SCHEDULED", "state_details": {"scheduled_time": evening}}
    )
    assert "trapped" in pool.prefect.wait(run)["state"]["message"]
    pool.wait_until_idle()

    pool.set_state(run, "SCHEDULED", "AwaitingRetry")
    assert pool.prefect.wait(run)["state_type"] == "COMPLETED"
    eventually(lambda: pool.prefect.log(run).count("Resuming") == 2, "both stages to resume", 30)
    assert cpu_project.column("x") == [1]


def test_cancel_leaves_the_old_version_and_no_process(cpu_project, pool):
    cpu_project.add("a", x=[1])
    cpu_project.run()
    cpu_project.add("a", x=[2, 2])
    pool.traps.set("export", "hang")
    run = pool.start(pool.deploy(cpu_project))
    pool.traps.sprung("export")
    pool.set_state(run, "CANCELLING", "Cancelling")
    assert pool.prefect.wait(run)["state_type"] == "CANCELLED"
    pool.wait_until_idle()
    assert cpu_project.column("x") == [1]
    cpu_project.run()
    assert (cpu_project.column("x"), cpu_project.leftovers()) == ([2, 2], [])


@contextlib.contextmanager
def webhook():
    """Yields its URL, and the list of what it has been sent."""
    heard = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", heard
        server.shutdown()


def python(code, env):
    subprocess.run([sys.executable, "-c", code], env=env, check=True)


def test_notify_hears_of_a_failed_gate_a_failure_and_a_crash(cpu_project, pool):
    cpu_project.configure(notify="custom-webhook/alerts", validate={"expectations": [NOT_NULL]})
    cpu_project.add("a", x=[None, 1])
    refused = call("spillflow", "deploy", cpu_project.file, env=pool.prefect.env)
    assert (refused.returncode, "no block `custom-webhook/alerts`" in refused.stderr) == (2, True)
    with webhook() as (url, heard):
        python(
            "from prefect.blocks.notifications import CustomWebhookNotificationBlock as Block\n"
            f"Block(name='alerts', url='{url}', json_data={{'subject': '{{{{subject}}}}', "
            "'body': '{{body}}'}).save('alerts')",
            pool.prefect.env,
        )
        deployment = pool.deploy(cpu_project)
        pool.prefect.wait(pool.start(deployment))
        pool.prefect.wait(pool.start(deployment, parameters={"overrides": {"notify": "a/b"}}))
        pool.traps.set("ingest", "hang")
        run = pool.start(deployment)
        pool.traps.sprung("ingest")[1].kill()
        assert pool.prefect.wait(run)["state_type"] == "CRASHED"
        eventually(lambda: len(heard) == 3, "three notifications", 90)
    subjects = [each["subject"].removeprefix(deployment["name"]) for each in heard]
    assert subjects == [" failed its quality gate", " failed", " crashed"]
    assert "1 of 2 rows unexpected" in heard[0]["body"]
    pool.wait_until_idle()


def test_credentials_from_a_secret_block_reach_the_store_and_nothing_else(
    cpu_project, pool, bucket, s3_url
):
    import fsspec

    secret = "a-secret-from-a-block"
    python(
        f"from prefect.blocks.system import Secret; Secret(value='{secret}').save('lake')",
        pool.prefect.env,
    )
    options = {"endpoint_url": s3_url, "key": {"secret": "lake"}, "secret": {"secret": "lake"}}
    cpu_project.configure(export={"path": f"{bucket}/out", "storage_options": options}).add(
        "a", x=[1]
    )
    deployment = pool.deploy(cpu_project)
    assert deployment["global_concurrency_limit"]["limit"] == 1
    run = pool.prefect.wait(pool.start(deployment))
    assert run["state_type"] == "COMPLETED"
    pool.wait_until_idle()
    manifest = fsspec.filesystem("s3").cat_file(f"{bucket}/out/_spillflow/manifest.json").decode()
    told = [
        deployment,
        run,
        manifest,
        pool.prefect.log(run["id"]),
        pool.prefect.of_run("artifacts", run["id"]),
    ]
    assert secret not in repr(told) + (pool.traps.folder / "worker.log").read_text()


def test_a_git_source_brings_the_file_and_its_suite_to_the_worker(
    cpu_project, pool, tmp_path_factory
):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *arguments], cwd=cpu_project.root, check=True)

    url = cpu_project.root.as_uri()
    git("init", "-q")
    refused = call("spillflow", "deploy", cpu_project.file, "--git", url, env=pool.prefect.env)
    assert (refused.returncode, "would be deleted" in refused.stderr) == (2, True)

    cpu_project.output = tmp_path_factory.mktemp("kept") / "out"
    (cpu_project.root / "suite.json").write_text(json.dumps({"expectations": [NOT_NULL]}))
    cpu_project.configure(
        export={"path": str(cpu_project.output)}, validate={"suite": "suite.json"}
    )
    cpu_project.add("a", x=[1])
    deployment = pool.deploy(cpu_project, "--git", url)
    git("add", ".")
    git("commit", "-qm", "Add the pipeline")
    for uncommitted in (cpu_project.file, cpu_project.root / "suite.json"):
        uncommitted.unlink()
    assert pool.prefect.wait(pool.start(deployment))["state_type"] == "COMPLETED"
    assert len(cpu_project.manifest()["quality"]) == 1


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("docker", []),
        ("docker", ["--job-template", REPOSITORY / "infra" / "work-pools" / "docker.json"]),
        ("kubernetes", ["--job-template", REPOSITORY / "infra" / "work-pools" / "kubernetes.json"]),
    ],
    ids=["default", "docker", "kubernetes"],
)
def test_an_image_source(cpu_project, pool, kind, flags):
    cpu_project.configure(export={"path": "/data/out"}, schedule={"cron": "30 2 * * *"})
    name = f"{kind}-{len(flags)}"
    flags = [*flags, "--pool", name, "--pool-type", kind, "--folder", cpu_project.root.parent]
    deployment = pool.deploy(cpu_project, "--image", "pipelines:1", *flags)
    assert pool.prefect.get(f"/work_pools/{name}")["type"] == kind
    assert deployment["job_variables"] == {"image": "pipelines:1"}
    assert deployment["parameters"]["config"] == f"{cpu_project.root.name}/pipeline.yaml"
    assert list(deployment["pull_steps"][0].values()) == [{"directory": "/app"}]
    assert deployment["schedules"][0]["schedule"]["cron"] == "30 2 * * *"


def test_prefect_yaml_deploys_the_examples(pool, tmp_path):
    done = call("prefect", "--no-prompt", "deploy", "--all", env=pool.prefect.env, cwd=REPOSITORY)
    assert done.returncode == 0, done.stdout + done.stderr
    deployed = pool.prefect.request(
        "POST", "/deployments/filter", {"deployments": {"tags": {"all_": ["example"]}}}
    )
    files = {f"conf/pipelines/{path.name}" for path in bundled_path("pipelines").glob("*.yaml")}
    assert {each["parameters"]["config"] for each in deployed} == files
    flights = next(each for each in deployed if each["name"] == "flights")
    choices = {"gpus": 0, "overrides": {"export.path": str(tmp_path / "out")}}
    assert pool.prefect.wait(pool.start(flights, parameters=choices))["state_type"] == "COMPLETED"
    assert (tmp_path / "out" / "_spillflow" / "manifest.json").exists()
    for each in deployed:  # Other tests on this server use the same names.
        pool.prefect.request("DELETE", f"/deployments/{each['id']}")


def test_serve_starts_a_server_runs_a_file_and_a_folder_and_leaves_nothing(cpu_project, traps):
    cpu_project.add("a", x=[1])
    folder = Folder(cpu_project.root / "nightly").add("data/a", x=[2]).chain()
    port, log = free_port(), cpu_project.root / "serve.log"
    env = prefect_environment(
        cpu_project.root / "prefect",
        TEST_TRAPS=str(traps.folder),
        PREFECT_RUNNER_POLL_FREQUENCY="1",
        PREFECT_UI_STATIC_DIRECTORY=str(cpu_project.root / "ui"),
    )
    with background(
        "spillflow", "serve", cpu_project.file, folder.root, "--port", port, log=log, env=env
    ) as serve:
        eventually(lambda: "Ctrl-C" in log.read_text() or serve.poll(), "it to serve")
        server = Prefect(f"http://127.0.0.1:{port}/api", env)
        every = functools.partial(server.request, "POST", "/deployments/filter", {})
        eventually(lambda: len(every()) == 2, "both deployments")
        for deployment in every():
            run = server.request("POST", f"/deployments/{deployment['id']}/create_flow_run", {})
            assert server.wait(run["id"])["state_type"] == "COMPLETED", log.read_text()
        serve.terminate()
        serve.wait()
    assert (cpu_project.column("x"), folder.column("mart")) == ([1], [2])
    eventually(lambda: not traps.processes(), "its server to end", 60)
