"""An output that takes rows, where the others take files."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from spillflow.engine import Executor, Table
from spillflow.sinks.base import Sink
from spillflow.sinks.manifest import Manifest


class LoadingSink(Sink):
    """It matches keys itself, and its manifest lists all of its rows as one file.

    A commit leaves nothing of the version before it, so there is none to restore or to delete.
    """

    has_own_schema = True

    @abstractmethod
    def load(self, rows: Table, executor: Executor, version: str, replaces: bool) -> int:
        """Has the workers store the rows of a new version where no reader sees them. Counts them.

        Under `mode: merge` there is one for each key, with `DELETES`.
        """

    def _stored_versions(self) -> list[Manifest]:
        return []

    def _expired_versions(self) -> list[Manifest]:
        return []

    def _lost_files(self, manifest: Manifest) -> list[str]:
        return [file.path for file in manifest.files]

    def _repair(self) -> None:
        """A commit is one transaction, and cannot be left half done."""

    def _attach(self, manifest: Manifest, side_files: Mapping[str, Path]) -> None:
        """Reports are kept only on the machine that made them."""

    def _expire(self, version: str) -> None:
        raise AssertionError("no earlier version is stored")

    def _delete_version(self, manifest: Manifest, unshared: Sequence[str]) -> None:
        raise AssertionError("no earlier version is stored")
