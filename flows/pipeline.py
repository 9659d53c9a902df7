"""The pipeline flow."""

import time
from typing import Any

from prefect import flow, get_run_logger
from prefect.runtime import flow_run

from spillflow.config.parameters import parse_date, with_gpus, with_variables
from spillflow.flows.loading import config_loader
from spillflow.flows.notify import notify_of_failure, require_block
from spillflow.flows.runner import on_cluster, task_runner
from spillflow.flows.stages import run_stages
from spillflow.pipeline.head_start import ready_plan
from spillflow.pipeline.overridable import RunParameters
from spillflow.pipeline.plan import Idle
from spillflow.pipeline.session import finish_idle_run, plan_with_retries
from spillflow.report.summary import RunSummary
from spillflow.tasks.artifacts import show_summary
from spillflow.tasks.reporting import flow_reporter


@flow(
    name="spillflow",
    task_runner=task_runner(),
    persist_result=False,
    on_failure=[notify_of_failure],
    on_crashed=[notify_of_failure],
)
def pipeline(
    config: str,
    profile: str | None = None,
    gpus: int | None = None,
    overrides: dict[str, Any] | None = None,
    date: str | None = None,
    force: bool = False,
    refit: bool = False,
    vars: dict[str, Any] | None = None,
) -> RunSummary:
    """Runs a pipeline file: ingest, validate, transform, export.

    Args:
        config: The pipeline's YAML file. It is read when the run starts.
        profile: Settings that go under the file's own, such as cpu or one-gpu.
        gpus: How many GPUs this run takes; 0 is the CPU. By default, what the file says.
        overrides: Settings for this run alone, by dotted key, such as
            {"cluster.device_memory_limit": "20GB"}. The file's `run.overridable` may limit them.
        date: The day or time that dated paths use, such as 2025-03-01. By default, the run's
            scheduled time.
        force: Process the inputs even if they are published already.
        refit: Fit again and rebuild an incremental output from all of its inputs.
        vars: Values for the pipeline's variables, such as {"region": "us"}.
    """
    with flow_reporter() as reporter:
        overrides = with_variables(with_gpus(overrides, gpus), vars)
        load = config_loader(RunParameters(config, profile, overrides), reporter)
        loaded = load(date=parse_date(date) if date else flow_run.scheduled_start_time)
        require_block(loaded)
        plan = ready_plan(loaded) or plan_with_retries(loaded, reporter, force=force, refit=refit)
        if isinstance(plan, Idle):
            summary = finish_idle_run(plan, reporter)
        else:
            plan.check()
            started = time.perf_counter()
            with on_cluster(loaded, reporter) as runtime:
                start_up = round(time.perf_counter() - started, 3)
                summary = run_stages(plan, runtime, reporter, force=force, refit=refit)
            summary.timings = {"cluster": start_up, **summary.timings}
        reporter.meanwhile(show_summary, summary)
        get_run_logger().info(str(summary))
        return summary
