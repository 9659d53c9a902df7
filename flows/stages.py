"""Calling the stages of one run as tasks, for any flow that has a runtime."""

from contextlib import ExitStack

from spillflow.pipeline.lifecycle import BaseRun
from spillflow.pipeline.plan import AnyPlan, Idle
from spillflow.pipeline.session import run_pipeline
from spillflow.report.summary import RunSummary
from spillflow.runtime import Runtime
from spillflow.tasks.artifacts import show_quality
from spillflow.tasks.reporting import FlowReporter
from spillflow.tasks.stages import STAGES, with_retries


def run_stages(
    plan: AnyPlan | Idle,
    runtime: Runtime,
    reporter: FlowReporter,
    *,
    force: bool = False,
    refit: bool = False,
    suffix: str = "",
) -> RunSummary:
    """`run_pipeline`, with a task for each stage. `suffix` ends each task's name."""

    def as_tasks(run: BaseRun) -> None:
        config = run.plan.pipeline.config
        afterwards.callback(lambda: reporter.meanwhile(show_quality, config.name, run.record.gate))
        for index, stage in enumerate(STAGES):
            reporter.stage(index)
            with_retries(stage, config.run, suffix)(run)

    with ExitStack() as afterwards:
        return run_pipeline(plan, runtime, reporter, force=force, refit=refit, stages=as_tasks)
