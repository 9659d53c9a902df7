"""The few things that publishing does with files, on a local disk or an object store."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import fsspec

from spillflow.core.errors import ConfigError
from spillflow.core.threads import thread_map
from spillflow.core.urls import display_path, is_url
from spillflow.sinks import swap

PATH_KEY = ("export", "path")


def link_or_copy(source: Path, target: Path) -> None:
    """Gives a file a second name, or where that cannot be done a copy. Neither is ever edited."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def names_under(folder: str | Path) -> list[str]:
    """The relative path of every file below a local folder."""
    start = len(os.path.join(folder, ""))
    walk = os.walk(folder)
    return sorted(f"{root}/{name}"[start:] for root, _, names in walk for name in names)


def files_under(folder: Path) -> dict[str, Path]:
    """Every file below `folder`, by its relative path."""
    return {name: folder / name for name in names_under(folder)}


class LocalFileSystem:
    """A local disk."""

    def sizes(self, folder: str) -> dict[str, int]:
        """The files below `folder`, by relative path."""
        if os.path.isfile(folder):
            raise ConfigError(f"{folder} is a file. Name a folder.", PATH_KEY)
        found = {}
        for name in names_under(folder):
            with suppress(FileNotFoundError):
                found[name] = os.stat(f"{folder}/{name}").st_size
        return found

    def children(self, folder: str) -> list[str]:
        """The names directly inside `folder`, if there is one."""
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []

    def read(self, path: str) -> bytes:
        """A whole file."""
        return Path(path).read_bytes()

    def open(self, path: str) -> Any:
        """A file to read parts of."""
        return open(path, "rb")

    def write(self, path: str, content: bytes) -> None:
        """Makes or replaces a file in one step."""
        partial = Path(f"{path}.part")
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        swap.sync(partial)
        partial.replace(path)

    def upload(self, files: Mapping[str, Path], folder: str) -> None:
        """Puts local files into `folder`, under the names that they are given."""
        for name, path in files.items():
            link_or_copy(path, Path(folder, name))

    def remove(self, folder: str, names: Iterable[str]) -> None:
        """Deletes those files, and the folders inside `folder` that this leaves empty."""
        parents = set()
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(f"{folder}/{name}")
            while name := name.rpartition("/")[0]:
                parents.add(name)
        for name in sorted(parents, reverse=True):
            with suppress(OSError):
                os.rmdir(f"{folder}/{name}")


class RemoteFileSystem:
    """An object store. Nothing outside the folders asked for is touched, not even the bucket."""

    def __init__(self, url: str, storage_options: Mapping[str, Any]) -> None:
        self.is_s3 = url.startswith("s3")
        try:
            options = {"use_listings_cache": False, **storage_options}
            self.system = fsspec.url_to_fs(url, **options)[0]
        except (ImportError, ValueError) as error:
            hint = " Install Spillflow's `s3` extra." if self.is_s3 else ""
            raise ConfigError(
                f"Cannot open {display_path(url)}: {error}.{hint}", PATH_KEY
            ) from None

    def details(self, folder: str) -> dict[str, dict[str, Any]]:
        """What the store says of each file below `folder`, by relative path."""
        root = fsspec.core.strip_protocol(folder).rstrip("/")
        try:
            found = self.system.find(folder, detail=True)
        except FileNotFoundError:
            if self.is_s3:
                problem = f"There is no bucket `{root.partition('/')[0]}`. Create it first."
                raise ConfigError(problem, PATH_KEY) from None
            return {}
        except PermissionError:
            # Finding nothing, s3fs asks if the folder's own name is a file, outside its prefix.
            if self.children(folder):
                raise
            return {}
        if root in found:
            raise ConfigError(f"{folder} is a file. Name a folder.", PATH_KEY)
        return {n[len(root) + 1 :]: info for n, info in found.items() if not n.endswith("/")}

    def sizes(self, folder: str) -> dict[str, int]:
        """The files below `folder`, by relative path."""
        return {name: info["size"] for name, info in self.details(folder).items()}

    def children(self, folder: str) -> list[str]:
        """The names directly inside `folder`, if there is one."""
        try:
            found = self.system.ls(folder, detail=False)
        except FileNotFoundError:
            return []
        except PermissionError as error:
            problem = f"Access to {folder}/ is denied ({error}). Check the credentials."
            raise ConfigError(problem, PATH_KEY) from None
        return sorted(name.rstrip("/").rpartition("/")[2] for name in found)

    def read(self, path: str) -> bytes:
        """A whole file."""
        return bytes(self.system.cat_file(path))

    def open(self, path: str) -> Any:
        """A file to read parts of."""
        return self.system.open(path, "rb", cache_type="none")

    def write(self, path: str, content: bytes) -> None:
        """Makes or replaces a file in one step."""
        self.system.pipe_file(path, content)

    def upload(self, files: Mapping[str, Path], folder: str) -> None:
        """Puts local files into `folder`, under the names that they are given."""
        thread_map(lambda n: self.system.put_file(str(files[n]), f"{folder}/{n}"), list(files))

    def download(self, folder: str, names: Iterable[str], local: Path) -> None:
        """Fetches those files that `local` does not have yet."""

        def fetch(name: str) -> None:
            partial = (local / name).with_name(f".{Path(name).name}.part")
            partial.parent.mkdir(parents=True, exist_ok=True)
            self.system.get_file(f"{folder}/{name}", str(partial))
            partial.rename(local / name)

        thread_map(fetch, [name for name in names if not (local / name).exists()])

    def copy(self, source: str, target: str, names: Iterable[str]) -> None:
        """Copies files from one folder to another, within the store."""
        thread_map(lambda n: self.system.cp_file(f"{source}/{n}", f"{target}/{n}"), list(names))

    def remove(self, folder: str, names: Iterable[str]) -> None:
        """Deletes those files."""

        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                self.system.rm_file(f"{folder}/{name}")

        thread_map(remove, list(names))


Files = LocalFileSystem | RemoteFileSystem


def filesystem_for(path: str, storage_options: Mapping[str, Any]) -> Files:
    """The place that has `path`."""
    return RemoteFileSystem(path, storage_options) if is_url(path) else LocalFileSystem()
