"""Running a folder within a flow: one task for each pipeline, so that the UI shows their graph."""

from collections.abc import Callable
from functools import partial
from typing import Any

from prefect import allow_failure, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Completed, Failed

from spillflow.config.load import Pipeline
from spillflow.flows.runner import SharedCluster
from spillflow.flows.stages import run_plan, show_outcome, tracker_for
from spillflow.pipeline.dag import Dag
from spillflow.pipeline.dag_run import BLOCKED, DagRun
from spillflow.pipeline.head_start import ready_plan
from spillflow.pipeline.history import saved_entries
from spillflow.pipeline.tracking import RunTracker
from spillflow.report.summary import RunSummary
from spillflow.sinks.choose import sink_for
from spillflow.tasks.reporting import FlowReporter

_STATES = {"failed": Failed, BLOCKED: Cancelled}


@task(name="pipeline", cache_policy=NO_CACHE, persist_result=False)
def _pipeline_task(attempt: Callable[[], RunSummary]) -> State[Any]:
    """Runs one pipeline of the folder."""
    summary = attempt()
    state = _STATES.get(summary.status, Completed)
    return state(name=summary.status.title().replace(" ", ""), message=summary.headline())


def run_dag(
    dag: Dag,
    cluster: SharedCluster,
    reporter: FlowReporter,
    *,
    force: bool = False,
    refit: bool = False,
    suffix: str = "",
) -> DagRun:
    """Each pipeline in turn has the whole cluster. `suffix` ends the tasks' names."""
    run, states = DagRun(dag, reporter), dict[str, State[Any]]()

    def work(name: str, tracker: RunTracker) -> None:
        loaded = tracker.pipeline
        again = (force or refit) and not _published_by_earlier_attempt(loaded)
        choices = {"force": force and again, "refit": refit and again}
        ready = None if run.upstream_with(name, "published") else ready_plan(loaded)
        plan = ready or run.plan(name, **choices)
        run_plan(plan, tracker, cluster, reporter, suffix=None, **choices)

    def attempt(name: str) -> RunSummary:
        tracker = tracker_for(dag.pipelines[name], reporter)
        summary = run.attempt(tracker, partial(work, name, tracker))
        show_outcome(summary, reporter, timings=False)
        reporter.say(f"{name}{suffix}: {summary.headline()}")
        return summary

    start, stop = reporter.current_span
    step = (stop - start) / len(dag.pipelines)
    for index, name in enumerate(dag.pipelines):
        reporter.span(start + index * step, start + (index + 1) * step)
        # Prefect takes a task's name for a template.
        label = (name + suffix).replace("{", "{{").replace("}", "}}")
        before: list[Any] = [allow_failure(states[each]) for each in dag.upstream[name]]
        states[name] = _pipeline_task.with_options(task_run_name=label)(
            partial(attempt, name), wait_for=before, return_state=True
        )
        if name not in run.summary.pipelines:
            states[name].result()
    return run


def _published_by_earlier_attempt(loaded: Pipeline) -> bool:
    """After Retry, `force` and `refit` do not repeat what this flow run has done."""
    context = FlowRunContext.get()
    assert context is not None
    if context.flow_run is None or context.flow_run.run_count < 2:
        return False
    mine = (str(context.flow_run.id), loaded.date, "published")
    return all(
        any(
            (entry.flow_run, entry.date, entry.status) == mine
            for entry in saved_entries(sink_for(part.config.export).home)
        )
        for part in loaded.outputs
    )
