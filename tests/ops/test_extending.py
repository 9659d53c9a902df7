"""The operators of docs/extending.md, run from the page's own code."""

import ast
import importlib
import site
import sys
import tomllib

import pyarrow as pa
import pytest
from ruamel.yaml import YAML

from spillflow import ops
from spillflow.errors import ConfigError, SpillflowError
from tests.pages import code_blocks
from tests.support import assert_tables_equal, run_steps

BLOCKS = code_blocks("extending.md")
*OPERATORS, USAGE = [text for language, text in BLOCKS if language == "python"]
PUBLIC_MODULES = {"spillflow", "spillflow.ops", "spillflow.errors"}


@pytest.fixture
def page(tmp_path, monkeypatch, request):
    """The page's module, installed with the page's entry points."""
    (tmp_path / "my_operators.py").write_text("\n\n".join(OPERATORS))
    entries = tomllib.loads(dict(BLOCKS)["toml"])["project"]["entry-points"]
    info = tmp_path / "my_operators-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-operators\nVersion: 1\n")
    ((group, targets),) = entries.items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in targets.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    if "executor" in request.fixturenames and (
        client := request.getfixturevalue("executor").client
    ):
        client.run(site.addsitedir, str(tmp_path))
    yield importlib.import_module("my_operators")
    del sys.modules["my_operators"]
    for name in targets:
        ops.REGISTRY.pop(name, None)


def test_the_page_imports_only_public_names():
    nodes = list(ast.walk(ast.parse("\n".join([*OPERATORS, USAGE]))))
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert plain == {"pyarrow"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            assert node.module in PUBLIC_MODULES
            public = importlib.import_module(node.module).__all__
            assert {alias.name for alias in node.names} <= set(public)


def test_the_python_example(page):
    names = dict(vars(page))
    exec(USAGE, names)
    assert names["result"]["spend"].to_pylist() == [25.0, 100.0]


@pytest.mark.parametrize("parts", [1, 3, 9])
def test_the_yaml_example_on_any_partitioning(page, executor, parts):
    rows = {
        "user": ["a", "b", None, "a", "c", None, "a", "b"],
        "spend": [2, 5, None, -1, 3, 4, 8, -5],
        "note": list("stuvwxyz"),
    }
    steps = YAML(typ="safe").load(dict(BLOCKS)["yaml"])["transform"]
    expected = {
        "user": ["a", None, None, "a"],
        "spend": [25.0, None, 50.0, 100.0],
        "note": list("suxy"),
        "occurrences": [2, 2, 2, 2],
    }
    assert_tables_equal(run_steps(executor, steps, rows, parts=parts), expected)


def test_fitted_state_applies_to_other_rows(page, executor):
    steps = [{"op": "max_abs", "columns": ["x"]}]
    result = run_steps(executor, steps, {"x": [1, -4]}, apply_to={"x": [2, 8]}, parts=2)
    assert_tables_equal(result, {"x": [0.5, 2.0]})


def test_null_and_nan_are_one_key_and_an_added_column_may_go_unused(page, executor):
    rows = {"x": [float("nan"), 0.0, 1.0, None, -0.0], "id": [0, 1, 2, 3, 4]}
    steps = [{"op": "keep_frequent", "key": "x"}, {"op": "select", "columns": ["id"]}]
    assert_tables_equal(run_steps(executor, steps, rows, parts=5), {"id": [0, 1, 3, 4]})


@pytest.mark.parametrize(
    ("count", "error", "message"),
    [
        (lambda self, frame: frame.select(["x"]), ConfigError, "every column that it is given"),
        (lambda self, frame: frame, ConfigError, "should add `occurrences` as int64"),
        (lambda self, f: f.assign({"occurrences": f["x"]}), ConfigError, "`occurrences` as int64"),
        (lambda self, frame: 1 / 0, SpillflowError, "(?s)ZeroDivisionError.*test_extending.py"),
    ],
)
def test_a_faulty_function_is_named(page, executor, monkeypatch, count, error, message):
    monkeypatch.setattr(page.KeepFrequent, "count", count)
    with pytest.raises(error, match=message):
        run_steps(executor, [{"op": "keep_frequent", "key": "x"}], {"x": pa.array(["a"])})
