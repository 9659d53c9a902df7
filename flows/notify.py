"""Telling a Prefect notification block of a run that failed or crashed."""

from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.client.schemas.objects import FlowRun, State
from prefect.logging.loggers import flow_run_logger
from prefect.utilities.urls import url_for

from spillflow.config.layers import merge_layers
from spillflow.config.load import Pipeline
from spillflow.config.secrets import redact
from spillflow.errors import ConfigError, QualityError


def _load_block(slug: str) -> Any:
    import prefect.blocks.notifications  # noqa: F401 - registers Prefect's own block types

    try:
        block = Block.load(slug)
    except (ValueError, KeyError):
        problem = f"Prefect has no block `{slug}`. Create it under Blocks in the UI."
        raise ConfigError(problem, ("notify",)) from None
    if not isinstance(block, NotificationBlock):
        raise ConfigError(f"The block `{slug}` is no notification block.", ("notify",))
    return block


def require_block(pipeline: Pipeline) -> None:
    """Raises now, rather than leaving a later failure unheard of."""
    if pipeline.config.notify is not None:
        with pipeline.located():
            _load_block(pipeline.config.notify)


def notify_of_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A flow hook. It reads only `notify`, since the rest of the file may be what failed."""
    parameters = flow_run.parameters
    path = Path(parameters["config"])
    try:
        layers = merge_layers(path, parameters.get("profile"), parameters.get("overrides") or {})
    except ConfigError:
        try:
            layers = merge_layers(path, None, {})
        except ConfigError:
            flow_run_logger(flow_run).warning(f"{path} cannot be read, so nobody is notified.")
            return
    slug = layers.values.get("notify")
    if not slug:
        return
    message = state.message or ""
    what = "failed its quality gate" if QualityError.__name__ in message else "failed"
    subject = f"{layers.values.get('name', path.stem)} {'crashed' if state.is_crashed() else what}"
    lines = [f"Spillflow run {flow_run.name}: {subject}.", message, url_for(flow_run) or ""]
    _load_block(slug).notify(redact("\n".join(filter(None, lines))), subject=subject)
