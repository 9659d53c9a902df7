"""The run report: one HTML file with no scripts, which loads nothing."""

import datetime as dt
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, NamedTuple

import jinja2
from dask.utils import format_bytes

from spillflow.config.secrets import redact
from spillflow.core.version import __version__
from spillflow.memory.metrics import Usage
from spillflow.quality.gate import GateReport
from spillflow.quality.profile import Profile, figure
from spillflow.report import charts
from spillflow.report.memory import Samples
from spillflow.report.traffic import Traffic


class Span(NamedTuple):
    """One attempt at a stage, in seconds since the run began."""

    stage: str
    start: float
    end: float
    failed: bool


class Node(NamedTuple):
    """A box of the pipeline's graph, and the stage that it belongs to."""

    stage: str
    title: str
    detail: str


@dataclass(frozen=True)
class RunFacts:
    """What the report tells. A count is `None` if the run did not get that far."""

    name: str
    started: dt.datetime
    cluster: str
    version: int | None
    error: str | None
    nodes: Sequence[Node]
    spans: Sequence[Span]
    resumed: Sequence[str]
    memory: Sequence[Samples]
    spill: Usage
    workers: Mapping[str, Mapping[str, float]]
    traffic: Traffic | None
    rows_in: int | None
    rows_set_aside: int | None
    rows_out: int | None
    gate: GateReport
    warnings: Sequence[str]
    profile: Profile | None
    profile_is_partial: bool
    """Whether it tells of the source's first rows only."""
    data_docs: str | None
    """A link, relative to the report."""


def _without_secrets(value: Any) -> Any:
    return redact(value) if type(value) is str else value


@functools.cache
def template() -> jinja2.Template:
    """The page's template, compiled on the first call."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_without_secrets,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        duration=charts.duration,
        size=lambda value: format_bytes(int(value)),
        figure=lambda value: "" if value is None else figure(value),
        count=lambda value: "\N{EN DASH}" if value is None else f"{value:,}",
    )
    source = resources.files(__package__).joinpath("page.html.j2").read_text("utf-8")
    return environment.from_string(source)


def render_report(run: RunFacts) -> str:
    """Names and values from the data are escaped wherever they appear."""
    seconds = max([0.01, *(span.end for span in run.spans)])
    outcomes = run.gate.by_severity()
    return template().render(
        run=run,
        release=__version__,
        seconds=seconds,
        ticks=charts.time_ticks(seconds),
        panels=charts.memory_panels(run.memory, seconds),
        states={span.stage: "failed" if span.failed else "done" for span in run.spans},
        notable=[each for each in outcomes if each.status != "passed"],
        passed=[each for each in outcomes if each.status == "passed"],
    )
