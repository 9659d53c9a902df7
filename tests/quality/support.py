"""Running the same expectations through Spillflow and through Great Expectations."""

import functools
import json

import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.config.load import load_pipeline
from spillflow.config.validate import ValidateConfig
from spillflow.pipeline.plan import make_plan
from spillflow.pipeline.session import run_here
from spillflow.quality.measure import measure
from spillflow.quality.suite import compile_rules
from tests.support import partitioned


def expect(name, column=None, severity=None, **kwargs):
    kwargs = kwargs if column is None else {"column": column, **kwargs}
    return {"type": f"expect_{name}", "kwargs": kwargs} | (
        {"severity": severity} if severity else {}
    )


def rules_for(expectations, data):
    return compile_rules(ValidateConfig(expectations=expectations), pa.table(data).schema)


def verdicts(executor, expectations, data, parts=1):
    checks = [rule.check for rule in rules_for(expectations, data)]
    return measure(checks, partitioned(data, parts), executor).verdicts


@functools.cache
def _batches():
    import great_expectations as gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("frames").add_dataframe_asset("frame")
    return asset.add_batch_definition_whole_dataframe("whole")


def reference(expectations, data):
    """Great Expectations' own result for each expectation, on pandas."""
    from great_expectations.expectations.registry import get_expectation_impl

    batch = _batches().get_batch({"dataframe": pa.table(data).to_pandas()})
    return [batch.validate(get_expectation_impl(e["type"])(**e["kwargs"])) for e in expectations]


class Project:
    """A folder with source files, a pipeline file and its output."""

    def __init__(self, folder, executor):
        self.folder, self.executor = folder, executor
        self.output = folder / "out"
        self.side = self.output / "_spillflow"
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
        return run_here(plan, self.executor, getattr(plan, "cluster", None))

    def published(self):
        return pq.read_table(self.output)

    def quarantined(self, folder="quarantine"):
        return pq.read_table(self.side / folder)
