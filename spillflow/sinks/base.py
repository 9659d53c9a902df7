"""What every kind of output can do, and the order in which a version is published."""

import functools
import hashlib
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from spillflow.config.export import ExportConfig
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.core.locks import Lock, describe_lock_holder, wait_for
from spillflow.core.urls import is_url
from spillflow.sinks import retention
from spillflow.sinks.filesystem import PATH_KEY, Files, filesystem_for
from spillflow.sinks.history import VersionHistory
from spillflow.sinks.manifest import (
    MANIFEST_FILE,
    SIDE_FOLDER,
    VERSION_NAME,
    Manifest,
    parse_manifest,
)
from spillflow.sinks.retention import Attempt
from spillflow.sinks.write import WriteOptions, WriteResult


class CommitError(SpillflowError):
    """A failure after a commit was sent, when the output may have changed or certainly has."""


class ConflictError(SpillflowError):
    """Another writer committed first."""


class Sink(ABC):
    """An output and its earlier versions. Whatever changes it needs `locked`.

    `home` has the lock and this machine's records. `remarks` collects what a run should warn of.
    """

    _caveat: str
    has_own_schema = False
    """Whether readers see a new column without any earlier file being rewritten."""

    def __init__(self, config: ExportConfig) -> None:
        self.config = config
        self.remarks: list[str] = []
        self.path = (
            config.path.rstrip("/") if is_url(config.path) else os.path.realpath(config.path)
        )
        digest = hashlib.sha256(self.path.encode()).hexdigest()[:16]
        shared = Path(config.work_directory, digest) if config.work_directory else None
        if is_url(self.path):
            # Machines that share checkpoints must share the lock too.
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            self.home = shared or cache / "spillflow" / digest
        else:
            self.home = Path(sidecar_folder(self.path))
        self.work = shared or self.home / "work"
        self.checkpoints = self.work / "checkpoints"

    @functools.cached_property
    def files(self) -> Files:
        """The disk or store that the output is on."""
        return filesystem_for(self.path, self.config.storage_options)

    @property
    def handover_url(self) -> str | None:
        """A folder on the output's store, if it has one, that a run and its workers may use."""
        return None

    @property
    def _file_format(self) -> str:
        return self.config.format

    def layout(self, schema: pa.Schema) -> WriteOptions:
        """How the workers write rows of this schema. Raises `ConfigError` if they cannot."""
        config = self.config
        layout = WriteOptions(
            self._file_format,
            config.codec,
            config.partition_by,
            config.file_size,
            config.storage_options,
            escape_formulas=config.escape_formulas,
        )
        layout.check(schema)
        return layout

    @property
    @abstractmethod
    def commits_atomically(self) -> bool:
        """Whether readers always see exactly one whole version."""

    def caveat(self) -> str | None:
        """What readers might see instead of one whole version, if they might."""
        return None if self.commits_atomically else self._caveat.format(path=self.path)

    def require_replaceable(self) -> None:  # noqa: B027
        """Raises `ConfigError` if published rows may only be added to."""

    @contextmanager
    def locked(self, timeout: float, say: Callable[[str], None]) -> Iterator[None]:
        """Queues behind other runs, and clears what interrupted ones left."""
        self.home.mkdir(parents=True, exist_ok=True)
        lock = Lock(self.home / "lock")
        wait_for(
            lambda: lock.try_acquire() or None,
            lambda: f"the output {self.path}, which {describe_lock_holder(lock)} is writing",
            timeout,
            say,
        )
        try:
            self.recover()
            yield
        finally:
            lock.release()

    @abstractmethod
    def current(self) -> Manifest | None:
        """What is published. Raises `ConfigError` if the path holds someone else's files."""

    def history(self) -> VersionHistory:
        """The versions that are kept."""
        # In this order, none of the others can be newer than the current one.
        stored, current = self._stored_versions(), self.committed()
        return VersionHistory(
            current, [m for m in stored if not current or m.version != current.version]
        )

    def committed(self) -> Manifest | None:
        """What is published, without regard to other files that the folder holds."""
        return self.current()

    @abstractmethod
    def missing_files(self, manifest: Manifest) -> list[str]:
        """The data files of the current version that are gone or have another size."""

    @abstractmethod
    def side_folder(self, manifest: Manifest) -> Path:
        """A local folder with the current version's fitted state, quarantine and results."""

    @abstractmethod
    def begin(self, version: str) -> None:
        """Records an attempt at a new version, so that its files can be cleared if it fails."""

    @abstractmethod
    def data_folder(self, version: str) -> str:
        """Where the workers write a new version's files. No reader sees them yet."""

    def note_written(self, written: WriteResult) -> None:  # noqa: B027
        """Hears of files that the workers have written with its `layout`."""

    def quarantine_place(self) -> str:
        """Where its quarantined rows are, in words."""
        return f"under {self.path}/{SIDE_FOLDER}"

    def describe(self) -> str:
        """How it stores rows, in a few words."""
        return f"{self.config.format} ({self.config.codec})"

    def publish(
        self, manifest: Manifest, side_files: Mapping[str, Path], parent: Manifest | None
    ) -> None:
        """Makes `manifest` current, unless another version has taken the place of `parent`."""
        self._stage(manifest, side_files, parent)
        self._install(manifest, parent, lambda: manifest.version in self.history().published)

    def restore(self, manifest: Manifest, current: Manifest) -> None:
        """Makes an earlier version current again, and keeps the one that it replaces."""
        if lost := self._lost_files(manifest):
            raise ConfigError(
                f"Version {manifest.number} of {self.path} cannot be restored: `{lost[0]}` is gone "
                "or cut short. The output is unchanged."
            )
        self._install(manifest, current, lambda: _name(self.current()) == manifest.version)

    def _install(
        self, manifest: Manifest, replaced: Manifest | None, has_landed: Callable[[], bool]
    ) -> None:
        version = f"version {manifest.number} of {self.path}"
        try:
            self._commit(manifest, replaced)
        except Exception as error:
            # A store may accept a commit and lose its answer, or refuse the repeat that follows.
            try:
                landed, certain = has_landed(), not is_url(self.path)
            except Exception:
                landed, certain = False, False
            if not landed and (certain or isinstance(error, SpillflowError)):
                raise
            if not landed:
                raise CommitError(
                    f"It is not known whether {version} was published ({error}). Run again, "
                    "which adds no row twice."
                ) from error
        try:
            self.recover()
        except Exception as error:
            raise CommitError(
                f"The {version} was published, but the files that it replaced could not be put "
                f"away ({error}). Run again to finish that."
            ) from error

    def attach(self, manifest: Manifest, reports: Mapping[str, Path]) -> str:
        """Adds reports to the current version. Gives a folder where they outlast it."""
        self._attach(manifest, reports)
        folder = f"{self._reports}/{manifest.version}"
        self.files.upload(reports, folder)
        return folder

    def recover(self) -> None:
        """Finishes an interrupted publish, and deletes the files of attempts that failed."""
        self._repair()
        if attempts := self._attempts():
            history = self.history()
            for version in retention.abandoned_attempts(attempts, history):
                self._delete_attempt(version)
            for version in history.published.intersection(each.version for each in attempts):
                self._close_attempt(version)

    def prune(self) -> None:
        """Deletes the versions that `keep_versions` has passed, and old reports."""
        history = self.history()
        if expired := retention.expired_versions(history, self.config.keep_versions):
            for manifest in expired:
                self._expire(manifest.version)
            history = self.history()
        for manifest in self._expired_versions():
            if manifest.version != _name(history.current):
                self._delete_version(manifest, retention.unshared_files(manifest, history))
        reports = list(filter(VERSION_NAME.fullmatch, self.files.children(self._reports)))
        for version in retention.expired_reports(reports, history):
            self._delete_folder(self._reports, version)

    def drop_checkpoints(self) -> None:
        """Deletes the saved results of finished stages."""
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    @property
    @abstractmethod
    def _reports(self) -> str:
        """Holds a folder of reports for each recent version."""

    @abstractmethod
    def _stored_versions(self) -> list[Manifest]:
        """The versions that were published and have not expired, with or without the current."""

    @abstractmethod
    def _expired_versions(self) -> list[Manifest]:
        """The versions that are to be deleted."""

    @abstractmethod
    def _attempts(self) -> Sequence[Attempt]:
        """What `begin` recorded."""

    @abstractmethod
    def _lost_files(self, manifest: Manifest) -> list[str]:
        """The data files of an earlier version that are gone or have another size."""

    @abstractmethod
    def _stage(
        self, manifest: Manifest, side_files: Mapping[str, Path], parent: Manifest | None
    ) -> None:
        """Stores all of a new version, where no reader sees it."""

    @abstractmethod
    def _commit(self, manifest: Manifest, replaced: Manifest | None) -> None:
        """Makes a stored version current in one step, provided that `replaced` still is."""

    @abstractmethod
    def _repair(self) -> None:
        """Moves files to where the last commit wants them. Deletes none."""

    @abstractmethod
    def _attach(self, manifest: Manifest, side_files: Mapping[str, Path]) -> None:
        """Adds side files to the current version."""

    @abstractmethod
    def _expire(self, version: str) -> None:
        """Marks a version, so that a half-deleted one never looks whole."""

    @abstractmethod
    def _delete_version(self, manifest: Manifest, unshared: Sequence[str]) -> None:
        """Deletes an expired version, of whose data files only `unshared` are its alone."""

    @abstractmethod
    def _delete_attempt(self, version: str) -> None:
        """Deletes all that an abandoned attempt wrote."""

    def _close_attempt(self, version: str) -> None:  # noqa: B027
        """Forgets an attempt that was published."""

    def _delete_folder(self, parent: str, name: str, last: Sequence[str] = ()) -> None:
        names = self.files.sizes(f"{parent}/{name}").keys() - set(last)
        for group in (names, *([each] for each in last)):
            self.files.remove(parent, (f"{name}/{each}" for each in group))

    def _read_manifest(self, folder: str) -> Manifest | None:
        path = f"{folder}/{MANIFEST_FILE}"
        try:
            return parse_manifest(self.files.read(path), path)
        except FileNotFoundError:
            return None

    def _refuse_foreign(self, names: Iterable[str]) -> None:
        """Raises if there are any `names`, which are files that this output's records lack."""
        listed = sorted(names)
        if any(name.startswith("_delta_log/") for name in listed):
            raise self._other_format("a Delta table")
        if listed:
            more = f" and {len(listed) - 1} more" if len(listed) > 1 else ""
            raise ConfigError(
                f"{self.path} holds `{listed[0]}`{more}, which Spillflow did not write there. "
                "Publishing replaces the whole folder: choose another, or move those files out.",
                PATH_KEY,
            )

    def _other_format(self, kind: str) -> ConfigError:
        return ConfigError(
            f"{self.path} is {kind}, and cannot become {self.config.format} in one step that could "
            "be rolled back. Give the new format another `export.path`.",
            ("export", "format"),
        )

    def _require_current(self, current: Manifest | None, expected: Manifest | None) -> None:
        if _name(current) != _name(expected):
            raise self._conflict()

    def _conflict(self) -> ConflictError:
        return ConflictError(
            f"Another writer committed to {self.path} meanwhile, so this run changed nothing. "
            "Run it again."
        )


def sidecar_folder(path: str) -> str:
    """The hidden folder next to an output, for its lock, staging and earlier versions."""
    parent, _, name = path.rpartition("/")
    return f"{parent}/.{name}.spillflow"


def _name(manifest: Manifest | None) -> str | None:
    return manifest.version if manifest else None
