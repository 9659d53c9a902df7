"""The one place that decides what may be deleted from an output.

Only what the output's own records name is ever chosen: the files in the manifest of a version that
has expired, and those of an attempt that was begun under this lock and can no longer be published.
A file that no record names, such as another machine's run in progress, is never looked at.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from spillflow.sinks.history import VersionHistory
from spillflow.sinks.manifest import Manifest

_KEPT_REPORTS = 30


@dataclass(frozen=True)
class Attempt:
    """A version that a run began under this lock. If `offered`, its commit on `parent` was sent."""

    version: str
    offered: bool = False
    parent: str | None = None


def abandoned_attempts(attempts: Sequence[Attempt], history: VersionHistory) -> list[str]:
    """The attempts that were never published, and never will be. None of them may be running.

    A store may yet accept a commit whose sender gave up, until another commit has taken its place.
    """
    published = history.published
    current = history.current.version if history.current else None
    return [
        attempt.version
        for attempt in attempts
        if attempt.version not in published and not (attempt.offered and attempt.parent == current)
    ]


def expired_versions(history: VersionHistory, keep_versions: int) -> list[Manifest]:
    """The versions that `keep_versions` has passed. Those that were rolled back go first."""
    if history.current is None:
        return []
    ranked = {manifest.version: manifest for manifest in history.ancestors()}
    for manifest in sorted(history.others, key=lambda each: each.version, reverse=True):
        ranked.setdefault(manifest.version, manifest)
    return list(ranked.values())[keep_versions:]


def unshared_files(expired: Manifest, history: VersionHistory) -> list[str]:
    """The data files of an expired version that no version in `history` has."""
    needed = {file.path for manifest in history.versions for file in manifest.files}
    return [file.path for file in expired.files if file.path not in needed]


def expired_reports(versions: Sequence[str], history: VersionHistory) -> list[str]:
    """Of the versions that have a report, those that are neither kept nor recent."""
    kept = {manifest.version for manifest in history.versions}
    return [version for version in sorted(versions)[:-_KEPT_REPORTS] if version not in kept]
