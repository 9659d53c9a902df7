"""The dates of a backfill, and how each of them went."""

import datetime as dt
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from spillflow.cluster.spec import estimate_cluster
from spillflow.config.dates import has_date, parse_step, shift
from spillflow.config.load import Pipeline
from spillflow.config.parameters import parse_date
from spillflow.core.errors import ConfigError
from spillflow.pipeline.dag_run import FolderSummary
from spillflow.report.summary import RunSummary, first_cause


def written_section(pipeline: Pipeline, section: str) -> Mapping[str, Any]:
    """Its `source` or `export`, with paths as they are written."""
    values = pipeline.layers.values
    for key in pipeline.key_in_file((section,)):
        values = values.get(str(key)) or {}
    return values


def is_dated(pipeline: Pipeline, section: str) -> bool:
    """Whether `source` or `export` changes with the date."""
    values = written_section(pipeline, section)
    if not values:  # A query reads only side sources.
        return has_date(str(pipeline.layers.values.get("sources")))
    place = str(values.get("arrays") or values.get("path") or values.get("database"))
    return has_date(place) or bool(re.search(r"\$date\b", str(values.get("query"))))


def backfill_dates(
    pipeline: Pipeline, start: str, end: str, every: str, others: Sequence[Pipeline] = ()
) -> list[dt.datetime]:
    """From `start` to `end`, both included. Raises if it, with any `others`, has no backfill."""
    dated = [each for each in (pipeline, *others) if is_dated(each, "source")]
    with pipeline.located():
        estimate_cluster(pipeline.config.cluster)
        if not dated:
            problem = "Has no {{ date }}, so every day of a backfill would read the same files."
            raise ConfigError(problem, ("source", "path"))
    for part in (part for each in dated for part in each.outputs):
        if part.config.export.mode == "overwrite" and not is_dated(part, "export"):
            with part.located():
                raise ConfigError(
                    "Each day of a backfill would overwrite the one before. Put {{ date }} in the "
                    "path, or set `export.mode` to `append` or `replace_partitions`.",
                    ("export", "path"),
                )
    zone = dated[0].date.tzinfo
    first, last = (
        moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
        for moment in (parse_date(start), parse_date(end))
    )
    if len(end) <= len("2025-03-01"):
        last = last.replace(hour=23, minute=59, second=59)
    if last < first:
        raise ConfigError(f"The backfill ends ({end}) before it starts ({start}).")
    count, unit = parse_step(every)
    moments = (shift(first, count * i, unit) for i in itertools.count())
    return list(itertools.takewhile(lambda moment: moment <= last, moments))


def label_of(moment: dt.datetime, every: str) -> str:
    """A date as the backfill's report and task names give it."""
    return moment.isoformat(timespec="minutes") if every.endswith("h") else f"{moment:%Y-%m-%d}"


class BackfillSummary(BaseModel):
    """Each date's summary. A failed date has the status `failed`, and its error as `reason`."""

    name: str
    dates: dict[str, RunSummary | FolderSummary] = {}

    @property
    def failed(self) -> list[str]:
        """The dates that failed."""
        return [date for date, summary in self.dates.items() if summary.status == "failed"]

    def facts(self) -> list[tuple[str, str]]:
        """Each date and its outcome."""
        return [(date, _outcome(summary)) for date, summary in self.dates.items()]

    def headline(self) -> str:
        """The outcome, short enough for a list of runs."""
        return f"{len(self.dates) - len(self.failed)} of {len(self.dates)} dates done"

    def __str__(self) -> str:
        done = self.headline()
        return "\n".join([f"{self.name}: {done}", *(f"  {d}  {text}" for d, text in self.facts())])


def _outcome(summary: RunSummary | FolderSummary) -> str:
    if isinstance(summary, FolderSummary):
        failed = [name for name, each in summary.pipelines.items() if each.status == "failed"]
        return summary.headline() + f". Failed: {', '.join(failed)}" * bool(failed)
    if summary.outputs:
        return summary.headline()
    if summary.status == "published":
        return f"published, {summary.rows.written:,} rows, {summary.rows.quarantined:,} quarantined"
    return (
        summary.status
        if summary.status == "up to date"
        else f"{summary.status}: {first_cause(summary.reason)}"
    )
