"""Loading a flow run's config, within what the run's deployment allows."""

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound

from spillflow.config.load import Pipeline
from spillflow.config.parameters import merge_overrides
from spillflow.core.errors import ConfigError
from spillflow.pipeline.dag import Dag, known_variables, load_dag, require_known_variables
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
    own, defaults, given = _of_this_run(own, reporter)

    def load(more: Mapping[str, Any] | None = None, date: dt.datetime | None = None) -> Pipeline:
        if defaults is not None:
            implied = [
                key
                for name, keys in (implied_keys or {}).items()
                if given.get(name) != defaults.get(name)
                for key in keys
            ]
            check_deployment_run(own, as_deployed(own, defaults), date, implied)
        loaded = _load(own, more or {}, date)
        require_known_variables([loaded])
        return loaded

    return load


def dag_loader(
    own: RunParameters, reporter: Reporter, select: Sequence[str] | None
) -> Callable[[dt.datetime], Dag]:
    """Gives `load(date)` for a folder. Each file's `run.overridable` guards what reaches it."""
    own, defaults, _ = _of_this_run(own, reporter)
    deployed = None if defaults is None else as_deployed(own, defaults)

    def load(date: dt.datetime) -> Dag:
        left_out: list[set[str]] = []

        def load_file(file: Path, more: Mapping[str, Any]) -> Pipeline:
            one = replace(own, config=str(file))
            if deployed is not None:
                trusted = replace(deployed, config=str(file))
                one = _without_unused_variables(one, trusted, date)
                left_out.append(own.overrides.keys() - one.overrides.keys())
                check_deployment_run(one, trusted, date)
            return _load(one, more, date)

        dag = load_dag(Path(own.config), load_file, select)
        for key in sorted(set.intersection(*left_out)) if left_out else ():
            name = key.removeprefix("vars.")
            raise ConfigError(f"No pipeline declares or uses the variable `{name}`.")
        return dag

    return load


def _without_unused_variables(
    run: RunParameters, trusted: RunParameters, date: dt.datetime
) -> RunParameters:
    """A variable that is meant for another file of the folder needs no leave from this one."""
    if run.profile != trusted.profile or run.overrides == trusted.overrides:
        return run
    try:
        loaded = load_pipeline(
            trusted.config,
            profile=trusted.profile,
            overrides=trusted.overrides,
            date=date,
            credentials=False,
        )
    except ConfigError:
        return run  # It may lack a variable that the run gives.
    known = {f"vars.{name}" for name in known_variables([loaded])}
    overrides = {}
    for key, value in run.overrides.items():
        if key in known or not key.startswith("vars."):
            overrides[key] = value
        elif key in trusted.overrides:
            overrides[key] = trusted.overrides[key]
    return replace(run, overrides=overrides)


def _of_this_run(
    own: RunParameters, reporter: Reporter
) -> tuple[RunParameters, dict[str, Any] | None, dict[str, Any]]:
    """`own` with the deployment's variables, the deployment's parameters, and all of the run's."""
    context = FlowRunContext.get()
    assert context is not None
    assert context.flow_run is not None
    defaults = deployment_parameters(context.flow_run)
    if defaults is not None:
        own = own.over_variables(defaults.get("vars"))
        places = {Path(each.config).absolute() for each in (own, as_deployed(own, defaults))}
        if len(places) > 1 and any(place.is_dir() for place in places):
            raise ConfigError(
                "The parameter `config` cannot change to or from a folder. Choose among a "
                "folder's pipelines with `select`, or deploy the other one."
            )
    if own.overrides:
        reporter.say(f"Overridden for this run: {', '.join(own.overrides)}")
    return own, defaults, context.parameters or {}


def _load(own: RunParameters, more: Mapping[str, Any], date: dt.datetime | None) -> Pipeline:
    overrides = merge_overrides(own.overrides, more)
    return load_pipeline(
        own.config, profile=own.profile, overrides=overrides, date=date, read_secret=read_secret
    )


def require_no_selection(select: Sequence[str] | None) -> None:
    """For a run of one file."""
    if select:
        raise ConfigError("`select` chooses among a folder's pipelines, and `config` is a file.")
