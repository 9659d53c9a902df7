"""Loading a flow run's config, within what the run's deployment allows."""

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound

from spillflow.config.load import Pipeline
from spillflow.config.parameters import merge_overrides
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.overridable import RunParameters, check_deployment_run
from spillflow.report.progress import Reporter
from spillflow.tasks.secrets import read_secret


def deployment_parameters(flow_run: FlowRun) -> dict[str, Any] | None:
    """Those that the run's deployment stores. `None` for a run from a command or from Python."""
    if flow_run.deployment_id is None:
        return None
    with get_client(sync_client=True) as client:
        try:
            return client.read_deployment(flow_run.deployment_id).parameters
        except ObjectNotFound:  # deleted since, so only the pipeline file is trusted
            return {}


def as_deployed(own: RunParameters, defaults: Mapping[str, Any]) -> RunParameters:
    """What the run would have had unchanged. A deployment that names no file takes any."""
    return RunParameters.of({"config": own.config, **defaults})


def config_loader(
    own: RunParameters, reporter: Reporter, implied_keys: Mapping[str, Sequence[str]] | None = None
) -> Callable[..., Pipeline]:
    """Gives `load(more, date=...)`, where `more` are overrides that the flow itself adds.

    `implied_keys` has the keys that each of the flow's other parameters amounts to setting.
    """
    context = FlowRunContext.get()
    assert context is not None
    assert context.flow_run is not None
    given, defaults = context.parameters or {}, deployment_parameters(context.flow_run)
    own = own.over_variables((defaults or {}).get("vars"))
    if own.overrides:
        reporter.say(f"Overridden for this run: {', '.join(own.overrides)}")

    def load(more: Mapping[str, Any] | None = None, date: dt.datetime | None = None) -> Pipeline:
        if defaults is not None:
            implied = [
                key
                for name, keys in (implied_keys or {}).items()
                if given.get(name) != defaults.get(name)
                for key in keys
            ]
            check_deployment_run(own, as_deployed(own, defaults), date, implied)
        return load_pipeline(
            own.config,
            profile=own.profile,
            overrides=merge_overrides(own.overrides, more or {}),
            date=date,
            read_secret=read_secret,
        )

    return load
