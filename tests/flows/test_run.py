"""`spillflow run` as a user calls it, against a real Prefect server."""

import json
import math
import os
import pty
import subprocess

import numpy as np
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest

from spillflow.report.markdown import as_text
from tests.project import CATEGORIFY, NOT_NULL, Project, call, cluster_for, command
from tests.servers import eventually
from tests.support import assert_tables_equal

INTS = [f"I{i}" for i in range(1, 14)]
CATS = [f"C{i}" for i in range(1, 27)]


def artifacts(prefect, run):
    found = prefect.of_run("artifacts", run["id"])
    return {
        (each["key"] or each["type"]).rpartition("-")[2].title(): each["data"]
        for each in found
        if each["description"]
    }


def test_a_run_shows_its_stages_progress_and_results(project, prefect):
    project.configure(
        validate={"on_failure": "quarantine", "expectations": [NOT_NULL]}, transform=[CATEGORIFY]
    ).add("a", x=[1, None, 3], c=["q", "p", "r"])
    done = call("spillflow", "run", project.file, "--json", env=prefect.env)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    backend = project.executor.backend
    assert (summary["backend"], summary["rows"]["quarantined"]) == (backend, 1)
    assert project.table().to_pydict() == {"x": [1, 3], "c": [3, 4]}
    assert f"Running on the {backend.upper()}" in done.stderr
    assert "Dask dashboard: http://127.0.0.1:" in done.stderr
    assert "\x1b" not in done.stderr

    run = prefect.last_run(project.file)

    def stages():
        tasks = prefect.of_run("task_runs", run["id"])
        return {task["name"] for task in tasks if task["state_type"] == "COMPLETED"}

    eventually(lambda: stages() == {"ingest", "validate", "transform", "export"}, "four stages", 60)
    shown = artifacts(prefect, run)
    assert shown["Progress"] == 100
    assert as_text("3 in, 1 quarantined, 2 out") in shown["Summary"]
    assert "| quarantined | expect_column_values_to_not_be_null(x) |" in shown["Quality"]
    assert "| export |" in shown["Timings"]


def test_a_failed_gate_exits_3_and_is_not_retried(cpu_project, prefect):
    in_set = {
        "type": "expect_column_values_to_be_in_set",
        "kwargs": {"column": "x", "value_set": []},
    }
    hostile = "<b>|[a](http://x)"
    cpu_project.configure(validate={"expectations": [in_set]}).add("a", x=[hostile])
    done = call("spillflow", "run", cpu_project.file, "--json", env=prefect.env)
    assert (done.returncode, json.loads(done.stdout)["exit_code"]) == (3, 3)
    assert done.stderr.count(hostile) == 1
    assert "Traceback" not in done.stderr
    assert "Retry" not in done.stderr
    assert not cpu_project.output.exists()
    run = prefect.last_run(cpu_project.file)
    assert run["state_type"] == "FAILED"
    quality = artifacts(prefect, run)["Quality"]
    assert as_text(hostile) in quality
    assert "| failed |" in quality
    assert run["name"].endswith(": failed, rows: 1 in, 0 out")
    eventually(lambda: "Finished in state Failed" in prefect.log(run["id"]), "the log", 60)
    log = prefect.log(run["id"])
    assert (log.count("The quality gate failed"), log.count("\\n")) == (1, 0)
    assert (
        f"\n    expected: value_set []\n    found in: {cpu_project.root}/data/a.parquet, row 0"
        in log
    )


def test_a_terminal_gets_a_progress_bar_and_a_summary(cpu_project, prefect):
    cpu_project.add("a", x=[1])
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        command("spillflow", "run", cpu_project.file),
        env={**prefect.env, "TERM": "xterm"},
        stdout=theirs,
        stderr=theirs,
    )
    os.close(theirs)
    screen = b""
    try:
        while chunk := os.read(ours, 4096):
            screen += chunk
    except OSError:
        os.close(ours)
    assert process.wait() == 0
    assert "Writing" in screen.decode()
    assert "━" in screen.decode()
    assert "1 in, 0 quarantined, 1 out" in screen.decode()


def criteo(project, shared):
    source = shared / "data" / "criteo" / "kaggle_train_10k.tsv"
    binary = {"column": "label", "value_set": [0, 1]}
    return project.configure(
        source={"path": str(source), "names": ["label", *INTS, *CATS], "part_size": "1MB"},
        validate={
            "expectations": [{"type": "expect_column_values_to_be_in_set", "kwargs": binary}]
        },
        transform=[
            {"op": "categorify", "columns": ["C*"], "dtype": "int32"},
            {"op": "fill_missing", "columns": ["I*"]},
            {"op": "clip", "columns": ["I*"], "min_value": 0},
            {"op": "log", "columns": ["I*"]},
            {"op": "normalize", "columns": ["I*"], "out_dtype": "float32"},
        ],
    )


def test_criteo_agrees_with_its_answers_and_between_backends(project, prefect, shared):
    done = call("spillflow", "run", criteo(project, shared).file, "--json", env=prefect.env)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["backend"], summary["warnings"]) == (project.executor.backend, [])

    expected = json.loads((shared / "data" / "criteo" / "expected.json").read_text())
    table, state = project.table(), project.output / "_spillflow" / "state"
    units = {
        unit["columns"][0]: unit
        for unit in json.loads((state / "state.json").read_text())["fitted"]
    }
    assert (table.num_rows, pc.sum(table["label"]).as_py()) == (
        10000,
        expected["columns"]["label"]["sum"],
    )
    for name in INTS:
        answer, params = expected["columns"][name], units[name]["params"]
        assert math.isclose(params["mean"], answer["fill0_clip0_log1p_mean"], rel_tol=1e-6)
        assert math.isclose(params["std"], answer["fill0_clip0_log1p_std_ddof1"], rel_tol=1e-6)
        assert table[name].to_numpy().std(ddof=1) == pytest.approx(1, rel=1e-4)
    for name in CATS:
        answer, counts = expected["columns"][name], np.bincount(table[name].to_numpy())
        assert (counts[1], len(counts) - 3) == (answer["nulls"], answer["distinct"])
        assert (counts[3:] >= 5).sum() == answer["distinct_seen_at_least_5_times"]
        vocabulary = ds.dataset(state / units[name]["tables"]["vocabulary"]).head(3).to_pylist()
        assert [[row["value"], row["count"]] for row in vocabulary] == answer["top3"]
        assert counts[3:6].tolist() == [count for _, count in answer["top3"]]

    if project.executor.backend == "gpu":
        (project.root / "cpu").mkdir()
        on_cpu = criteo(Project(project.root / "cpu"), shared).configure(cluster=cluster_for("cpu"))
        assert call("spillflow", "run", on_cpu.file, env=prefect.env).returncode == 0
        assert_tables_equal(table, on_cpu.table(), 1e-6)
