"""The backfill flow."""

import datetime as dt
from pathlib import Path
from typing import Any

from prefect import flow

from spillflow.config.parameters import with_gpus, with_variables
from spillflow.core.errors import SpillflowError
from spillflow.flows.folder import run_dag
from spillflow.flows.loading import config_loader, dag_loader, require_no_selection
from spillflow.flows.notify import notify_of_failure, require_block
from spillflow.flows.runner import SharedCluster, task_runner
from spillflow.flows.stages import run_plan, tracker_for
from spillflow.pipeline.backfill import BackfillSummary, backfill_dates, label_of
from spillflow.pipeline.dag_run import FolderSummary
from spillflow.pipeline.overridable import RunParameters
from spillflow.pipeline.session import plan_with_retries
from spillflow.pipeline.tracking import reason_of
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
    select: list[str] | None = None,
    vars: dict[str, Any] | None = None,
) -> BackfillSummary:
    """Runs a pipeline for each date of a range, on one cluster. A bad date stops no other.

    Args:
        config: The pipeline's YAML file, or a folder of pipelines. It is read when the run starts.
        start: The first day or time, such as 2025-03-01.
        end: The last day or time, which is included.
        every: The step between dates, in h, d, w or mo.
        profile: Settings that go under the file's own, such as cpu or one-gpu.
        gpus: How many GPUs this run takes; 0 is the CPU. By default, what the file says.
        overrides: Settings for this run alone, by dotted key, such as
            {"cluster.device_memory_limit": "20GB"}. The file's `run.overridable` may limit them.
        force: Process the inputs even if they are published already.
        select: In a folder, the pipelines to run. NAME+ adds those that depend on it, and +NAME
            those that it depends on. By default, all.
        vars: Values for the pipeline's variables, such as {"region": "us"}.
    """
    with flow_reporter() as reporter:
        own = RunParameters(config, profile, with_variables(with_gpus(overrides, gpus), vars))
        path, cluster, span = Path(config), SharedCluster(reporter), f"{start} to {end}"
        with reporter.loading(path, span, profile):
            if path.is_dir():
                load_dag = dag_loader(own, reporter, select)
                dag = load_dag(dt.datetime.now(dt.UTC))
                name, pipelines = dag.name, list(dag.pipelines.values())
            else:
                require_no_selection(select)
                load = config_loader(own, reporter)
                pipelines = [load()]
                name = pipelines[0].config.name
        reporter.label(name, span, profile)
        for loaded in pipelines:
            require_block(loaded)

        def run_date(moment: dt.datetime, suffix: str) -> RunSummary | FolderSummary:
            if path.is_dir():
                return run_dag(
                    load_dag(moment), cluster, reporter, force=force, suffix=suffix
                ).summary
            with tracker_for(load(date=moment), reporter) as tracker:
                plan = plan_with_retries(tracker.pipeline, reporter, force=force)
                return run_plan(plan, tracker, cluster, reporter, force=force, suffix=suffix)

        dates = backfill_dates(pipelines[0], start, end, every, pipelines[1:])
        outcome = BackfillSummary(name=name)
        for i, moment in enumerate(dates):
            label = label_of(moment, every)
            reporter.say(f"Backfilling {label}")
            reporter.span(i / len(dates), (i + 1) / len(dates))
            try:
                outcome.dates[label] = run_date(moment, f" {label}")
            except Exception as error:
                reason = reason_of(error)
                reporter.fail(f"{label} failed: {reason}", error)
                outcome.dates[label] = RunSummary(
                    name=name, status="failed", output="", reason=reason
                )
        reporter.outcome, reporter.done = outcome.headline(), 1.0
        show_facts(name, "backfill", outcome.facts(), reporter.outcome)
        if outcome.failed:
            raise SpillflowError(f"{outcome}\nRun it again to retry only the dates that failed.")
        return outcome
