"""Running one pipeline within a flow, and showing how it went."""

import time
from collections.abc import Callable
from contextlib import ExitStack

from prefect.runtime import flow_run

from spillflow.config.load import Pipeline
from spillflow.flows.runner import SharedCluster
from spillflow.pipeline import lifecycle
from spillflow.pipeline.lifecycle import Stages
from spillflow.pipeline.plan import AnyPlan, Idle
from spillflow.pipeline.retries import retrying
from spillflow.pipeline.session import finish_idle_run, run_pipeline
from spillflow.pipeline.tracking import RunTracker
from spillflow.report.summary import RunSummary
from spillflow.runtime import Runtime
from spillflow.tasks.artifacts import show_quality, show_summary
from spillflow.tasks.reporting import FlowReporter
from spillflow.tasks.stages import STAGES, with_retries


def run_stages(
    plan: AnyPlan | Idle,
    runtime: Runtime,
    reporter: FlowReporter,
    *,
    force: bool = False,
    refit: bool = False,
    suffix: str | None = "",
    watch: Callable[[Stages], None] = lambda _: None,
) -> RunSummary:
    """`run_pipeline`, with a task for each stage. `suffix` ends each task's name.

    With `None`, the stages are part of the calling task, and are tried again within it.
    """

    def call_stages(run: Stages) -> None:
        watch(run)
        config = run.plan.pipeline.config
        afterwards.callback(lambda: reporter.meanwhile(show_quality, config.name, run.record.gate))
        for index, stage in enumerate(STAGES):
            reporter.stage(index)
            if suffix is None:
                retrying(getattr(run, lifecycle.STAGES[index]), config.run, reporter.warn)
            else:
                with_retries(stage, config.run, suffix)(run)

    with ExitStack() as afterwards:
        return run_pipeline(plan, runtime, reporter, force=force, refit=refit, stages=call_stages)


def tracker_for(loaded: Pipeline, reporter: FlowReporter) -> RunTracker:
    """One whose history names the current flow run."""
    return RunTracker(loaded, reporter, flow_run.id)


def run_plan(
    plan: AnyPlan | Idle,
    tracker: RunTracker,
    cluster: SharedCluster,
    reporter: FlowReporter,
    *,
    force: bool = False,
    refit: bool = False,
    suffix: str | None = "",
) -> RunSummary:
    """Asks for the cluster only if the plan has work."""
    if isinstance(plan, Idle):
        return tracker.finish(finish_idle_run(plan, reporter))
    plan.check()
    tracker.begin(plan)
    started = time.perf_counter()
    with cluster.runtime(tracker.pipeline) as runtime:
        start_up = round(time.perf_counter() - started, 3)
        summary = run_stages(
            plan, runtime, reporter, force=force, refit=refit, suffix=suffix, watch=tracker.watch
        )
    summary.timings = {"cluster": start_up, **summary.timings}
    return tracker.finish(summary)


def show_outcome(summary: RunSummary | None, reporter: FlowReporter, timings: bool = True) -> None:
    """Adds the summary's artifacts, whatever the outcome."""
    if summary is not None:
        reporter.meanwhile(show_summary, summary, timings)
