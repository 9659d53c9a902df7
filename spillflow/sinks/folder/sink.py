"""An output in a local folder, published by exchanging it with a finished one.

Beside the output, `staging/VERSION` is being built, `versions/VERSION` was published earlier, and
`expired/VERSION` is being deleted. Versions share unchanged files through hard links.
"""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from spillflow.core.errors import ConfigError, InputError
from spillflow.sinks import swap
from spillflow.sinks.base import Sink
from spillflow.sinks.filesystem import PATH_KEY, link_or_copy, names_under
from spillflow.sinks.manifest import MANIFEST_FILE, SIDE_FOLDER, VERSION_NAME, Manifest
from spillflow.sinks.retention import Attempt


class FolderSink(Sink):
    """Readers see one whole version at every moment."""

    _caveat = (
        "The file system of {path} cannot swap a folder atomically, so readers may "
        "find it missing for an instant. An output with `format: delta` is never missing."
    )

    @property
    def _output(self) -> Path:
        return Path(self.path)

    @property
    def _aside(self) -> Path:
        """Holds the current version for an instant, where folders cannot be exchanged."""
        return self.home / "aside"

    @property
    def _reports(self) -> str:
        return str(self.home / "reports")

    def _folders(self, kind: str) -> list[Path]:
        names = self.files.children(str(self.home / kind))
        return [self.home / kind / name for name in names if VERSION_NAME.fullmatch(name)]

    def _manifest_in(self, folder: Path) -> Manifest | None:
        return self._read_manifest(f"{folder}/{SIDE_FOLDER}")

    @property
    def commits_atomically(self) -> bool:
        if not self.home.is_dir():
            return True  # The file system is tried once a run has made that folder.
        with tempfile.TemporaryDirectory(dir=self.home) as scratch:
            pair = Path(scratch, "a"), Path(scratch, "b")
            for each in pair:
                each.mkdir()
            return swap.exchange(*pair)

    def current(self) -> Manifest | None:
        self._check_place()
        while True:
            manifest = self._manifest_in(self._output)
            present = names_under(self._output)
            # Without the lock, another run may publish between these two looks.
            if manifest == self._manifest_in(self._output):
                break
        if manifest is None:
            self._refuse_foreign(present)
            return None
        others = set(present).difference(file.path for file in manifest.files)
        self._refuse_foreign(name for name in others if not name.startswith(SIDE_FOLDER + "/"))
        return manifest

    def committed(self) -> Manifest | None:
        return self._manifest_in(self._output)

    def _check_place(self) -> None:
        if self._output.exists() and not self._output.is_dir():
            raise ConfigError(f"{self.path} is a file. Name a folder.", PATH_KEY)
        if os.path.ismount(self.path):
            problem = f"{self.path} is a mount point, which cannot be replaced."
            raise ConfigError(f"{problem} Name a folder inside it.", PATH_KEY)
        parent = next(folder for folder in self._output.parents if folder.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
            problem = f"{parent} is not a folder that this user can write to. Choose another path."
            raise ConfigError(problem, PATH_KEY)

    def _stored_versions(self) -> list[Manifest]:
        # A replaced version is in one of the last two places until `_repair` has run.
        folders = [*self._folders("versions"), *self._folders("staging"), self._aside]
        return list(filter(None, map(self._published_in, folders)))

    def _published_in(self, folder: Path) -> Manifest | None:
        """The version that lies in a folder beside the output, if it was ever the current one."""
        if folder.parent.name != "staging":
            return self._manifest_in(folder)
        try:
            manifest = self._manifest_in(folder)
        except InputError:
            return None  # cut short while it was being written
        # After an exchange, the replaced version lies under its successor's name.
        return manifest if manifest is not None and manifest.version != folder.name else None

    def _expired_versions(self) -> list[Manifest]:
        return list(filter(None, map(self._manifest_in, self._folders("expired"))))

    def _attempts(self) -> Sequence[Attempt]:
        return [Attempt(folder.name) for folder in self._folders("staging")]

    def missing_files(self, manifest: Manifest) -> list[str]:
        return self._absent(manifest, self._output)

    def _lost_files(self, manifest: Manifest) -> list[str]:
        return self._absent(manifest, self.home / "versions" / manifest.version)

    def _absent(self, manifest: Manifest, folder: Path) -> list[str]:
        sizes = self.files.sizes(str(folder))
        return [file.path for file in manifest.files if sizes.get(file.path) != file.size]

    def side_folder(self, manifest: Manifest) -> Path:
        return self._output / SIDE_FOLDER

    def begin(self, version: str) -> None:
        os.makedirs(self.data_folder(version))

    def data_folder(self, version: str) -> str:
        return str(self.home / "staging" / version)

    def _stage(
        self, manifest: Manifest, side_files: Mapping[str, Path], parent: Manifest | None
    ) -> None:
        staged = self.data_folder(manifest.version)
        # A task that was run twice, on a worker that then died, may have left extra files.
        written = set(names_under(staged))
        self.files.remove(staged, written.difference(file.path for file in manifest.files))
        for file in manifest.files:
            if file.version != manifest.version:
                try:
                    os.link(f"{self.path}/{file.path}", f"{staged}/{file.path}")
                except OSError:
                    link_or_copy(self._output / file.path, Path(staged, file.path))
            elif file.path not in written:
                raise ConfigError(
                    f"This machine cannot see {staged}/{file.path}, which a worker wrote. Use a "
                    "file system that all machines share, or an object store.",
                    PATH_KEY,
                )
        side = f"{staged}/{SIDE_FOLDER}"
        self.files.upload(side_files, side)
        self.files.write(f"{side}/{MANIFEST_FILE}", manifest.to_bytes())
        new = (n for n, path in side_files.items() if not path.is_relative_to(self._output))
        for path in [*(f"{side}/{name}" for name in new), *(each[0] for each in os.walk(staged))]:
            swap.sync(Path(path))

    def _commit(self, manifest: Manifest, replaced: Manifest | None) -> None:
        self._require_current(self.current(), replaced)
        folder = self.home / "versions" / manifest.version
        if not folder.exists():
            folder = Path(self.data_folder(manifest.version))
        if not self._output.exists():
            folder.rename(self._output)
        else:
            shutil.copymode(self._output, folder)
            if not swap.exchange(folder, self._output):
                self._output.rename(self._aside)
                folder.rename(self._output)
        swap.sync(self._output.parent)

    def _repair(self) -> None:
        if self._aside.exists() and not self._output.exists():
            self._aside.rename(self._output)
        versions = self.home / "versions"
        for folder in [*self._folders("versions"), *self._folders("staging"), self._aside]:
            manifest = self._published_in(folder)
            if manifest is not None and manifest.version != folder.name:
                versions.mkdir(exist_ok=True)
                folder.rename(versions / manifest.version)
        with suppress(OSError):
            self._aside.rmdir()  # an empty folder that the first version replaced

    def _attach(self, manifest: Manifest, side_files: Mapping[str, Path]) -> None:
        self.files.upload(side_files, str(self.side_folder(manifest)))

    def _expire(self, version: str) -> None:
        (self.home / "expired").mkdir(exist_ok=True)
        (self.home / "versions" / version).rename(self.home / "expired" / version)

    def _delete_version(self, manifest: Manifest, unshared: Sequence[str]) -> None:
        # A file that other versions have too is a link of this one's own.
        expired = str(self.home / "expired")
        self.files.remove(expired, (f"{manifest.version}/{file.path}" for file in manifest.files))
        self._delete_folder(expired, f"{manifest.version}/{SIDE_FOLDER}", last=[MANIFEST_FILE])

    def _delete_attempt(self, version: str) -> None:
        shutil.rmtree(self.data_folder(version), ignore_errors=True)
