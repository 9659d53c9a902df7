"""The dates of a backfill, and how each of them went."""

import datetime as dt
import itertools

from pydantic import BaseModel

from spillflow.cluster.spec import estimate_cluster
from spillflow.config.dates import has_date, parse_step, shift
from spillflow.config.load import Pipeline
from spillflow.config.parameters import parse_date
from spillflow.core.errors import ConfigError
from spillflow.report.summary import RunSummary


def is_dated(pipeline: Pipeline, section: str) -> bool:
    """Whether a path of `source` or `export` changes with the date."""
    values = pipeline.layers.values[section]
    return has_date(str(values.get("arrays") or values.get("path") or values.get("database")))


def backfill_dates(pipeline: Pipeline, start: str, end: str, every: str) -> list[dt.datetime]:
    """From `start` to `end`, both included. Raises if the pipeline cannot be backfilled."""
    with pipeline.located():
        estimate_cluster(pipeline.config.cluster)
        if not is_dated(pipeline, "source"):
            problem = "Has no {{ date }}, so every day of a backfill would read the same files."
            raise ConfigError(problem, ("source", "path"))
        if pipeline.config.export.mode == "overwrite" and not is_dated(pipeline, "export"):
            raise ConfigError(
                "Each day of a backfill would overwrite the one before. Put {{ date }} in the "
                "path, or set `export.mode` to `append` or `replace_partitions`.",
                ("export", "path"),
            )
    zone = pipeline.date.tzinfo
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
    dates: dict[str, RunSummary] = {}

    @property
    def failed(self) -> list[str]:
        """The dates that failed."""
        return [date for date, summary in self.dates.items() if summary.status == "failed"]

    def facts(self) -> list[tuple[str, str]]:
        """Each date and its outcome."""
        return [(date, _outcome(summary)) for date, summary in self.dates.items()]

    def __str__(self) -> str:
        done = f"{len(self.dates) - len(self.failed)} of {len(self.dates)} dates done"
        return "\n".join([f"{self.name}: {done}", *(f"  {d}  {text}" for d, text in self.facts())])


def _outcome(summary: RunSummary) -> str:
    if summary.status == "published":
        return f"published, {summary.rows.written:,} rows, {summary.rows.quarantined:,} quarantined"
    return (
        summary.status if summary.status == "up to date" else f"{summary.status}: {summary.reason}"
    )
