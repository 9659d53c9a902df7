"""A `DaskTaskRunner` whose cluster each run chooses for itself."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import distributed
from prefect.context import FlowRunContext
from prefect_dask.task_runners import DaskTaskRunner

from spillflow.cluster.provision import ClusterHandle
from spillflow.config.load import Pipeline
from spillflow.core.errors import ConfigError
from spillflow.pipeline.head_start import cluster_for
from spillflow.report.progress import Reporter
from spillflow.runtime import Runtime


@dataclass
class _Request:
    pipeline: Pipeline
    reporter: Reporter
    provided: ClusterHandle | None = None


_request: ContextVar[_Request] = ContextVar("spillflow_cluster_request")


@contextmanager
def cluster_from_config() -> Iterator[Any]:
    """The runner's cluster factory. The runner holds this open until its flow run ends."""
    request = _request.get()
    with cluster_for(request.pipeline, request.reporter.say) as provided:
        request.provided = provided
        yield provided.target


def task_runner() -> Any:
    """A runner that starts no cluster until the flow asks for one with `on_cluster`."""
    factory: Any = cluster_from_config
    return DaskTaskRunner(cluster_class=factory)


@contextmanager
def on_cluster(pipeline: Pipeline, reporter: Reporter) -> Iterator[Runtime]:
    """Has the current flow run's task runner start or join the pipeline's cluster."""
    _refuse_default_client()
    context = FlowRunContext.get()
    assert context is not None
    assert isinstance(context.task_runner, DaskTaskRunner)
    request = _Request(pipeline, reporter)
    token = _request.set(request)
    try:
        with pipeline.located():
            client = context.task_runner.client
    finally:
        _request.reset(token)
    assert request.provided is not None
    reporter.say(f"Running on the {request.provided.spec.describe()}")
    reporter.say(f"Dask dashboard: {client.dashboard_link}")
    with client.as_current():
        yield Runtime.on(client, request.provided.spec, reporter)


class SharedCluster:
    """The flow run's cluster, which starts when a pipeline first has work, and only once."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._started: Runtime | Exception | None = None

    @contextmanager
    def runtime(self, pipeline: Pipeline) -> Iterator[Runtime]:
        """A cluster that did not start fails each pipeline at once, without another wait."""
        if self._started is None:
            try:
                with on_cluster(pipeline, self._reporter) as runtime:
                    self._started = runtime
            except Exception as error:
                self._started = error
        if isinstance(self._started, Exception):
            raise self._started
        client = self._started.executor.client
        assert client is not None
        with client.as_current():
            yield self._started


def _refuse_default_client() -> None:
    """The runner would take a default client's cluster, and ignore the config without a word."""
    existing = None
    with suppress(ValueError):
        existing = distributed.get_client()
    if existing is not None:
        raise ConfigError(
            "This process has a default Dask client, which would override the `cluster` section. "
            "Close it, or make it with set_as_default=False and name it in `cluster.address`."
        )
