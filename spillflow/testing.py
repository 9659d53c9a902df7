"""Testing a pipeline's steps from pytest, as `spillflow test` does from YAML."""

import datetime as dt
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spillflow.config.parameters import with_variables
from spillflow.pipeline.cases import check_rows
from spillflow.pipeline.load import load_pipeline


def assert_rows(
    pipeline: str | os.PathLike[str],
    given: Mapping[str, Any],
    expect: Any,
    *,
    output: str | None = None,
    vars: Mapping[str, Any] | None = None,
    profile: str | None = None,
    date: dt.datetime | None = None,
) -> None:
    """Raises `AssertionError`, with a diff, unless the file's steps make `expect` of `given`.

    `given` has the rows of `source` and of side sources, by name. Rows are a list of dicts, or a
    frame.
    """
    __tracebackhide__ = True
    overrides = with_variables(None, vars)
    loaded = load_pipeline(
        Path(pipeline), profile=profile, overrides=overrides, date=date, credentials=False
    )
    if lines := check_rows(loaded, given, expect, output):
        raise AssertionError("\n".join(lines))
