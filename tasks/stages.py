"""The four stage tasks.

They are called in the flow's process, not submitted: a stage that waited for Dask futures on a
worker's only thread would deadlock. Their partition work runs on the task runner's cluster.

Prefect neither caches nor stores their results. The library keeps checkpoints of its own, which
follow the data and are checked before use.
"""

from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun

from spillflow.config.operations import RunConfig
from spillflow.config.secrets import without_secrets
from spillflow.pipeline.lifecycle import Stages
from spillflow.pipeline.retries import is_transient, retry_delays
from spillflow.sinks.manifest import Manifest


def _worth_retrying(_: Task[..., Any], __: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, BaseException) and is_transient(state.data)


_stage = task(cache_policy=NO_CACHE, persist_result=False, retry_condition_fn=_worth_retrying)


@_stage
@without_secrets()
def ingest(run: Stages) -> None:
    """Reads the source into partitions on the workers."""
    run.ingest()


@_stage
@without_secrets()
def validate(run: Stages) -> None:
    """Checks every row against the expectations."""
    run.validate()


@_stage
@without_secrets()
def transform(run: Stages) -> None:
    """Fits the steps."""
    run.transform()


@_stage
@without_secrets()
def export(run: Stages) -> Manifest:
    """Transforms and writes the rows, and publishes them."""
    return run.export()


STAGES: tuple[Task[[Stages], Any], ...] = (ingest, validate, transform, export)


def with_retries(stage: Task[[Stages], Any], config: RunConfig, suffix: str) -> Task[[Stages], Any]:
    """`stage` with the pipeline's retries, under a name that ends in `suffix`."""
    return stage.with_options(
        task_run_name=stage.name + suffix,
        retries=config.retries,
        retry_delay_seconds=retry_delays(config) or 0,
    )
