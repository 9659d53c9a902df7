"""What outputs have in common where no folder can be swapped: object stores, and Delta tables.

Workers write data files into a pool that readers do not see, under names that hold the version.
Each version has a folder with its manifest and side files, and a marker once it was published.
"""

import functools
import re
import shutil
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import fsspec

from spillflow.errors import ConfigError, SpillflowError
from spillflow.io.files import in_parallel
from spillflow.publish.destination import PATH_KEY, Destination, link_or_copy
from spillflow.publish.manifest import (
    MANIFEST_FILE,
    Manifest,
    machine_tag,
    parse_manifest,
    version_number,
)

_PUBLISHED = "published"
_VERSION = re.compile(r"\d{6,}-[0-9a-f]{10}")
_DATA_FILE = re.compile(rf"(?:^|/)part-({_VERSION.pattern})-[^/]+$")


def version_of(name: str) -> str | None:
    """The version that wrote a data file; `None` if the name is none of Spillflow's."""
    match = _DATA_FILE.search(name)
    return match[1] if match else None


class Pooled(Destination):
    """Publishing is one small commit, after which `tidy` brings the files into line with it."""

    @property
    @abstractmethod
    def _pool(self) -> str:
        """Where the workers write."""

    @property
    @abstractmethod
    def _versions(self) -> str:
        """Holds a folder for each version."""

    @abstractmethod
    def _commit(self, manifest: Manifest, current: Manifest | None) -> None:
        """Makes `manifest` current."""

    def _settle(self, current: Manifest | None, in_progress: set[str]) -> None:
        """Finishes what a commit began, and leaves alone the files of versions in progress."""

    @functools.cached_property
    def _fs(self) -> Any:
        options = {"use_listings_cache": False, **self.config.storage_options}
        if "://" not in self.path:
            return fsspec.filesystem("file", auto_mkdir=True)
        try:
            return fsspec.url_to_fs(self.path, **options)[0]
        except (ImportError, ValueError) as error:
            hint = " Install Spillflow's `s3` extra." if self.path.startswith("s3") else ""
            raise ConfigError(f"Cannot open {self.path}: {error}.{hint}", PATH_KEY) from None

    def _sizes(self, folder: str) -> dict[str, int]:
        """The files below `folder`, by relative path."""
        root = self._fs._strip_protocol(folder).rstrip("/") + "/"
        try:
            found = self._fs.find(folder, detail=True)
        except FileNotFoundError:
            return {}
        except PermissionError as error:
            problem = f"Access to {folder} is denied ({error}). Check the credentials."
            raise ConfigError(problem, PATH_KEY) from None
        if root.rstrip("/") in found:
            raise ConfigError(f"{folder} is a file. Name a folder.", PATH_KEY)
        files = ((name, info) for name, info in found.items() if not name.endswith("/"))
        return {name.removeprefix(root): info["size"] for name, info in files}

    def _read_manifest(self, folder: str) -> Manifest | None:
        path = f"{folder}/{MANIFEST_FILE}"
        try:
            return parse_manifest(self._fs.cat_file(path), path)
        except FileNotFoundError:
            return None

    def _remove(self, folder: str, names: Iterable[str]) -> None:
        in_parallel(lambda name: self._fs.rm_file(f"{folder}/{name}"), list(names))

    def _published(self) -> list[Manifest]:
        marks = (name.partition("/") for name in sorted(self._sizes(self._versions)))
        folders = [
            f"{self._versions}/{version}" for version, _, rest in marks if rest == _PUBLISHED
        ]
        return [manifest for manifest in in_parallel(self._read_manifest, folders) if manifest]

    def _side_files(self, manifest: Manifest) -> tuple[str, list[str]]:
        """The folder that has a version's side files, and their names."""
        folder = f"{self._versions}/{manifest.version}"
        return folder, sorted(self._sizes(folder).keys() - {_PUBLISHED})

    def earlier(self) -> list[Manifest]:
        current = self.current()
        return [
            each for each in self._published() if not current or each.version != current.version
        ]

    def missing_files(self, manifest: Manifest) -> list[str]:
        sizes = self._sizes(self.path)
        return [file.path for file in manifest.files if sizes.get(file.path) != file.size]

    def side_folder(self, manifest: Manifest) -> Path:
        local = self.work / "fetched" / manifest.version
        remote, names = self._side_files(manifest)
        for name in names:
            if not (local / name).exists():
                partial = (local / name).with_name(f".{Path(name).name}.part")
                partial.parent.mkdir(parents=True, exist_ok=True)
                self._fs.get_file(f"{remote}/{name}", str(partial))
                partial.rename(local / name)
        return local

    def data_folder(self, version: str) -> str:
        return self._pool

    def publish(self, manifest: Manifest, side_files: Mapping[str, Path]) -> None:
        folder = f"{self._versions}/{manifest.version}"
        for name, path in side_files.items():
            self._fs.put_file(str(path), f"{folder}/{name}")
            link_or_copy(path, self.work / "fetched" / manifest.version / name)
        self._fs.pipe_file(f"{folder}/{MANIFEST_FILE}", manifest.to_bytes())
        self._install(manifest, self.require_parent(manifest))

    def attach(self, manifest: Manifest, side_files: Mapping[str, Path]) -> str:
        folder = f"{self._versions}/{manifest.version}"
        in_parallel(
            lambda n: self._fs.put_file(str(side_files[n]), f"{folder}/{n}"), list(side_files)
        )
        return folder

    def restore(self, manifest: Manifest) -> None:
        self._install(manifest, self.current())

    def _install(self, manifest: Manifest, current: Manifest | None) -> None:
        present = {**self._sizes(self.path), **self._sizes(self._pool)}
        for file in manifest.files:
            if present.get(file.path) != file.size:
                raise SpillflowError(
                    f"{self._pool}/{file.path} is missing or cut short, so version "
                    f"{manifest.number} was not published. Can this machine see what workers write?"
                )
        self._commit(manifest, current)
        self.tidy()

    def tidy(self) -> None:
        current, side = self.current(), self._sizes(self._versions)
        if current is not None and f"{current.version}/{_PUBLISHED}" not in side:
            self._fs.pipe_file(
                f"{self._versions}/{current.version}/{MANIFEST_FILE}", current.to_bytes()
            )
            self._fs.pipe_file(f"{self._versions}/{current.version}/{_PUBLISHED}", b"")
        published = self._published()
        newest = max((manifest.number for manifest in published), default=0)
        folders = {name: name.partition("/")[0] for name in side}
        seen = {*folders.values(), *map(version_of, self._sizes(self._pool))}
        # The lock is this machine's alone, so another's newer files may be about to be published.
        in_progress = {
            version
            for version in seen
            if version and _VERSION.fullmatch(version)
            if version_number(version) > newest and f"-{machine_tag()}" not in version
        }
        self._settle(current, in_progress)

        wanted = {file.path for manifest in published for file in manifest.files}
        own = (name for name in self._sizes(self._pool) if version_of(name))
        self._remove(
            self._pool, (n for n in own if n not in wanted and version_of(n) not in in_progress)
        )
        kept = in_progress | {manifest.version for manifest in published}
        stale = (n for n, v in folders.items() if v not in kept and _VERSION.fullmatch(v))
        self._remove(self._versions, stale)
        for fetched in (self.work / "fetched").glob("*"):
            if current is None or fetched.name != current.version:
                shutil.rmtree(fetched, ignore_errors=True)

    def forget(self, manifest: Manifest) -> None:
        self._fs.rm_file(f"{self._versions}/{manifest.version}/{_PUBLISHED}")
        self.tidy()
