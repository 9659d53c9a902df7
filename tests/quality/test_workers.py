"""The same checks on worker processes, between which counts and held answers must travel."""

import sys

import pytest
from distributed import Client

from spillflow.config.validate import ValidateConfig
from spillflow.engine import Executor
from spillflow.quality.runner import CheckRunner
from spillflow.quality.suite import compile_expectations
from tests.quality.support import assert_agrees, expect
from tests.quality.test_differential import prepared
from tests.quality.test_suites import MODULES
from tests.support import partitioned


@pytest.fixture
def client():
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1"}
    with Client(dashboard_address=None, set_as_default=False, **options) as made:
        yield made


@pytest.mark.ops
def test_two_workers_agree_and_import_great_expectations_only_for_a_custom_one(
    client, backend_name
):
    def imported():
        return list(client.run(lambda: "great_expectations" in sys.modules).values())

    executor = Executor(backend_name, client, part_size=1000)
    data, cases, rules, expected = prepared("nulls and NaN")
    found = CheckRunner(partitioned(data, 7), executor).run(
        [rule.check.evaluate() for rule in rules]
    )
    for case, verdict, wanted in zip(cases, found, expected, strict=True):
        assert_agrees(verdict, wanted, case)
    assert imported() == [False, False]

    config = ValidateConfig(modules=MODULES, expectations=[expect("multiples", "id", factor=3)])
    (rule,) = compile_expectations(config, data.schema)
    (verdict,) = CheckRunner(partitioned(data), executor).run([rule.check.evaluate()])
    assert verdict.result["unexpected_count"] == 60
    assert any("ran on the host" in note for note in executor.notes())
