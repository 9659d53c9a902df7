"""An output in a local folder, published by exchanging it with a finished one.

Beside the output, `staging/VERSION` is being built and `versions/VERSION` was published earlier.
Versions share unchanged files through hard links.
"""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from spillflow.errors import ConfigError, InputError
from spillflow.publish import swap
from spillflow.publish.destination import PATH_KEY, Destination, files_under, link_or_copy
from spillflow.publish.manifest import MANIFEST_FILE, SIDE_FOLDER, Manifest, parse_manifest


def _manifest_in(folder: Path) -> Manifest | None:
    path = folder / SIDE_FOLDER / MANIFEST_FILE
    try:
        return parse_manifest(path.read_bytes(), str(path))
    except FileNotFoundError:
        return None


def _children(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if folder.is_dir() else []


class Folder(Destination):
    """Readers see one whole version at every moment."""

    @property
    def _output(self) -> Path:
        return Path(self.path)

    @property
    def _aside(self) -> Path:
        """Holds the current version for an instant, where folders cannot be exchanged."""
        return self.home / "aside"

    def caveat(self) -> str | None:
        if not self.home.is_dir():
            return None
        with tempfile.TemporaryDirectory(dir=self.home) as scratch:
            pair = Path(scratch, "a"), Path(scratch, "b")
            for each in pair:
                each.mkdir()
            if swap.exchange(*pair):
                return None
        return (
            f"The file system of {self.path} cannot swap a folder atomically, so readers may "
            "find it missing for an instant. Use `export.format: delta` if that matters."
        )

    def current(self) -> Manifest | None:
        self._check_place()
        while True:
            manifest = _manifest_in(self._output)
            present = files_under(self._output)
            # Without the lock, another run may publish between these two looks.
            if manifest == _manifest_in(self._output):
                break
        if manifest is None:
            self.refuse_foreign(present)
            return None
        own = {file.path for file in manifest.files}
        self.refuse_foreign(n for n in present.keys() - own if not n.startswith(SIDE_FOLDER + "/"))
        return manifest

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

    def earlier(self) -> list[Manifest]:
        found = (_manifest_in(folder) for folder in _children(self.home / "versions"))
        return [manifest for manifest in found if manifest is not None]

    def missing_files(self, manifest: Manifest) -> list[str]:
        sizes = {name: path.stat().st_size for name, path in files_under(self._output).items()}
        return [file.path for file in manifest.files if sizes.get(file.path) != file.size]

    def side_folder(self, manifest: Manifest) -> Path:
        return self._output / SIDE_FOLDER

    def data_folder(self, version: str) -> str:
        return str(self.home / "staging" / version)

    def publish(self, manifest: Manifest, side_files: Mapping[str, Path]) -> None:
        self.require_parent(manifest)
        staged = Path(self.data_folder(manifest.version))
        # A task that was run twice, on a worker that then died, may have left extra files.
        listed = {file.path for file in manifest.files}
        for name, path in files_under(staged).items():
            if name not in listed:
                path.unlink()
        for file in manifest.files:
            if file.version != manifest.version:
                link_or_copy(self._output / file.path, staged / file.path)
            elif not (staged / file.path).is_file():
                raise ConfigError(
                    f"This machine cannot see {staged / file.path}, which a worker wrote. Use a "
                    "file system that all machines share, or an object store.",
                    PATH_KEY,
                )
        side = staged / SIDE_FOLDER
        side.mkdir(parents=True, exist_ok=True)
        for name, path in side_files.items():
            link_or_copy(path, side / name)
        (side / MANIFEST_FILE).write_bytes(manifest.to_bytes())
        for path in [*files_under(side).values(), *(Path(root) for root, _, _ in os.walk(staged))]:
            swap.sync(path)
        self._install(staged)

    def attach(self, manifest: Manifest, side_files: Mapping[str, Path]) -> str:
        side = self.side_folder(manifest)
        for name, path in side_files.items():
            link_or_copy(path, side / name)
        return str(side)

    def restore(self, manifest: Manifest) -> None:
        self._install(self.home / "versions" / manifest.version)

    def _install(self, folder: Path) -> None:
        if not self._output.exists():
            folder.rename(self._output)
        else:
            shutil.copymode(self._output, folder)
            if not swap.exchange(folder, self._output):
                self._output.rename(self._aside)
                folder.rename(self._output)
        swap.sync(self._output.parent)
        self.tidy()

    def tidy(self) -> None:
        if self._aside.exists() and not self._output.exists():
            self._aside.rename(self._output)
        versions = self.home / "versions"
        staged = _children(self.home / "staging")
        for folder in [*_children(versions), *staged, *filter(Path.exists, [self._aside])]:
            try:
                manifest = _manifest_in(folder)
            except InputError:
                if folder not in staged:
                    raise
                manifest = None  # cut short while it was being written
            # After an exchange, the replaced version lies under its successor's name.
            if manifest is not None and manifest.version != folder.name:
                versions.mkdir(exist_ok=True)
                folder.rename(versions / manifest.version)
            elif manifest is None or folder.parent != versions:
                shutil.rmtree(folder, ignore_errors=True)

    def forget(self, manifest: Manifest) -> None:
        folder = self.home / "versions" / manifest.version
        # The manifest goes first, so that a half-deleted version never looks whole.
        (folder / SIDE_FOLDER / MANIFEST_FILE).unlink()
        shutil.rmtree(folder)
