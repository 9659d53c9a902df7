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
from spillflow.core.errors import ConfigError
from spillflow.core.urls import is_url
from spillflow.flows.backfill import backfill
from spillflow.flows.notify import require_block
from spillflow.flows.pipeline import pipeline
from spillflow.pipeline.backfill import is_dated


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


def _schedules(loaded: Pipeline) -> list[Schedule]:
    schedule = loaded.config.schedule
    if schedule.cron is not None:
        return [Cron(schedule.cron, timezone=schedule.timezone)]
    if schedule.interval is None:
        return []
    # A fixed midnight, so that deploying again does not shift the runs.
    anchor = dt.datetime(2024, 1, 1, tzinfo=loaded.date.tzinfo)
    every = dt.timedelta(seconds=schedule.interval)
    return [Interval(every, anchor_date=anchor, timezone=schedule.timezone)]


def describe(
    loaded: Pipeline, config: str, choices: Mapping[str, Any]
) -> list[tuple[Flow[..., Any], RunnerDeployment]]:
    """The pipeline's deployment, and for dated paths one of the backfill flow too."""
    require_block(loaded)
    flows: list[Flow[..., Any]] = [pipeline, backfill] if is_dated(loaded, "source") else [pipeline]
    return [
        (
            flow,
            RunnerDeployment.from_flow(
                flow,
                name=loaded.config.name,
                schedules=list(_schedules(loaded) if flow is pipeline else []),
                parameters={"config": config, **choices},
                tags=["spillflow"],
                # An output's lock covers one machine, and any machine can reach a URL.
                concurrency_limit=1 if is_url(loaded.config.export.path) else None,
                entrypoint_type=EntrypointType.MODULE_PATH,
            ),
        )
        for flow in flows
    ]


def require_distinct_names(pipelines: Sequence[Pipeline]) -> None:
    """Raises if one deployment would replace another."""
    seen: dict[str, Path] = {}
    for loaded in pipelines:
        name = loaded.config.name
        if seen.setdefault(name, loaded.path) != loaded.path:
            raise ConfigError(
                f"{seen[name]} and {loaded.path} are both named `{name}`. Set `name`."
            )


def locate_in(source: CodeSource, loaded: Pipeline) -> str:
    """The file's path within the source. Raises if runs from that source would lose anything."""
    path = loaded.path.resolve()
    if not path.is_relative_to(source.root):
        raise ConfigError(f"{path} is outside {source.root}. Give its folder with --folder.")
    written = str(loaded.layers.values["export"]["path"])
    if source.is_ephemeral and not (is_url(written) or written.startswith(("/", "~"))):
        with loaded.located():
            raise ConfigError(
                "Is relative, so the output would be deleted with the run's copy of the files. "
                "Use an absolute path or a URL.",
                ("export", "path"),
            )
    return path.relative_to(source.root).as_posix()


def deploy(
    loaded: Pipeline, source: CodeSource, pool: str, choices: Mapping[str, Any]
) -> list[str]:
    """Creates or replaces the pipeline's deployments, and gives their names."""
    names = []
    with get_client(sync_client=True) as client:
        for flow, deployment in describe(loaded, locate_in(source, loaded), choices):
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
