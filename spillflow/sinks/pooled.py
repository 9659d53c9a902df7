"""What outputs have in common where no folder can be swapped: object stores, and Delta tables.

Workers write data files into a pool that readers do not see, under names that hold the version.
Each version has a folder with its manifest and side files, and markers for `published` and
`expired`. The lock covers one machine, so each machine keeps a journal of its own attempts.
"""

import os
import shutil
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from spillflow.core.errors import SpillflowError
from spillflow.core.threads import thread_map
from spillflow.sinks.base import Sink
from spillflow.sinks.filesystem import LocalFileSystem, link_or_copy
from spillflow.sinks.manifest import MANIFEST_FILE, VERSION_NAME, Manifest, version_of
from spillflow.sinks.retention import Attempt

PUBLISHED = "published"
_EXPIRED = "expired"
_OFFERED = "offered on "


class PooledSink(Sink):
    """Publishing is one small conditional commit."""

    @property
    @abstractmethod
    def _pool(self) -> str:
        """Where the workers write."""

    @property
    @abstractmethod
    def _versions(self) -> str:
        """Holds a folder for each version."""

    @property
    def _journal(self) -> Path:
        return self.home / "attempts"

    def _version_folders(self) -> dict[str, list[str]]:
        """The names directly inside each version's folder."""
        names = list(filter(VERSION_NAME.fullmatch, self.files.children(self._versions)))
        inside = thread_map(lambda name: self.files.children(f"{self._versions}/{name}"), names)
        return dict(zip(names, inside, strict=True))

    def _marked(self, marker: str, unless: str = "") -> list[Manifest]:
        folders = [
            f"{self._versions}/{version}"
            for version, names in self._version_folders().items()
            if marker in names and MANIFEST_FILE in names and unless not in names
        ]
        return list(filter(None, thread_map(self._read_manifest, folders)))

    def _stored_versions(self) -> list[Manifest]:
        return self._marked(PUBLISHED, unless=_EXPIRED)

    def _expired_versions(self) -> list[Manifest]:
        return self._marked(_EXPIRED)

    def _mark_published(self, manifest: Manifest) -> None:
        """Whoever replaces a version does this first, in case its own run died before it could."""
        folder = f"{self._versions}/{manifest.version}"
        names = self.files.children(folder)
        if MANIFEST_FILE not in names:  # an output that was copied here on its own
            self.files.write(f"{folder}/{MANIFEST_FILE}", manifest.to_bytes())
        if PUBLISHED not in names:
            self.files.write(f"{folder}/{PUBLISHED}", b"")

    def _attempts(self) -> Sequence[Attempt]:
        versions = filter(VERSION_NAME.fullmatch, LocalFileSystem().children(str(self._journal)))
        entries = {version: (self._journal / version).read_text() for version in versions}
        return [
            Attempt(version, bool(text), text.removeprefix(_OFFERED) or None)
            for version, text in entries.items()
        ]

    def _close_attempt(self, version: str) -> None:
        (self._journal / version).unlink()

    def begin(self, version: str) -> None:
        self._journal.mkdir(exist_ok=True)
        (self._journal / version).touch()

    def data_folder(self, version: str) -> str:
        return self._pool

    def _stage(
        self, manifest: Manifest, side_files: Mapping[str, Path], parent: Manifest | None
    ) -> None:
        present = self.files.sizes(self._pool)
        for file in manifest.files:
            if file.version == manifest.version and present.get(file.path) != file.size:
                raise SpillflowError(
                    f"{self._pool}/{file.path} is missing or cut short, so version "
                    f"{manifest.number} was not published. Can this machine see what workers write?"
                )
        folder = f"{self._versions}/{manifest.version}"
        self.files.upload(side_files, folder)
        self.files.write(f"{folder}/{MANIFEST_FILE}", manifest.to_bytes())
        if not isinstance(self.files, LocalFileSystem):
            for name, path in side_files.items():
                link_or_copy(path, self.work / "fetched" / manifest.version / name)

    def _offer(self, manifest: Manifest, replaced: Manifest | None) -> None:
        """The last step before a commit is sent."""
        if replaced is not None:
            self._mark_published(replaced)
        if (entry := self._journal / manifest.version).exists():
            LocalFileSystem().write(str(entry), f"{_OFFERED}{manifest.parent or ''}".encode())

    def _side_files(self, manifest: Manifest) -> tuple[str, list[str]]:
        """The folder that has a version's side files, and their names."""
        folder = f"{self._versions}/{manifest.version}"
        return folder, sorted(self.files.sizes(folder).keys() - {PUBLISHED})

    def side_folder(self, manifest: Manifest) -> Path:
        if isinstance(self.files, LocalFileSystem):
            return Path(self._versions, manifest.version)
        local = self.work / "fetched" / manifest.version
        self.files.download(*self._side_files(manifest), local)
        return local

    def _attach(self, manifest: Manifest, side_files: Mapping[str, Path]) -> None:
        self.files.upload(side_files, f"{self._versions}/{manifest.version}")

    def _expire(self, version: str) -> None:
        self.files.write(f"{self._versions}/{version}/{_EXPIRED}", b"")

    def _delete_version(self, manifest: Manifest, unshared: Sequence[str]) -> None:
        self.files.remove(self._pool, filter(version_of, unshared))
        self.files.remove(self._versions, [f"{manifest.version}/{PUBLISHED}"])
        self._delete_side_files(manifest.version)

    def _delete_attempt(self, version: str) -> None:
        written = (name for name in self.files.sizes(self._pool) if version_of(name) == version)
        self.files.remove(self._pool, written)
        self._delete_side_files(version)
        self._close_attempt(version)

    def _delete_side_files(self, version: str) -> None:
        self._delete_folder(self._versions, version, last=[MANIFEST_FILE, _EXPIRED])

    def prune(self) -> None:
        super().prune()
        for fetched in sorted((self.work / "fetched").glob("*"), key=os.path.getmtime)[:-1]:
            shutil.rmtree(fetched, ignore_errors=True)
