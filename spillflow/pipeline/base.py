"""What the plans of every kind of pipeline have in common."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spillflow.cluster.spec import ClusterSpec
from spillflow.config.load import Pipeline
from spillflow.core.errors import ConfigError
from spillflow.core.formats import digest
from spillflow.core.urls import display_path, is_url
from spillflow.pipeline.increment import Increment
from spillflow.report.summary import RunSummary
from spillflow.sinks.base import Sink
from spillflow.sinks.filesystem import PATH_KEY
from spillflow.sinks.manifest import Manifest
from spillflow.sources.files import root_of


@dataclass(frozen=True)
class Idle:
    """A run with nothing to do: its output is `up to date`, or it is `skipped` for want of data."""

    pipeline: Pipeline
    destination: Sink
    status: str
    reason: str
    warnings: Sequence[str] = ()
    members: Sequence[Idle] = ()
    """For a pipeline with several outputs, each one's own."""

    @classmethod
    def up_to_date(
        cls, pipeline: Pipeline, destination: Sink, current: Manifest, increment: Increment
    ) -> Idle:
        """For an output that has these inputs already."""
        reason = f"Version {current.number} has these inputs already; --force runs again."
        return cls(pipeline, destination, "up to date", reason, increment.warnings)

    def summary(self) -> RunSummary:
        """How the run ended."""
        name, output = self.pipeline.config.name, self.destination.path
        return RunSummary(
            name=name,
            output=output,
            status=self.status,
            reason=self.reason,
            warnings=list(self.warnings),
            outputs={str(each.pipeline.output_name): each.summary() for each in self.members},
        )


@dataclass(frozen=True)
class RunPlan(ABC):
    """A run that has work. `recipe` stands for everything but the data that decides the output."""

    pipeline: Pipeline
    destination: Sink
    current: Manifest | None
    increment: Increment
    recipe: str
    cluster: ClusterSpec | None

    @property
    def fingerprint(self) -> str:
        """Changes with the data, the config, the release or the version built upon."""
        files = [(file.path, file.size, file.stamp) for file in self.increment.files]
        return digest([self.recipe, files, self.current.version if self.current else None])

    @property
    @abstractmethod
    def decoded_bytes(self) -> int:
        """About how much memory the input would take."""

    @abstractmethod
    def check(self) -> None:
        """Raises `ConfigError` if the steps, expectations or export do not fit the source."""


def refuse_overlap(patterns: Sequence[str], destination: Sink) -> None:
    """Raises if the output is among the files that these paths or globs name."""
    output = destination.path + "/"
    for pattern in patterns:
        root = root_of(pattern)
        below = pattern[len(root) :].strip("/")
        root = (root if is_url(root) else os.path.realpath(root)).rstrip("/") + "/"
        if root.startswith(output) or (
            output.startswith(root) and _reaches(below, output[len(root) :])
        ):
            raise ConfigError(
                f"{destination.path} overlaps the source {display_path(pattern)}, so the pipeline "
                "would read or replace its own files. Choose a path outside the source.",
                PATH_KEY,
            )


def _reaches(glob: str, folder: str) -> bool:
    """Whether `glob`, in which a matched folder is read whole, could match inside `folder`."""
    for wanted, name in zip(glob.split("/") if glob else (), folder.split("/")[:-1], strict=False):
        if wanted == "**":
            return True
        if not Path(name).match(wanted):
            return False
    return True
