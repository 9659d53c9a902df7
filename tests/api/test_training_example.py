import re
import runpy

import pytest

from spillflow import Workflow
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import make_plan
from spillflow.pipeline.session import run_pipeline
from tests.project import REPOSITORY
from tests.support import runtime_of

EXAMPLES = REPOSITORY / "docs" / "examples"


@pytest.fixture
def output(executor, tmp_path):
    pipeline = load_pipeline(
        EXAMPLES / "delays.yaml", overrides={"export.path": str(tmp_path / "out")}
    )
    run_pipeline(make_plan(pipeline), runtime_of(executor))
    return str(tmp_path / "out")


def test_a_pipeline_serves_without_what_only_its_label_needs(output, tmp_path):
    flight = {"carrier": "UA", "origin": "EWR", "dest": "SFO", "hour": 18}
    flight |= {"dep_delay": 5, "distance": 2565}
    workflow = Workflow.load(output)
    expected = workflow.transform({**flight, "arr_delay": 20})
    assert expected.pop("late") == 1
    workflow.remove_inputs(["arr_delay"]).save(tmp_path / "saved")
    assert (
        workflow.transform(flight)
        == Workflow.load(tmp_path / "saved").transform(flight)
        == expected
    )


def test_the_model_learns_and_answers(output, capsys):
    pytest.importorskip("torch", reason="PyTorch is not a dependency")
    runpy.run_path(str(EXAMPLES / "delays.py"))["main"](output)
    *losses, on_time, late = map(float, re.findall(r"\d\.\d+$", capsys.readouterr().out, re.M))
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0]
    assert on_time < 0.5 < late
