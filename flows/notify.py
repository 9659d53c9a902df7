"""Telling a Prefect notification block of a run that failed or crashed."""

from contextlib import suppress
from typing import Any

from prefect import Flow
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.client.schemas.objects import FlowRun, State
from prefect.logging.loggers import flow_run_logger
from prefect.utilities.urls import url_for

from spillflow.config.layers import Layers
from spillflow.config.load import Pipeline
from spillflow.config.secrets import redact
from spillflow.core import private_api
from spillflow.core.errors import ConfigError, QualityError
from spillflow.flows.loading import as_deployed, deployment_parameters
from spillflow.pipeline.overridable import RunParameters, check_deployment_run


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


def _accepted_layers(flow_run: FlowRun) -> Layers | None:
    """The run's settings. Parameters that are refused or broken do not choose who hears of it."""
    own, defaults = RunParameters.of(flow_run.parameters), deployment_parameters(flow_run)
    own = own.over_variables((defaults or {}).get("vars"))
    trusted = own if defaults is None else as_deployed(own, defaults)
    with suppress(ConfigError):
        check_deployment_run(own, trusted, flow_run.expected_start_time)
        return own.layers()
    for fallback in (trusted, RunParameters(trusted.config)):
        with suppress(ConfigError):
            return fallback.layers()
    return None


def notify_of_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A flow hook. It needs only `notify`, since the rest of the file may be what failed."""
    layers = _accepted_layers(flow_run)
    if layers is None:
        flow_run_logger(flow_run).warning("The pipeline cannot be read, so nobody is notified.")
        return
    path = layers.files[-1].path
    slug = layers.values.get("notify")
    if not slug:
        return
    message = state.message or ""
    what = "failed its quality gate" if QualityError.__name__ in message else "failed"
    subject = f"{layers.values.get('name', path.stem)} {'crashed' if state.is_crashed() else what}"
    lines = [f"Spillflow run {flow_run.name}: {subject}.", message, url_for(flow_run) or ""]
    block = _load_block(slug)
    private_api.declare_plain_text(block)
    block.notify(redact("\n".join(filter(None, lines))), subject=subject)
