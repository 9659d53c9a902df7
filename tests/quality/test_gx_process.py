"""Great Expectations in a helper process. A process has one, so each case is a new process."""

import json
import pickle
import subprocess
import sys

import pyarrow as pa
import pytest

from spillflow.quality import gx_process
from tests.project import NOT_NULL, environment
from tests.quality.support import expect, rules_for
from tests.quality.test_differential import CASES, generate

COMPILE = """
import pickle, sys
from spillflow.quality.gx_process import preload_gx

cases, schema, refused = pickle.load(sys.stdin.buffer)
preload_gx({"expectations": cases})
sys.modules["great_expectations"] = None
from spillflow.config.validate import ValidateConfig
from spillflow.core.errors import ConfigError
from spillflow.quality.suite import compile_expectations

rules = compile_expectations(ValidateConfig(expectations=cases), schema)
try:
    compile_expectations(ValidateConfig(expectations=[refused]), schema)
except ConfigError as error:
    pickle.dump(([rule.expectation for rule in rules], str(error)), sys.stdout.buffer)
"""


def test_the_helper_parses_every_kind_of_expectation_as_this_process_does():
    data, refused = generate(0), expect("column_values_to_be_null", "x", mostly=2)
    given = pickle.dumps((CASES, pa.table(data).schema, refused))
    printed = subprocess.check_output(
        [sys.executable, "-c", COMPILE], input=given, env=environment()
    )
    parsed, message = pickle.loads(printed)
    own = [rule.expectation for rule in rules_for(CASES, data)]
    assert json.dumps(parsed, default=repr) == json.dumps(own, default=repr)
    assert message.startswith("validate.expectations.0.kwargs.mostly: Great Expectations refuses")


@pytest.mark.parametrize(
    ("section", "wanted"),
    [
        (None, False),
        ({"profile": True, "expectations": []}, False),
        ({"expectations": [NOT_NULL], "modules": ["own.py"]}, False),
        ({"output": {"suite": "suite.json"}}, True),
        ({"drift": [{"check": "row_count"}]}, True),
    ],
)
def test_only_a_pipeline_with_checks_gets_a_helper(monkeypatch, section, wanted):
    monkeypatch.setattr(gx_process, "_helper", None)
    monkeypatch.setattr(gx_process, "HelperProcess", lambda *_: "started")
    gx_process.preload_gx(section)
    assert gx_process.has_helper() == wanted
