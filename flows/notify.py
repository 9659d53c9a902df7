"""Telling a Prefect notification block of a run that failed or crashed."""

import datetime as dt
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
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
from spillflow.pipeline.project import pipeline_files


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


def _accepted_layers(
    own: RunParameters, trusted: RunParameters, date: dt.datetime | None
) -> Layers | None:
    """The run's settings. Parameters that are refused or broken do not choose who hears of it."""
    with suppress(ConfigError):
        check_deployment_run(own, trusted, date)
        return own.layers()
    for fallback in (trusted, RunParameters(trusted.config)):
        with suppress(ConfigError):
            return fallback.layers()
    return None


def _recipients(flow_run: FlowRun) -> tuple[str, list[str]] | None:
    """The name of the run's pipeline or folder, and the blocks that any of its files name."""
    defaults = deployment_parameters(flow_run)
    try:
        own = RunParameters.of(flow_run.parameters).over_variables((defaults or {}).get("vars"))
    except ConfigError:
        own = RunParameters(flow_run.parameters["config"])
    trusted = own if defaults is None else as_deployed(own, defaults)
    folder, pairs = Path(trusted.config), [(own, trusted)]
    if folder.is_dir():
        with suppress(ConfigError):
            files = map(str, pipeline_files(folder))
            pairs = [(replace(own, config=f), replace(trusted, config=f)) for f in files]
    found = (_accepted_layers(*pair, flow_run.expected_start_time) for pair in pairs)
    if not (layers := list(filter(None, found))):
        return None
    name = layers[0].values.get("name", layers[0].files[-1].path.stem)
    slugs = dict.fromkeys(filter(None, (each.values.get("notify") for each in layers)))
    return folder.resolve().name if folder.is_dir() else name, list(slugs)


def notify_of_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A flow hook. It needs only `notify`, since the rest of the file may be what failed."""
    if (recipients := _recipients(flow_run)) is None:
        flow_run_logger(flow_run).warning("The pipeline cannot be read, so nobody is notified.")
        return
    (name, slugs), message = recipients, state.message or ""
    what = "failed its quality gate" if QualityError.__name__ in message else "failed"
    subject = f"{name} {'crashed' if state.is_crashed() else what}"
    lines = [f"Spillflow run {flow_run.name}: {subject}.", message, url_for(flow_run) or ""]
    for slug in slugs:
        block = _load_block(slug)
        private_api.declare_plain_text(block)
        block.notify(redact("\n".join(filter(None, lines))), subject=subject)
