"""Files that pass between a run's own process and its workers, which may not see its disk."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal

import fsspec

from spillflow.core.urls import is_url


@dataclass(frozen=True)
class WorkerPath:
    """A file or folder as a task reaches it, on a disk or on a store."""

    location: str
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __truediv__(self, name: str) -> "WorkerPath":
        return WorkerPath(f"{self.location}/{name}", self.storage_options)

    def open(self, mode: Literal["rb", "wb"]) -> BinaryIO:
        """The file. Writing one makes its folder."""
        if is_url(self.location):
            system, inner = fsspec.url_to_fs(self.location, **self.storage_options)
            remote: BinaryIO = system.open(inner, mode)
            return remote
        if mode == "wb":
            Path(self.location).parent.mkdir(parents=True, exist_ok=True)
        return open(self.location, mode)


class Handover:
    """For workers that see this process's files at the same paths."""

    def to_workers(self, folder: Path) -> WorkerPath:
        """Where tasks read the files that `folder` has now."""
        return WorkerPath(str(folder))

    @contextmanager
    def from_workers(self, folder: Path) -> Iterator[WorkerPath]:
        """Where tasks write the files that `folder` has once the block ends."""
        yield WorkerPath(str(folder))

    def discard(self, published: bool) -> None:
        """Deletes any copies that it has made, once no task will read them again."""

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """In this block, the functions of this module use it."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Handover] = ContextVar("handover")


def to_workers(folder: Path) -> WorkerPath:
    """`Handover.to_workers` of the run's handover."""
    return _current.get(Handover()).to_workers(folder)


def from_workers(folder: Path) -> AbstractContextManager[WorkerPath]:
    """`Handover.from_workers` of the run's handover."""
    return _current.get(Handover()).from_workers(folder)
