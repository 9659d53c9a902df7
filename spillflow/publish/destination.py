"""What every kind of output can do."""

import hashlib
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from spillflow.config.base import is_url
from spillflow.config.export import ExportConfig
from spillflow.errors import ConfigError, SpillflowError
from spillflow.locks import Lock, name_holder, wait_for
from spillflow.publish.manifest import Manifest
from spillflow.publish.write import Layout

PATH_KEY = ("export", "path")


class Destination(ABC):
    """An output and its earlier versions. Whatever changes it needs `locked`."""

    def __init__(self, config: ExportConfig) -> None:
        self.config = config
        if is_url(config.path):
            self.path = config.path.rstrip("/")
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            self.home = cache / "spillflow" / _digest(self.path)
        else:
            self.path = os.path.realpath(config.path)
            self.home = Path(beside(self.path))
        shared = config.work_directory
        self.work = Path(shared, _digest(self.path)) if shared else self.home / "work"
        self.checkpoints = self.work / "checkpoints"

    def layout(self, schema: pa.Schema) -> Layout:
        """How the workers write rows of this schema. Raises `ConfigError` if they cannot."""
        config = self.config
        layout = Layout(
            config.format,
            config.codec,
            config.partition_by,
            config.file_size,
            config.storage_options,
        )
        layout.check(schema)
        return layout

    def caveat(self) -> str | None:
        """Why readers might see something other than one whole version, if they might."""
        return None

    @contextmanager
    def locked(self, timeout: float, say: Callable[[str], None]) -> Iterator[None]:
        """Queues behind other runs, and clears what interrupted ones left."""
        self.home.mkdir(parents=True, exist_ok=True)
        lock = Lock(self.home / "lock")
        wait_for(
            lambda: lock.try_acquire() or None,
            lambda: f"the output {self.path}, which {name_holder(lock)} is writing",
            timeout,
            say,
        )
        try:
            self.tidy()
            yield
        finally:
            lock.release()

    @abstractmethod
    def current(self) -> Manifest | None:
        """What is published. Raises `ConfigError` if the path holds someone else's files."""

    @abstractmethod
    def earlier(self) -> list[Manifest]:
        """The other versions that are kept, lowest number first."""

    @abstractmethod
    def missing_files(self, manifest: Manifest) -> list[str]:
        """The data files of the current version that are gone or have another size."""

    @abstractmethod
    def side_folder(self, manifest: Manifest) -> Path:
        """A local folder with the current version's fitted state, quarantine and results."""

    @abstractmethod
    def data_folder(self, version: str) -> str:
        """Where the workers write a new version's files. No reader sees them yet."""

    @abstractmethod
    def publish(self, manifest: Manifest, side_files: Mapping[str, Path]) -> None:
        """Makes `manifest` current. Files that it lists under other versions are kept."""

    @abstractmethod
    def attach(self, manifest: Manifest, side_files: Mapping[str, Path]) -> str:
        """Adds side files to the current version, and gives the folder that they are in."""

    @abstractmethod
    def restore(self, manifest: Manifest) -> None:
        """Makes an earlier version current again, and keeps the one that it replaces."""

    @abstractmethod
    def tidy(self) -> None:
        """Removes unpublished files, and repairs an interrupted publish."""

    @abstractmethod
    def forget(self, manifest: Manifest) -> None:
        """Deletes an earlier version."""

    def prune(self) -> None:
        """Deletes the oldest versions beyond `keep_versions`."""
        earlier = self.earlier()
        for manifest in earlier[: max(0, len(earlier) - self.config.keep_versions)]:
            self.forget(manifest)

    def drop_checkpoints(self) -> None:
        """Deletes the saved results of finished stages."""
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    def refuse_foreign(self, names: Iterable[str]) -> None:
        """Raises if there are any `names`, which are files that Spillflow did not write."""
        if listed := sorted(names):
            more = f" and {len(listed) - 1} more" if len(listed) > 1 else ""
            raise ConfigError(
                f"{self.path} holds `{listed[0]}`{more}, which Spillflow did not write there. "
                "Publishing replaces the whole folder: choose another, or move those files out.",
                PATH_KEY,
            )

    def require_parent(self, manifest: Manifest) -> Manifest | None:
        """The current version, which must still be the one that `manifest` was built on."""
        current = self.current()
        if (current.version if current else None) != manifest.parent:
            raise SpillflowError(
                f"A run on another machine published to {self.path} meanwhile, so this one "
                "published nothing. Run it again."
            )
        return current


def beside(path: str) -> str:
    """The hidden folder next to an output, for its lock, staging and earlier versions."""
    parent, _, name = path.rpartition("/")
    return f"{parent}/.{name}.spillflow"


def link_or_copy(source: Path, target: Path) -> None:
    """Gives a file a second name, or where that cannot be done a copy. Neither is ever edited."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def files_under(folder: Path) -> dict[str, Path]:
    """Every file below `folder`, by its relative path."""
    paths = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return {path.relative_to(folder).as_posix(): path for path in sorted(paths)}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
