"""From a plan to a run that has its output to itself."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from spillflow.cluster.spec import ClusterSpec
from spillflow.config.load import Pipeline
from spillflow.core.errors import SpillflowError, causes
from spillflow.engine import Executor
from spillflow.pipeline.lifecycle import BaseRun
from spillflow.pipeline.matrix_run import MatrixRun
from spillflow.pipeline.plan import AnyPlan, Idle, Plan, make_plan
from spillflow.pipeline.run import Run
from spillflow.pipeline.transient import retrying
from spillflow.report.progress import Reporter
from spillflow.report.summary import Summary
from spillflow.sinks.base import CommitError


def plan_patiently(
    pipeline: Pipeline, reporter: Reporter, *, force: bool = False, refit: bool = False
) -> AnyPlan | Idle:
    """`make_plan`, tried again after a transient error."""
    attempt = partial(make_plan, pipeline, force=force, refit=refit)
    return retrying(attempt, pipeline.config.run, reporter.warn)


def settle(idle: Idle, reporter: Reporter) -> Summary:
    """Reports a run that has nothing to do, and clears what an interrupted one left."""
    for warning in idle.warnings:
        reporter.warn(warning)
    if idle.destination.home.is_dir():
        with idle.destination.locked(idle.pipeline.config.run.lock_timeout, reporter.say):
            idle.destination.drop_checkpoints()
            idle.destination.prune()
    return Summary.of_idle(idle)


@contextmanager
def exclusive(
    plan: AnyPlan,
    executor: Executor,
    cluster: ClusterSpec,
    reporter: Reporter,
    *,
    force: bool = False,
    refit: bool = False,
) -> Iterator[BaseRun | Idle]:
    """Locks the output, and plans again if another run has published to it meanwhile.

    Every run takes its cluster before its output, so that no two wait for each other.
    """
    destination = plan.destination
    with _full_disk_explained(), destination.locked(plan.config.run.lock_timeout, reporter.say):
        with plan.pipeline.located():
            current = destination.current()
        if current != plan.current:
            again = make_plan(plan.pipeline, force=force, refit=refit)
            if isinstance(again, Idle):
                yield again
                return
            plan = again
        means = executor, cluster, reporter
        run = Run(plan, *means) if isinstance(plan, Plan) else MatrixRun(plan, *means)
        with run.recorded():
            yield run


@contextmanager
def _full_disk_explained() -> Iterator[None]:
    try:
        yield
    except CommitError:
        raise
    except Exception as error:
        for cause in causes(error):
            if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
                raise SpillflowError(
                    f"The disk is full ({cause}), so nothing was published and the output is as "
                    "it was. Free some space, and run again."
                ) from error
        raise


def run_here(
    plan: AnyPlan | Idle, executor: Executor, cluster: ClusterSpec, reporter: Reporter | None = None
) -> Summary:
    """All four stages, without Prefect."""
    reporter = reporter or Reporter()
    if isinstance(plan, Idle):
        return settle(plan, reporter)
    plan.check()
    with exclusive(plan, executor, cluster, reporter) as run:
        if isinstance(run, Idle):
            return Summary.of_idle(run)
        run.ingest()
        run.validate()
        run.transform()
        manifest = run.export()
        run.finish()
    return Summary.of_run(run, manifest)
