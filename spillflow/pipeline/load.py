"""Loading a pipeline file, with its steps parsed."""

import datetime as dt
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from spillflow.config.load import Pipeline, load_config
from spillflow.plan.parsing import STEP_PARSER


def load_pipeline(
    path: str | Path,
    *,
    profile: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    date: dt.datetime | None = None,
    read_secret: Callable[[str], Any] | None = None,
    credentials: bool = True,
) -> Pipeline:
    """Raises one `ConfigError` that lists every problem, each with its place.

    `date` is by default the present. Without a zone, it is taken to be in the schedule's.
    `read_secret` gives the value of the Secret block of some name. Without `credentials`, none
    is looked up, for a machine that deploys the pipeline and does not run it.
    """
    return load_config(
        Path(path), STEP_PARSER, profile, overrides or {}, date, read_secret, credentials
    )
