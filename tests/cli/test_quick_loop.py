"""`preview`, `test` and `schema`."""

import json
from decimal import Decimal

import jsonschema
import pandas as pd
import pytest

from spillflow.cli import main
from spillflow.config.layers import bundled_path
from spillflow.config.yaml_file import read_yaml
from spillflow.starter.json_schema import MODELINE, SCHEMA_FILE, pipeline_schema
from spillflow.testing import assert_rows
from tests.pages import code_blocks
from tests.sources.support import write

DOUBLE = {"op": "derive", "expressions": {"y": "x * 2"}}
TOTAL = {"op": "aggregate", "aggregates": {"total": "sum(y)"}}
EXAMPLE = bundled_path("projects", "flights")


def command(capsys, *arguments):
    code = main(list(map(str, arguments)))
    return code, *capsys.readouterr()


def test_preview_runs_the_steps_on_the_first_rows_and_writes_nothing(cpu_project, capsys):
    for number in range(20):
        cpu_project.add(f"{number:02}", x=[number])
    cpu_project.configure(transform=[DOUBLE, TOTAL])
    before = set(cpu_project.root.rglob("*"))
    code, out, err = command(capsys, "preview", cpu_project.file, "--rows", 10, "--json")
    assert (code, json.loads(out)) == (0, {"total": 90})
    assert "aggregates saw only this sample: `aggregate`" in err
    code, out, _ = command(capsys, "preview", cpu_project.file, "--step", 1)
    assert (code, out.splitlines()[:3]) == (0, ["x   y", "0   0", "1   2"])
    assert "20 rows: x int64, y int64" in out
    assert command(capsys, "preview", cpu_project.file, "--step", 3)[0] == 2
    assert set(cpu_project.root.rglob("*")) == before


def write_case(project, **case):
    (project.root / "tests").mkdir(exist_ok=True)
    case = {"pipeline": "pipeline", "given": {"source": [{"x": 1}, {"x": 2}]}} | case
    (project.root / "tests" / "case.yaml").write_text(json.dumps(case, indent=1))


def test_a_case_passes_or_fails_with_a_diff(cpu_project, capsys):
    write_case(cpu_project.configure(transform=[DOUBLE]), expect=[{"y": 2}, {"y": 4.0}])
    assert command(capsys, "test", cpu_project.root)[:2] == (
        0,
        "passed  tests/case.yaml: pipeline\n1 of 1 passed\n",
    )
    write_case(cpu_project, expect=[{"x": 1, "y": 2}, {"x": 2, "y": 5}])
    code, out, _ = command(capsys, "test", cpu_project.root)
    assert (code, out.splitlines()[2:5]) == (
        1,
        ["    x: 1, y: 2", "  - x: 2, y: 5", "  + x: 2, y: 4"],
    )


@pytest.mark.parametrize(
    ("case", "code", "said"),
    [
        ({"expect": [{"y": 4}, {"y": 2}]}, 1, "the same but in another order"),
        ({"expect": [{"z": 1}]}, 1, "no column `z`"),
        ({"expect": []}, 1, "expected 0 rows, + got 2"),
        ({"expect": [], "given": {"sorce": []}}, 1, "Did you mean `source`"),
        ({"expect": [], "pipeline": "nope"}, 2, "case.yaml:2: pipeline: No pipeline"),
        ({"expects": []}, 2, "Did you mean `expect`"),
    ],
)
def test_what_is_wrong_with_a_case_is_said(cpu_project, capsys, case, code, said):
    write_case(cpu_project.configure(transform=[DOUBLE]), **case)
    found, out, err = command(capsys, "test", cpu_project.root)
    assert found == code
    assert said in out + err


def test_the_python_twin_takes_frames_declared_types_and_any_order_of_a_query(cpu_project):
    query = "SELECT day + 1 AS day, price * $rate AS price, price / 3 AS third FROM input"
    cpu_project.configure(
        source={"dtypes": {"day": "date", "price": "decimal(9,2)", "other": "int8"}}
    )
    cpu_project.configure(transform=[{"op": "sql", "query": query}])
    given = {"source": [{"day": "2025-01-31", "price": 1}, {"day": None, "price": 0.1}]}
    rows = [
        {"price": Decimal("0.3"), "third": 0.03333333},
        {"day": "2025-02-01", "price": 3, "third": 0.3333333},
    ]
    assert_rows(cpu_project.file, given, rows, vars={"rate": 3})
    with pytest.raises(AssertionError, match=r"\+ price: 1\.00"):
        assert_rows(cpu_project.file, given, pd.DataFrame({"price": [3.0, 0.3]}), vars={"rate": 1})


def test_the_manual_s_case_gives_the_diff_that_it_shows(tmp_path, capsys, monkeypatch):
    _, outputs, _, _, case, diff, twin = (text for _, text in code_blocks("projects.md"))
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "trips.yaml", outputs)
    write(tmp_path / "tests" / "daily.yaml", case)
    code, out, _ = command(capsys, "test", ".")
    assert code == 1
    assert diff.split() == out.split("\n", 1)[1].split()[: len(diff.split())]
    exec(twin + "\ntest_fares_add_up()", {})


def test_the_example_project_s_cases_pass(capsys):
    assert command(capsys, "test", EXAMPLE, "--profile", "dev")[0] == 0


@pytest.fixture(scope="module")
def validator():
    jsonschema.Draft202012Validator.check_schema(schema := pipeline_schema())
    return jsonschema.Draft202012Validator(schema)


def test_the_schema_takes_every_shipped_pipeline(validator):
    files = [*bundled_path("pipelines").glob("*.yaml"), *EXAMPLE.glob("*.yaml")]
    assert len(files) > 10
    for file in files:
        validator.validate(json.loads(json.dumps(read_yaml(file).values, default=str)))


@pytest.mark.parametrize(
    "wrong",
    [
        {"exprt": {}},
        {"export": {"path": "o", "mode": "add"}},
        {"transform": [{"op": "clip", "columns": "x", "maximum": 1}]},
        {"outputs": {"o": {"export": {"path": "o"}, "transform": [{"op": "log"}]}}},
    ],
)
def test_the_schema_marks_mistakes(validator, wrong):
    right = {"source": {"path": "d", "skip_lines": "{{ var.n }}"}, "export": {"path": "o"}}
    assert validator.is_valid(right)
    assert not validator.is_valid(right | wrong)


def test_init_turns_completion_on(cpu_project, capsys, validator):
    file = cpu_project.root / "new.yaml"
    command(capsys, "init", cpu_project.add("a", x=[1, 2]), "-o", file)
    assert file.read_text().startswith(MODELINE)
    assert file.with_name(SCHEMA_FILE).read_text() == command(capsys, "schema")[1]
    validator.validate(read_yaml(file).values)
