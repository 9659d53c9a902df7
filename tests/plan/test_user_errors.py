"""An error in a user's own code is told with its file and line."""

import inspect
import sys

import pyarrow as pa
import pytest

import spillflow
from spillflow import ops
from spillflow.core.errors import SpillflowError
from spillflow.engine.state import State
from tests.project import Project

ROWS = pa.table({"x": [1, 2]})
FEATURES = """import json

def rate(text):
    return json.loads(text)

def add(frame):
    return frame * rate("eur")
"""
EXPECTATIONS = """from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation import ColumnMapExpectation
from great_expectations.expectations import metrics

class Priced(metrics.ColumnMapMetricProvider):
    condition_metric_name = "column_values.priced"

    @metrics.column_condition_partial(engine=PandasExecutionEngine)
    def _pandas(cls, column, **_):
        return column > {}["eur"]

class ExpectPriced(ColumnMapExpectation):
    map_metric = "column_values.priced"
"""


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    made.add("a", x=[1, 2])
    yield made
    sys.modules.pop("features", None)


def failure(project):
    with pytest.raises(SpillflowError) as raised:
        project.run()
    return str(raised.value)


def test_a_python_step_shows_the_users_lines_and_no_librarys(project):
    file = project.root / "features.py"
    file.write_text(FEATURES)
    project.configure(transform=[{"op": "python", "function": "features:add"}])
    first, *rest = failure(project).splitlines()
    assert first.startswith("The function `add` raised JSONDecodeError")
    assert rest[:4] == [
        f'  File "{file}", line 7, in add',
        '    return frame * rate("eur")',
        f'  File "{file}", line 4, in rate',
        "    return json.loads(text)",
    ]
    assert "decoder.py" not in "".join(rest)


@pytest.mark.parametrize("second_line", ["rates = {}['eur']", "def add(:", "import absent_module"])
def test_a_module_that_cannot_be_imported_shows_its_line(project, second_line):
    (project.root / "features.py").write_text(f"import os\n{second_line}\n")
    project.configure(transform=[{"op": "python", "function": "features:add"}])
    assert "features.py, line 2" in failure(project).replace('"', "")


def test_an_own_expectation_shows_its_line(project):
    (project.root / "mine.py").write_text(EXPECTATIONS)
    priced = {"type": "expect_priced", "kwargs": {"column": "x"}}
    project.configure(validate={"modules": ["mine.py"], "expectations": [priced]})
    assert 'mine.py", line 10, in _pandas' in failure(project)


def fail(*_):
    return {}["eur"]


PLACE = rf'(?s)KeyError.*test_user_errors.py", line {inspect.getsourcelines(fail)[1] + 1}, in fail'


@pytest.mark.parametrize("operator", [lambda column: fail(), ops.Filter(f=fail)])
def test_a_function_in_a_graph_shows_its_line(operator):
    with pytest.raises(SpillflowError, match=PLACE):
        spillflow.Workflow(spillflow.ColumnSelector("x") >> operator).fit_transform(ROWS)


@pytest.mark.parametrize(
    "method", ["output_columns", "partial", "merge", "finish", "link", "apply"]
)
def test_an_own_operator_shows_its_line(monkeypatch, method):
    class Own(ops.FittedOperator):
        op = "own"

        def output_columns(self, columns):
            return list(columns)

        def partial(self, frame):
            return frame.rows

        def merge(self, partials):
            return sum(partials)

        def finish(self, backend, columns, merged):
            return State({"rows": merged})

        def apply(self, frame, state):
            return list(frame.columns.values())

    monkeypatch.setattr(Own, method, fail)
    workflow = spillflow.Workflow(["x"] >> Own())
    with pytest.raises(SpillflowError, match=PLACE) as raised:
        workflow.fit_transform(spillflow.Dataset(ROWS, npartitions=2, cpu=True)).to_arrow()
    assert str(raised.value).startswith("The operator `own` raised")
