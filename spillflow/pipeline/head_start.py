"""What a command has ready before its flow begins: the plan, and a cluster that is starting."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar

from distributed import Client

from spillflow.cluster.provision import ClusterHandle, provision_cluster
from spillflow.config.load import Pipeline
from spillflow.pipeline.plan import AnyPlan
from spillflow.runtime.workers import prepare_worker


class _WouldWaitError(Exception):
    """Another run has the GPUs or the cluster. The flow queues for them, and logs that."""


def _refuse_to_wait(_: str) -> None:
    raise _WouldWaitError


class _HeadStart(threading.Thread):
    """Holds the plan's cluster, from now until `released`."""

    def __init__(self, plan: AnyPlan) -> None:
        super().__init__(name="spillflow-cluster", daemon=True)
        self.plan, self.released = plan, threading.Event()
        self.cluster: Future[ClusterHandle | None] = Future()

    def run(self) -> None:
        config = self.plan.config
        try:
            with provision_cluster(
                config.cluster, config.run.lock_timeout, _refuse_to_wait
            ) as made:
                if made.claim is not None:
                    with Client(made.target, set_as_default=False) as client:
                        client.run(prepare_worker, made.spec.backend)
                self.cluster.set_result(made)
                self.released.wait()
        except _WouldWaitError:
            self.cluster.set_result(None)
        except BaseException as error:
            if self.cluster.done():
                raise
            self.cluster.set_exception(error)


_current: ContextVar[_HeadStart | None] = ContextVar("spillflow_head_start", default=None)


@contextmanager
def head_start(plan: AnyPlan) -> Iterator[None]:
    """A flow that runs this pipeline within the block takes this plan and cluster."""
    started = _HeadStart(plan)
    started.start()
    token = _current.set(started)
    try:
        yield
    finally:
        _current.reset(token)
        started.released.set()
        started.join()


def _running() -> _HeadStart | None:
    started = _current.get()
    return None if started is None or started.released.is_set() else started


def ready_plan(pipeline: Pipeline) -> AnyPlan | None:
    """The plan that the command has made and checked, unless the file has changed meanwhile."""
    if (started := _running()) is None:
        return None
    own, other = (
        (each.path.absolute(), each.layers.values, each.date)
        for each in (started.plan.pipeline, pipeline)
    )
    return started.plan if own == other else None


@contextmanager
def cluster_for(pipeline: Pipeline, say: Callable[[str], None]) -> Iterator[ClusterHandle]:
    """The command's cluster, which then closes in the background, or else a new one."""
    started, config = _running(), pipeline.config
    if started is not None and started.plan.config.cluster != config.cluster:
        started.released.set()
        started.join()
        started = None
    if started is None or (cluster := started.cluster.result()) is None:
        with provision_cluster(config.cluster, config.run.lock_timeout, say) as cluster:
            yield cluster
        return
    try:
        yield cluster
    finally:
        started.released.set()
