"""Calling the stage tasks of one run, for any flow that has a cluster."""

import time

from spillflow.cluster.spec import ClusterSpec
from spillflow.engine import Executor
from spillflow.pipeline.plan import AnyPlan, Idle
from spillflow.pipeline.session import exclusive
from spillflow.report.summary import Summary
from spillflow.tasks.artifacts import show_quality
from spillflow.tasks.reporting import FlowReporter
from spillflow.tasks.stages import STAGES, configured


def run_stages(
    plan: AnyPlan,
    executor: Executor,
    cluster: ClusterSpec,
    reporter: FlowReporter,
    *,
    force: bool = False,
    refit: bool = False,
    suffix: str = "",
) -> Summary:
    """Takes the output's lock, and goes from ingest to export. `suffix` ends each task's name."""
    started = time.perf_counter()
    with exclusive(plan, executor, cluster, reporter, force=force, refit=refit) as run:
        if isinstance(run, Idle):
            return Summary.of_idle(run)
        try:
            for index, stage in enumerate(STAGES):
                reporter.stage(index)
                manifest = configured(stage, plan.config.run, suffix)(run)
            run.timings["work"] = round(time.perf_counter() - started, 3)
        finally:
            show_quality(plan.config.name, run.gate)
        run.finish()
    return Summary.of_run(run, manifest)
