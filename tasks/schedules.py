"""Checking a cron expression with the parser that will schedule it."""

from prefect.client.schemas.schedules import CronSchedule
from pydantic import ValidationError

from spillflow.config.load import Pipeline
from spillflow.core.errors import ConfigError


def require_valid_cron(pipeline: Pipeline) -> None:
    """Raises `ConfigError` unless Prefect takes the pipeline's `schedule.cron`."""
    if (cron := pipeline.config.schedule.cron) is None:
        return
    try:
        CronSchedule(cron=cron)
    except ValidationError:
        with pipeline.located():
            raise ConfigError(
                f"`{cron}` is no cron expression that Prefect takes. Give the minute, hour, day, "
                "month and weekday, as in `30 2 * * *`.",
                ("schedule", "cron"),
            ) from None
