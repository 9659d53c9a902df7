"""Running the same expectations through Spillflow and through Great Expectations."""

import datetime as dt
import functools
import json
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.config.validate import ValidateConfig
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import make_plan
from spillflow.pipeline.session import run_pipeline
from spillflow.quality.gx import expectation_of
from spillflow.quality.runner import CheckRunner
from spillflow.quality.suite import compile_expectations
from tests.support import partitioned, runtime_of


def expect(name, column=None, severity=None, **kwargs):
    kwargs = kwargs if column is None else {"column": column, **kwargs}
    return {"type": f"expect_{name}", "kwargs": kwargs} | (
        {"severity": severity} if severity else {}
    )


def rules_for(expectations, data):
    return compile_expectations(ValidateConfig(expectations=expectations), pa.table(data).schema)


def verdicts(executor, expectations, data, parts=1):
    work = [rule.check.evaluate() for rule in rules_for(expectations, data)]
    return CheckRunner(partitioned(data, parts), executor).run(work)


@functools.cache
def _batches():
    import great_expectations as gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("frames").add_dataframe_asset("frame")
    return asset.add_batch_definition_whole_dataframe("whole")


def reference(expectations, data):
    """Great Expectations' own result for each expectation, on pandas."""
    import great_expectations as gx

    batch = _batches().get_batch({"dataframe": pa.table(data).to_pandas()})
    each = [
        expectation_of(e["type"], e["kwargs"] | {"meta": {"place": i}})
        for i, e in enumerate(expectations)
    ]
    with warnings.catch_warnings(action="ignore"):
        results = batch.validate(gx.ExpectationSuite("reference", each), result_format="SUMMARY")
    return sorted(results.results, key=lambda result: result.expectation_config.meta["place"])


def _comparable(value):
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    if pd.isna(value):
        return None
    if isinstance(value, dt.date | np.datetime64):
        return pd.Timestamp(value)
    return float(f"{value:.10g}") if isinstance(value, float | Decimal) else value


def assert_agrees(verdict, wanted, case):
    """Equal success, counts, observed values, and the same first unexpected rows."""
    assert wanted.result or "to_exist" in case["type"], (case, wanted.exception_info)
    assert verdict.success == wanted.success, case
    keys = ["element_count", "missing_count", "unexpected_count", "unexpected_percent"]
    keys += ["observed_value", "partial_unexpected_list", "partial_unexpected_index_list"]
    for key in keys:
        found, expected = (_comparable(r.get(key)) for r in (verdict.result, wanted.result))
        assert found == expected, (key, case)


class Project:
    """A folder with source files, a pipeline file and its output."""

    def __init__(self, folder, executor):
        self.folder, self.executor = folder, executor
        self.output = folder / "out"
        self.side = self.output / "_spillflow"
        self.failed = folder / ".out.spillflow" / "failed"
        (folder / "in").mkdir()

    def add(self, name, data, **options):
        pq.write_table(pa.table(data), self.folder / "in" / f"{name}.parquet", **options)

    def plan(self, validate, **sections):
        config = {"source": {"path": "in"}, "validate": validate, "export": {"path": "out"}}
        path = self.folder / "checked.yaml"
        path.write_text(json.dumps(config | {"cluster": {"gpus": 0}} | sections))
        return make_plan(load_pipeline(path))

    def run(self, validate, **sections):
        plan = self.plan(validate, **sections)
        return run_pipeline(plan, runtime_of(self.executor))

    def published(self):
        return pq.read_table(self.output)

    def quarantined(self, folder="quarantine"):
        return pq.read_table(self.side / folder)
