"""Passing a run's files to and from its workers through the store that its output is on."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spillflow.engine.handover import Handover, WorkerPath
from spillflow.sinks.filesystem import RemoteFileSystem, files_under
from spillflow.sinks.manifest import Manifest


class StoreHandover(Handover):
    """Each transfer has a folder of its own, so a task that runs again reads what it read before.

    Those of all runs that build on one `parent` lie together. Once one has published, no other
    can, so it also deletes what killed runs have left.
    """

    def __init__(
        self, url: str, storage_options: Mapping[str, Any], parent: Manifest | None
    ) -> None:
        self._files, self._options = RemoteFileSystem(url, storage_options), storage_options
        self._rivals = f"{url}/after-{parent.version if parent else 'none'}"
        self._own = f"{self._rivals}/{uuid.uuid4().hex}"

    def _new_folder(self) -> WorkerPath:
        return WorkerPath(f"{self._own}/{uuid.uuid4().hex}", self._options)

    def to_workers(self, folder: Path) -> WorkerPath:
        remote = self._new_folder()
        self._files.upload(files_under(folder), remote.location)
        return remote

    @contextmanager
    def from_workers(self, folder: Path) -> Iterator[WorkerPath]:
        remote = self._new_folder()
        yield remote
        self._files.download(remote.location, self._files.sizes(remote.location), folder)

    def discard(self, published: bool) -> None:
        folder = self._rivals if published else self._own
        self._files.remove(folder, self._files.sizes(folder))
