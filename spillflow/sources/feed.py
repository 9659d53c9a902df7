"""Tables that can tell which of their rows are new: Delta, Iceberg and databases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spillflow.core.errors import InputError
from spillflow.core.urls import display_path
from spillflow.sources.base import FileSource
from spillflow.sources.files import SourceFile

Position = dict[str, Any]
"""How far a table has been read, in JSON. It is published together with the rows."""


class RowsChangedError(InputError):
    """The table's rows were updated or deleted, so what is new in it is no mere addition."""


class HistoryGoneError(InputError):
    """The table no longer tells what has happened since a position."""


class FilesGoneError(HistoryGoneError):
    """Rows were only added, but the files that held them apart from the others are gone."""


@dataclass(frozen=True)
class Batch:
    """Rows of a feed. `open` takes the `previous` and `appending` of `open_source`.

    A source that cannot be a list of files brings its own.
    """

    files: Sequence[SourceFile]
    open: Callable[[pa.Schema | None, bool], FileSource] | None = None


class Feed(ABC):
    """A table as it is now. `key` names it in manifests, and `location` is its folder or URL."""

    key: str
    location: str
    position: Position | None
    """`None` if it cannot tell whether it has changed."""

    only_new: bool = False
    """Whether the user asked for what is new, whatever the export's mode."""
    repeats_rows: bool = False
    """Whether `since` gives all rows again, for want of a way to tell the new ones."""
    has_plain_inputs: bool = False
    """Whether its files can also be matched to a manifest one by one, like a folder's."""

    @abstractmethod
    def whole(self) -> Batch:
        """All of its rows."""

    @abstractmethod
    def since(self, position: Position, only_added: bool) -> Batch | None:
        """What is new since then, if anything. `only_added` overlooks rows that were removed."""

    def still_has(self, position: Position, rows: int) -> bool:
        """Whether `whole` has each of the `rows` rows that batches up to `position` had."""
        if self.only_new:
            return False
        try:
            self.since(position, False)
        except (RowsChangedError, HistoryGoneError):
            return False
        return True

    def holds(self, path: str) -> bool:
        """Whether an input that was recorded under this path was read from here."""
        return f"{path}/".startswith(f"{display_path(self.location)}/")
