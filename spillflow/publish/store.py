"""An output of plain files on an object store, such as S3."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from spillflow.errors import ConfigError
from spillflow.io.files import in_parallel
from spillflow.publish.destination import PATH_KEY, beside
from spillflow.publish.manifest import MANIFEST_FILE, SIDE_FOLDER, Manifest
from spillflow.publish.pooled import Pooled, version_of


class Store(Pooled):
    """Copies finished files into the output, writes the manifest, and moves the old files out.

    The manifest is the commit. Until the old files are gone, a reader that lists the folder sees
    both versions.
    """

    @property
    def _pool(self) -> str:
        return f"{beside(self.path)}/data"

    @property
    def _versions(self) -> str:
        return f"{beside(self.path)}/versions"

    @property
    def _side(self) -> str:
        return f"{self.path}/{SIDE_FOLDER}"

    def caveat(self) -> str | None:
        return (
            f"{self.path} is on a store that cannot swap a folder atomically, so readers may see "
            "old and new files together while it is published. `export.format: delta` is atomic."
        )

    def current(self) -> Manifest | None:
        bucket, _, key = self.path.partition("://")[2].partition("/")
        if not key:
            problem = f"{self.path} is a whole bucket, with no room beside it for versions."
            raise ConfigError(f"{problem} Name a folder inside it.", PATH_KEY)
        names = self._sizes(self.path)
        if not names and self.path.startswith("s3") and not self._fs.exists(bucket):
            raise ConfigError(f"There is no bucket `{bucket}`. Create it first.", PATH_KEY)
        self.refuse_foreign(
            n for n in names if not (n.startswith(SIDE_FOLDER + "/") or version_of(n))
        )
        return self._read_manifest(self._side)

    def _side_files(self, manifest: Manifest) -> tuple[str, list[str]]:
        folder, names = super()._side_files(manifest)
        # An output that was copied here came without the folder beside it.
        alone = set(names) <= {MANIFEST_FILE}
        return (self._side, sorted(self._sizes(self._side))) if alone else (folder, names)

    def _copy(self, source: str, target: str, names: Iterable[str]) -> None:
        in_parallel(lambda n: self._fs.cp_file(f"{source}/{n}", f"{target}/{n}"), list(names))

    def attach(self, manifest: Manifest, side_files: Mapping[str, Path]) -> str:
        self._copy(super().attach(manifest, side_files), self._side, side_files)
        return self._side

    def _commit(self, manifest: Manifest, current: Manifest | None) -> None:
        present = self._sizes(self.path)
        absent = (file.path for file in manifest.files if present.get(file.path) != file.size)
        self._copy(self._pool, self.path, absent)
        self._fs.pipe_file(f"{self._side}/{MANIFEST_FILE}", manifest.to_bytes())

    def _settle(self, current: Manifest | None, in_progress: set[str]) -> None:
        wanted = {file.path for file in current.files} if current else set()
        present = {name for name in self._sizes(self.path) if version_of(name)}
        retired = [name for name in present - wanted if version_of(name) not in in_progress]
        needed = {file.path for manifest in self._published() for file in manifest.files}
        self._copy(self.path, self._pool, needed.intersection(retired))
        self._remove(self.path, retired)
        self._remove(self._pool, self._sizes(self._pool).keys() & wanted & present)
        if current is None:
            return
        folder, names = self._side_files(current)
        stamp = f"version-{current.version}"
        mirrored = self._sizes(self._side)
        if folder != self._side and stamp not in mirrored:
            self._copy(folder, self._side, set(names) - {MANIFEST_FILE})
            self._remove(self._side, mirrored.keys() - set(names))
            self._fs.pipe_file(f"{self._side}/{stamp}", b"")
