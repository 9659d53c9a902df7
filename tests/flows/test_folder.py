"""A folder as one flow run, and a pipeline within a team's own flow."""

import json
import re
import subprocess
import sys

import pytest

from tests.folders import AT_MOST_9, Folder
from tests.project import REPOSITORY, call
from tests.servers import eventually

pytestmark = pytest.mark.ops


def test_a_failure_stops_only_what_reads_it_and_the_next_run_goes_on(tmp_path, prefect):
    folder = Folder(tmp_path / "shop").chain(validate={"expectations": [AT_MOST_9]})
    folder.add("data/a", x=[1, 15])

    def run(*flags):
        done = call("spillflow", "run", folder.root, "--json", *flags, env=prefect.env)
        summary = json.loads(done.stdout)
        return done, {name: each["status"] for name, each in summary["pipelines"].items()}

    done, statuses = run("--date", "2025-03-01")
    expected = {"raw": "published", "other": "published", "clean": "failed", "mart": "blocked"}
    assert (done.returncode, statuses) == (3, expected), done.stderr
    assert done.stderr.count("Running on the CPU") == done.stderr.count("such as 15") == 1
    flow = prefect.last_run(folder.root)
    assert flow["name"] == "shop 2025-03-01: 1 failed, 1 blocked, 2 published; 4 rows out"
    assert set(flow["tags"]) == {"spillflow", "shop"}

    def tasks():
        found = {task["name"]: task for task in prefect.of_run("task_runs", flow["id"])}
        states = {name: task["state_name"].lower() for name, task in found.items()}
        return states == expected and found

    found = eventually(tasks, "a task for each pipeline", 60)
    for before, after in (("raw", "clean"), ("clean", "mart")):
        assert [each["id"] for each in found[after]["task_inputs"]["wait_for"]] == [
            found[before]["id"]
        ]

    folder.chain()
    done, statuses = run()
    assert list(statuses.values()) == ["up to date"] * 2 + ["published"] * 2, done.stderr
    assert folder.column("mart") == [1, 15]
    last = prefect.last_run(folder.root)["id"]
    done, statuses = run()
    assert (done.returncode, set(statuses.values())) == (0, {"up to date"})
    assert ("Running on" in done.stderr, prefect.last_run(folder.root)["id"]) == (False, last)

    listed = call("spillflow", "history", folder.root / "clean.yaml", "--json").stdout
    assert [(e["status"], e["rows"]["read"], e["version"]) for e in json.loads(listed)] == [
        ("failed", 2, None),
        ("published", 2, 1),
        ("up to date", 0, 1),
    ]


def test_a_backfill_runs_the_folder_for_each_date(tmp_path, prefect):
    folder = (
        Folder(tmp_path / "shop").add("data/2025-03-01/a", x=[1]).add("data/2025-03-03/a", x=[3])
    )
    folder.pipeline("raw", "data/{{ date }}", {"path": "out/raw", "mode": "append"})
    folder.pipeline("mart", "out/raw", cluster={"gpus": 0})
    days = "--from", "2025-03-01", "--to", "2025-03-03"
    done = call("spillflow", "backfill", folder.root, *days, env=prefect.env)
    assert (done.returncode, done.stderr.count("Running on the CPU")) == (1, 1), done.stderr
    assert "2025-03-02  1 failed, 1 blocked; 0 rows out. Failed: raw" in done.stderr
    assert folder.column("mart") == [1, 3]


def test_the_runbooks_own_flow_calls_pipelines(tmp_path, prefect):
    runbook = (REPOSITORY / "docs" / "runbook.md").read_text()
    (tmp_path / "nightly.py").write_text(re.search(r"```python\n(.*?)```", runbook, re.S)[1])
    folder = Folder(tmp_path).add("data/eu/a", x=[1, 2])
    folder.pipeline("clicks", "data/{{ var.region }}", cluster={"gpus": 0})
    Folder(tmp_path / "marts").pipeline("mart", "../out/clicks", cluster={"gpus": 0})
    done = subprocess.run(
        [sys.executable, "nightly.py"],
        cwd=tmp_path,
        env=prefect.env,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "2 rows\n"), done.stderr
    assert Folder(tmp_path / "marts").column("mart") == [1, 2]
    assert prefect.last_run("clicks.yaml")["parent_task_run_id"]
