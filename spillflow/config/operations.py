"""The sections on when a pipeline runs, and on what happens when it cannot."""

from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, NonNegativeInt, model_validator

from spillflow.config.base import Seconds, StrictModel


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"`{name}` is no time zone; use a name such as Europe/Paris") from None
    return name


class ScheduleConfig(StrictModel):
    """When a deployment runs. With only `timezone`, it runs on request."""

    cron: str | None = None
    """A cron expression, such as `30 2 * * *`, as Prefect reads it."""
    interval: Seconds | None = None
    """The time between runs, instead of `cron`. One under a day counts in UTC, so its runs move
    by an hour on the local clock when that changes."""
    timezone: Annotated[str, AfterValidator(_check_zone)] = "UTC"
    """The zone of the schedule, and of `{{ date }}` in paths."""

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if self.cron is not None and self.interval is not None:
            raise ValueError("takes `cron` or `interval`, not both")
        if self.interval == 0:
            raise ValueError("`interval` should be longer than 0")
        return self


class RunConfig(StrictModel):
    """How patient a run is, and what its parameters may change."""

    retries: NonNegativeInt = 3
    """How often a stage is tried again after a transient I/O error or the loss of its workers."""
    retry_delay: Seconds = 5.0
    """The wait before the first retry. It doubles for each later one."""
    lock_timeout: Seconds = 3600.0
    """How long to queue for a GPU, a shared cluster or the output before failing."""
    overridable: list[str] | None = None
    """Globs of the only keys that a [deployment's run](runbook.md#what-a-run-may-override) may
    set, such as `cluster.*_limit`. `[]` allows none. `--set` on the command line is not limited."""
