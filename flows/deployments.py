"""Prefect deployments and work pools for pipeline files."""

import datetime as dt
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Interval, Schedule
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import parameter_schema

from spillflow.config.load import Pipeline
from spillflow.core.database import SQLITE
from spillflow.core.errors import ConfigError
from spillflow.core.urls import display_path, is_url
from spillflow.flows.backfill import backfill
from spillflow.flows.notify import require_block
from spillflow.flows.pipeline import pipeline
from spillflow.pipeline.backfill import is_dated, written_section
from spillflow.pipeline.dag import Dag, known_variables
from spillflow.report.markdown import as_text
from spillflow.tasks.runs import TAG
from spillflow.tasks.schedules import require_valid_cron


@dataclass(frozen=True)
class CodeSource:
    """How a worker comes by the files under `root`, which is a folder of this machine.

    A `is_ephemeral` copy of them is thrown away after each run.
    """

    root: Path
    pull_step: dict[str, Any]
    is_ephemeral: bool = False
    job_variables: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def folder(cls, root: Path, there: str | None = None) -> "CodeSource":
        """A folder that workers see, by default at the same path."""
        step = {"directory": there or str(root)}
        return cls(root, {"prefect.deployments.steps.set_working_directory": step})

    @classmethod
    def image(cls, root: Path, image: str, there: str) -> "CodeSource":
        """A container image that has a copy of `root` at `there`."""
        return cls(root, cls.folder(root, there).pull_step, True, {"image": image})

    @classmethod
    def git(cls, root: Path, url: str, branch: str | None, token_block: str | None) -> "CodeSource":
        """A repository that each run clones."""
        step = {"repository": url, "branch": branch}
        if token_block is not None:
            step["access_token"] = f"{{{{ prefect.blocks.secret.{token_block} }}}}"
        return cls(root, {"prefect.deployments.steps.git_clone": step}, True)


def ensure_pool(name: str, kind: str, template: dict[str, Any] | None = None) -> str:
    """Creates the work pool unless it exists, and gives its type."""
    with get_client(sync_client=True) as client:
        try:
            return client.read_work_pool(name).type
        except ObjectNotFound:
            template = template or default_template(kind)
            client.create_work_pool(
                WorkPoolCreate(name=name, type=kind, base_job_template=template)
            )
    return kind


def default_template(kind: str) -> dict[str, Any]:
    """The job template that ships with Prefect. `prefect work-pool create` asks GitHub for it."""
    views = resources.files("prefect").joinpath("server", "api", "collections_data", "views")
    packages = json.loads(views.joinpath("aggregate-worker-metadata.json").read_text())
    for workers in packages.values():
        if kind in workers:
            return dict(workers[kind]["default_base_job_configuration"])
    raise ConfigError(f"Prefect has no template for `{kind}` pools. Give one with --job-template.")


Deployable = Pipeline | Dag


def _pipelines_of(unit: Deployable) -> list[Pipeline]:
    return list(unit.pipelines.values()) if isinstance(unit, Dag) else [unit]


def _name_of(unit: Deployable) -> str:
    return unit.name if isinstance(unit, Dag) else unit.config.name


def path_of(unit: Deployable) -> Path:
    """Its file or folder."""
    return unit.folder if isinstance(unit, Dag) else unit.path


def _schedule(loaded: Pipeline, parameters: dict[str, Any]) -> Schedule:
    schedule = loaded.config.schedule
    if schedule.cron is not None:
        return Cron(schedule.cron, timezone=schedule.timezone, parameters=parameters)
    assert schedule.interval is not None
    # A fixed midnight, so that deploying again does not shift the runs.
    anchor = dt.datetime(2024, 1, 1, tzinfo=loaded.date.tzinfo)
    every = dt.timedelta(seconds=schedule.interval)
    return Interval(every, anchor_date=anchor, timezone=schedule.timezone, parameters=parameters)


def _schedules(pipelines: Sequence[Pipeline]) -> list[Schedule]:
    """In a folder, each schedule runs the pipelines that have it, and those that have none."""
    timed = [
        each for each in pipelines if each.config.schedule.cron or each.config.schedule.interval
    ]
    distinct = {each.config.schedule: each for each in timed}
    schedules = []
    for schedule, loaded in distinct.items():
        others = {each.config.name for each in timed if each.config.schedule != schedule}
        names = [each.config.name for each in pipelines if each.config.name not in others]
        schedules.append(_schedule(loaded, {"select": names} if others else {}))
    return schedules


