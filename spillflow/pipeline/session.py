"""From a plan to a run that has its output to itself."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

import pyarrow as pa

from spillflow.config.load import Pipeline
from spillflow.core.errors import SpillflowError, exception_chain
from spillflow.pipeline.lifecycle import STAGES, BaseRun, Stages
from spillflow.pipeline.matrix_plan import MatrixPlan
from spillflow.pipeline.matrix_run import MatrixRun
from spillflow.pipeline.outputs_run import OutputsRun
from spillflow.pipeline.plan import AnyPlan, Idle, OutputsPlan, TableRunPlan, make_plan
from spillflow.pipeline.retries import retrying
from spillflow.pipeline.run import TableRun
from spillflow.quality.profile import FIRST_ROWS
from spillflow.report.progress import Reporter
from spillflow.report.summary import RunSummary
from spillflow.runtime import Runtime
from spillflow.sinks.base import CommitError


def plan_with_retries(
    pipeline: Pipeline, reporter: Reporter, *, force: bool = False, refit: bool = False
) -> AnyPlan | Idle:
    """`make_plan`, tried again after a transient error."""
    attempt = partial(make_plan, pipeline, force=force, refit=refit)
    return retrying(attempt, pipeline.config.run, reporter.warn)


def finish_idle_run(idle: Idle, reporter: Reporter) -> RunSummary:
    """Reports a run that has nothing to do, and clears what an interrupted one left."""
    for warning in idle.warnings:
        reporter.warn(warning)
    for destination in (each.destination for each in idle.members or [idle]):
        if destination.home.is_dir():
            with destination.locked(idle.pipeline.config.run.lock_timeout, reporter.say):
                destination.drop_checkpoints()
                destination.prune()
    return idle.summary()


@contextmanager
def exclusive(
    plan: TableRunPlan | MatrixPlan,
    runtime: Runtime,
    reporter: Reporter,
    *,
    force: bool = False,
    refit: bool = False,
) -> Iterator[BaseRun | Idle]:
    """Locks the output, and plans again if another run has published to it meanwhile.

    Every run takes its cluster before its output, so that no two wait for each other.
    """
    destination = plan.destination
    with full_disk_explained(), destination.locked(plan.config.run.lock_timeout, reporter.say):
        with plan.pipeline.located():
            current = destination.current()
        if current != plan.current:
            again = make_plan(plan.pipeline, force=force, refit=refit)
            if isinstance(again, Idle):
                yield again
                return
            assert not isinstance(again, OutputsPlan)
            plan = again
        means = runtime, reporter
        run = TableRun(plan, *means) if isinstance(plan, TableRunPlan) else MatrixRun(plan, *means)
        if isinstance(plan, TableRunPlan):
            run.describe_inputs(plan.source.source.paths)
            # A database would run its query again for them.
            if plan.config.validation.profile and plan.source.repeatable:
                run.record.first_rows = partial(_first_rows, plan)
        with run.recorded():
            yield run


def _first_rows(plan: TableRunPlan) -> pa.Table:
    rows, read = plan.source.head(FIRST_ROWS), set(plan.query.source_columns)
    return rows.select([name for name in rows.column_names if name in read])


@contextmanager
def full_disk_explained() -> Iterator[None]:
    """Turns a full disk in this block into an error that says what to do."""
    try:
        yield
    except CommitError:
        raise
    except Exception as error:
        for cause in exception_chain(error):
            if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
                raise SpillflowError(
                    f"The disk is full ({cause}), so nothing was published and the output is as "
                    "it was. Free some space, and run again."
                ) from error
        raise


def run_pipeline(
    plan: AnyPlan | Idle,
    runtime: Runtime,
    reporter: Reporter | None = None,
    *,
    force: bool = False,
    refit: bool = False,
    stages: Callable[[Stages], None] | None = None,
) -> RunSummary:
    """Takes the outputs' locks, and goes from ingest to export. A flow's `stages` are tasks."""
    reporter, started = reporter or Reporter(), time.perf_counter()
    if isinstance(plan, Idle):
        return finish_idle_run(plan, reporter)
    plan.check()
    lock = partial(exclusive, runtime=runtime, reporter=reporter, force=force, refit=refit)
    if isinstance(plan, OutputsPlan):
        return _run_outputs(plan, lock, reporter, stages or _call_stages)
    with lock(plan) as run:
        if isinstance(run, Idle):
            return run.summary()
        (stages or _call_stages)(run)
        run.record.timings["work"] = round(time.perf_counter() - started, 3)
        return run.finish()


def _run_outputs(
    plan: OutputsPlan,
    lock: Callable[[TableRunPlan], AbstractContextManager[BaseRun | Idle]],
    reporter: Reporter,
    stages: Callable[[Stages], None],
) -> RunSummary:
    """Locks are taken in the order of their paths, so that no two runs wait for each other."""
    started, finished = time.perf_counter(), dict[int, RunSummary]()
    held: dict[int, BaseRun | Idle] = {}
    with ExitStack() as locks:
        for index, member in sorted(enumerate(plan.members), key=lambda e: e[1].destination.path):
            held[index] = member if isinstance(member, Idle) else locks.enter_context(lock(member))
        runs = [run for _, run in sorted(held.items()) if isinstance(run, TableRun)]
        whole = OutputsRun(plan, runs)
        try:
            if runs:
                stages(whole)
        except Exception as error:
            if any(run.is_published for run in runs):
                raise whole.half_published(error) from error
            raise
        finally:
            work = round(time.perf_counter() - started, 3)
            for run in (run for run in runs if run.is_published):
                run.record.timings["work"] = work
                finished[id(run)] = run.finish()
    each = {
        str(plan.members[index].pipeline.output_name): (
            finish_idle_run(run, reporter) if isinstance(run, Idle) else finished[id(run)]
        )
        for index, run in sorted(held.items())
    }
    first = next(iter(finished.values()), next(iter(each.values())))
    warnings = list(dict.fromkeys(warning for own in each.values() for warning in own.warnings))
    return first.model_copy(
        update={"name": plan.config.name, "outputs": each, "warnings": warnings}
    )


def _call_stages(run: Stages) -> None:
    for stage in STAGES:
        getattr(run, stage)()
