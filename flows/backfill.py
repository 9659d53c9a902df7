"""The backfill flow."""

from contextlib import ExitStack
from typing import Any

from prefect import flow

from spillflow.config.parameters import with_gpus, with_variables
from spillflow.config.secrets import redact
from spillflow.core.errors import SpillflowError
from spillflow.flows.loading import config_loader
from spillflow.flows.notify import notify_of_failure, require_block
from spillflow.flows.runner import on_cluster, task_runner
from spillflow.flows.stages import run_stages
from spillflow.pipeline.backfill import BackfillSummary, backfill_dates, label_of
from spillflow.pipeline.overridable import RunParameters
from spillflow.pipeline.session import plan_with_retries
from spillflow.report.summary import RunSummary
from spillflow.tasks.artifacts import show_facts
from spillflow.tasks.reporting import flow_reporter


@flow(
    name="spillflow-backfill",
    task_runner=task_runner(),
    persist_result=False,
    on_failure=[notify_of_failure],
    on_crashed=[notify_of_failure],
)
def backfill(
    config: str,
    start: str,
    end: str,
    every: str = "1d",
    profile: str | None = None,
    gpus: int | None = None,
    overrides: dict[str, Any] | None = None,
    force: bool = False,
    vars: dict[str, Any] | None = None,
) -> BackfillSummary:
    """Runs a pipeline for each date of a range, on one cluster. A bad date stops no other.

    Args:
        config: The pipeline's YAML file. It is read when the run starts.
        start: The first day or time, such as 2025-03-01.
        end: The last day or time, which is included.
        every: The step between dates, in h, d, w or mo.
        profile: Settings that go under the file's own, such as cpu or one-gpu.
        gpus: How many GPUs this run takes; 0 is the CPU. By default, what the file says.
        overrides: Settings for this run alone, by dotted key, such as
            {"cluster.device_memory_limit": "20GB"}. The file's `run.overridable` may limit them.
        force: Process the inputs even if they are published already.
        vars: Values for the pipeline's variables, such as {"region": "us"}.
    """
    with flow_reporter() as reporter, ExitStack() as stack:
        overrides = with_variables(with_gpus(overrides, gpus), vars)
        load = config_loader(RunParameters(config, profile, overrides), reporter)
        loaded = load()
        require_block(loaded)
        dates = backfill_dates(loaded, start, end, every)
        runtime = stack.enter_context(on_cluster(loaded, reporter))
        outcome = BackfillSummary(name=loaded.config.name)
        for i, moment in enumerate(dates):
            label = label_of(moment, every)
            reporter.say(f"Backfilling {label}")
            reporter.span(i / len(dates), (i + 1) / len(dates))
            try:
                plan = plan_with_retries(load(date=moment), reporter, force=force)
                summary = run_stages(plan, runtime, reporter, force=force, suffix=f" {label}")
            except Exception as error:
                reason = redact(str(error) if isinstance(error, SpillflowError) else repr(error))
                reporter.warn(f"{label} failed: {reason}")
                summary = RunSummary(name=outcome.name, status="failed", output="", reason=reason)
            outcome.dates[label] = summary
        show_facts(outcome.name, "backfill", outcome.facts())
        if outcome.failed:
            raise SpillflowError(f"{outcome}\nRun it again to retry only the dates that failed.")
        return outcome
