"""The commands that need no server."""

import subprocess
import sys

import pytest

from spillflow.cli import main
from spillflow.config.layers import bundled_path
from tests.project import CATEGORIFY, NOT_NULL, environment

# Fails if the command imports Prefect or Great Expectations, and so if it starts a flow.
LIGHT_MAIN = """
import sys
sys.modules.update(prefect=None, great_expectations=None)
from spillflow.cli import main
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("sections", "flags", "message"),
    [
        ({"exprt": {}}, [], "exprt: There is no such key. Did you mean `export`?"),
        ({"transform": [{**CATEGORIFY, "columns": ["cc"]}]}, [], "transform.0.columns: No column"),
        ({"source": {"path": "dta"}}, [], "has no `dta`. Did you mean `data`?"),
        ({}, ["--gpus", "99"], "cluster.gpus: Asks for 99, but this machine has"),
    ],
    ids=["typo", "column", "file", "gpus"],
)
def test_a_mistake_exits_2_with_one_message_and_starts_nothing(
    cpu_project, sections, flags, message
):
    cpu_project.configure(validate={"expectations": [NOT_NULL]}, **sections).add("a", x=[1], c=[1])
    done = subprocess.run(
        [sys.executable, "-c", LIGHT_MAIN, "run", cpu_project.file, *flags],
        env=environment(),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert message in line
    assert {path.name for path in cpu_project.root.iterdir()} == {"data", "pipeline.yaml"}


def test_plan_shows_each_stage_and_writes_nothing(cpu_project, capsys):
    cpu_project.configure(validate={"expectations": [NOT_NULL]}, transform=[CATEGORIFY])
    cpu_project.add("a", x=[1, 2], c=["p", "q"])
    assert main(["plan", str(cpu_project.file), "--set", "transform.0.dtype=int16"]) == 0
    shown = capsys.readouterr().out
    for text in ("CPU (", "1 parquet file, 2 rows", "to_not_be_null(x)", "pass 1", "c: int16"):
        assert text in shown
    assert not cpu_project.output.exists()


def test_an_up_to_date_run_needs_no_server(cpu_project):
    cpu_project.add("a", x=[1])
    cpu_project.run()
    arguments = [sys.executable, "-c", LIGHT_MAIN, "run", cpu_project.file]
    shown = subprocess.check_output(arguments, env=environment(), text=True)
    assert shown.startswith("pipeline: up to date")


def test_doctor(backend_name, capsys, monkeypatch):
    if backend_name == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert main(["doctor"]) == 0
    assert f"Default   {backend_name.upper()} (" in capsys.readouterr().out


def test_rollback(cpu_project, capsys):
    for values in ([1], [2, 2]):
        cpu_project.add("a", x=values)
        cpu_project.run()
    assert main(["rollback", str(cpu_project.file)]) == 0
    assert cpu_project.column("x") == [1]
    assert "*    1 " in capsys.readouterr().out
    assert main(["rollback", str(cpu_project.output)]) == 2
    assert main(["rollback", str(cpu_project.output), "--to", "2"]) == 0
    assert cpu_project.column("x") == [2, 2]


@pytest.mark.parametrize(
    ("path", "flags", "message"),
    [
        ("data", [], "every day of a backfill would read the same files"),
        ("data/{{ date }}", [], "would overwrite the one before"),
        (
            "data/{{ date }}",
            ["--set", "export.mode=append", "--to", "2024-01-01"],
            "before it starts",
        ),
        ("data/{{ date }}", ["--set", "export.mode=append", "--every", "daily"], "is no step"),
    ],
)
def test_a_backfill_that_makes_no_sense_is_refused(cpu_project, capsys, path, flags, message):
    file = str(cpu_project.configure(source={"path": path}).file)
    assert main(["backfill", file, "--from", "2025-01-01", "--to", "2025-01-02", *flags]) == 2
    assert message in capsys.readouterr().err


def test_the_demo_s_data_is_credited():
    assert "CC0" in bundled_path("data", "nycflights13", "README.md").read_text()
