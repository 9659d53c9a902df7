"""Everything that can be known of a run, and refused, before a cluster starts."""

from functools import partial

from spillflow.config.load import Pipeline
from spillflow.config.matrix import MatrixConfig
from spillflow.pipeline.base import Idle
from spillflow.pipeline.matrix_plan import MatrixPlan, plan_matrices
from spillflow.pipeline.outputs import OutputsPlan, plan_outputs
from spillflow.pipeline.table_plan import TableRunPlan, plan_tables

__all__ = ["AnyPlan", "Idle", "OutputsPlan", "TableRunPlan", "make_plan"]

AnyPlan = TableRunPlan | MatrixPlan | OutputsPlan


def make_plan(pipeline: Pipeline, *, force: bool = False, refit: bool = False) -> AnyPlan | Idle:
    """Reads config, metadata and samples. `force` reruns what is done; `refit` rebuilds all."""
    if isinstance(pipeline.config, MatrixConfig):
        with pipeline.located():
            return plan_matrices(pipeline, pipeline.config, force or refit)
    plan_one = partial(plan_tables, force=force, refit=refit)
    return plan_outputs(pipeline, plan_one) if pipeline.parts else plan_one(pipeline)
