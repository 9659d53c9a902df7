"""The pipeline flow."""

from functools import partial
from pathlib import Path
from typing import Any

from prefect import Flow, get_run_logger
from prefect.runtime import flow_run
from pydantic_core import to_jsonable_python

from spillflow.config.parameters import parse_date, with_gpus, with_variables
from spillflow.flows.folder import run_dag
from spillflow.flows.loading import config_loader, dag_loader, require_no_selection
from spillflow.flows.notify import notify_of_failure, require_block
from spillflow.flows.runner import SharedCluster, task_runner
from spillflow.flows.stages import run_plan, show_outcome, tracker_for
from spillflow.pipeline.dag_run import FolderSummary
from spillflow.pipeline.head_start import ready_plan
from spillflow.pipeline.overridable import RunParameters
from spillflow.pipeline.session import plan_with_retries
from spillflow.report.summary import RunSummary
from spillflow.tasks.artifacts import show_facts
from spillflow.tasks.reporting import flow_reporter
from spillflow.tasks.runs import date_label


class _QuickFlow(Flow[..., RunSummary | FolderSummary]):
    """Prefect would import FastAPI to encode the parameters, which delays each run."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return dict(to_jsonable_python(parameters, fallback=lambda v: f"<{type(v).__name__}>"))


@partial(
    _QuickFlow,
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
    select: list[str] | None = None,
    vars: dict[str, Any] | None = None,
) -> RunSummary | FolderSummary:
    """Runs a pipeline file, or a folder of them: ingest, validate, transform, export.

    Args:
        config: The pipeline's YAML file, or a folder of pipelines. It is read when the run starts.
        profile: Settings that go under the file's own, such as cpu or one-gpu.
        gpus: How many GPUs this run takes; 0 is the CPU. By default, what the file says.
        overrides: Settings for this run alone, by dotted key, such as
            {"cluster.device_memory_limit": "20GB"}. The file's `run.overridable` may limit them.
        date: The day or time that dated paths use, such as 2025-03-01. By default, the run's
            scheduled time.
        force: Process the inputs even if they are published already.
        refit: Fit again and rebuild an incremental output from all of its inputs.
        select: In a folder, the pipelines to run. NAME+ adds those that depend on it, and +NAME
            those that it depends on. By default, all.
        vars: Values for the pipeline's variables, such as {"region": "us"}.
    """
    with flow_reporter() as reporter:
        own = RunParameters(config, profile, with_variables(with_gpus(overrides, gpus), vars))
        moment = parse_date(date) if date else flow_run.scheduled_start_time
        path, cluster = Path(config), SharedCluster(reporter)
        if path.is_dir():
            with reporter.loading(path, date_label(moment), profile):
                dag = dag_loader(own, reporter, select)(moment)
            moment = next(iter(dag.pipelines.values())).date
            reporter.label(dag.name, date_label(moment), profile)
            for each in dag.pipelines.values():
                require_block(each)
            run = run_dag(dag, cluster, reporter, force=force, refit=refit)
            reporter.outcome, reporter.done = run.summary.headline(), 1.0
            reporter.meanwhile(
                show_facts, dag.name, "folder", run.summary.facts(), reporter.outcome
            )
            return run.finish()
        with reporter.loading(path, date_label(moment), profile):
            require_no_selection(select)
            loaded = config_loader(own, reporter)(date=moment)
        reporter.label(loaded.config.name, date_label(loaded.date), profile)
        tracker = tracker_for(loaded, reporter)
        try:
            with tracker:
                require_block(loaded)
                choices = {"force": force, "refit": refit}
                plan = ready_plan(loaded) or plan_with_retries(loaded, reporter, **choices)
                summary = run_plan(plan, tracker, cluster, reporter, force=force, refit=refit)
        finally:
            show_outcome(tracker.summary, reporter)
            reporter.outcome = tracker.summary.headline() if tracker.summary else None
        get_run_logger().info(str(summary))
        return summary