def _description(unit: Deployable) -> str:
    """Markdown that names each pipeline's sources and outputs."""

    def place(section: Mapping[str, Any]) -> str:
        if "arrays" in section:
            return f"the arrays {', '.join(section['arrays'])}"
        if (path := section.get("path")) is not None:
            return ", ".join(map(display_path, [path] if isinstance(path, str) else path))
        return f"the table {section['table']}" if section.get("table") else "a database query"

    lines = []
    for loaded in _pipelines_of(unit):
        sides = (loaded.layers.values.get("sources") or {}).values()
        reads = map(place, filter(None, [written_section(loaded, "source"), *sides]))
        writes = (
            f"{place(written_section(part, 'export'))} ({part.config.export.mode})"
            for part in loaded.outputs
        )
        line = f"{loaded.config.name} reads {', '.join(reads)}, and writes {', '.join(writes)}."
        lines.append("- " * isinstance(unit, Dag) + as_text(line))
    return "\n".join(lines)


def describe(
    unit: Deployable, config: str, choices: Mapping[str, Any]
) -> list[tuple[Flow[..., Any], RunnerDeployment]]:
    """The deployment of a pipeline or folder, and for dated paths one of the backfill flow too."""
    pipelines, name = _pipelines_of(unit), _name_of(unit)
    for loaded in pipelines:
        require_block(loaded)
    known, parameters = known_variables(pipelines), {"config": config, **choices}
    if not isinstance(unit, Dag):  # The command's other files may be what these were given for.
        parameters.pop("select", None)
        if own := {k: v for k, v in parameters.pop("vars", {}).items() if k in known}:
            parameters["vars"] = own
    dated = any(is_dated(each, "source") for each in pipelines)
    flows: list[Flow[..., Any]] = [pipeline, backfill] if dated else [pipeline]
    # An output's lock covers one machine, and any machine can reach a URL.
    remote = any(is_url(part.config.export.path) for each in pipelines for part in each.outputs)
    return [
        (
            flow,
            RunnerDeployment.from_flow(
                flow,
                name=name,
                description=_description(unit),
                schedules=list(_schedules(pipelines) if flow is pipeline else []),
                parameters=parameters,
                tags=[TAG, name],
                concurrency_limit=1 if remote else None,
                entrypoint_type=EntrypointType.MODULE_PATH,
            ),
        )
        for flow in flows
    ]


def require_deployable(units: Sequence[Deployable]) -> None:
    """Raises if one deployment would replace another, or if Prefect cannot read a schedule."""
    seen: dict[str, Path] = {}
    for unit in units:
        name, path = _name_of(unit), path_of(unit)
        if seen.setdefault(name, path) != path:
            raise ConfigError(f"{seen[name]} and {path} are both named `{name}`. Set `name`.")
        if set(name) & set("/%&><"):
            raise ConfigError(f"Prefect takes none of / % & > < in a name. Rename {path}.")
        for loaded in _pipelines_of(unit):
            require_valid_cron(loaded)


def locate_in(source: CodeSource, unit: Deployable) -> str:
    """Its path within the source. Raises if runs from that source would lose anything."""
    path = path_of(unit).resolve()
    if not path.is_relative_to(source.root):
        raise ConfigError(f"{path} is outside {source.root}. Give its folder with --folder.")
    for part in (part for loaded in _pipelines_of(unit) for part in loaded.outputs):
        export = written_section(part, "export")
        key = "path" if "path" in export else "database"
        written = export[key].removeprefix(SQLITE) if isinstance(export[key], str) else "/"
        if source.is_ephemeral and not (is_url(written) or written.startswith(("/", "~"))):
            with part.located():
                raise ConfigError(
                    "Is relative, so the output would be deleted with the run's copy of the "
                    "files. Use an absolute path or a URL.",
                    ("export", key),
                )
    return path.relative_to(source.root).as_posix()


def deploy(
    unit: Deployable, source: CodeSource, pool: str, choices: Mapping[str, Any]
) -> list[str]:
    """Creates or replaces the pipeline's deployments, and gives their names."""
    names = []
    with get_client(sync_client=True) as client:
        for flow, deployment in describe(unit, locate_in(source, unit), choices):
            schedules: Any = deployment.schedules or []
            client.create_deployment(
                client.create_flow(flow),
                deployment.name,
                schedules=schedules,
                concurrency_limit=deployment.concurrency_limit,
                parameters=deployment.parameters,
                description=deployment.description,
                work_pool_name=pool,
                tags=deployment.tags,
                entrypoint=deployment.entrypoint,
                parameter_openapi_schema=parameter_schema(flow.fn).model_dump_for_openapi(),
                pull_steps=[source.pull_step],
                job_variables=source.job_variables,
            )
            names.append(deployment.full_name)
    return names
