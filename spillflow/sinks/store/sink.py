"""An output of plain files on an object store, such as S3."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path

from spillflow.core.errors import ConfigError, exception_chain
from spillflow.sinks.base import sidecar_folder
from spillflow.sinks.filesystem import PATH_KEY, RemoteFileSystem
from spillflow.sinks.manifest import (
    MANIFEST_FILE,
    SIDE_FOLDER,
    VERSION_NAME,
    Manifest,
    version_of,
)
from spillflow.sinks.pooled import PUBLISHED, PooledSink

_MANIFEST = f"{SIDE_FOLDER}/{MANIFEST_FILE}"
_CONDITION_FAILED = (404, 409, 412)
_NOT_IMPLEMENTED = 501


class StoreSink(PooledSink):
    """Copies finished files into the output, writes the manifest, and moves the old files out.

    The manifest is the commit. Until the old files are gone, a reader that lists the folder sees
    both versions.
    """

    @functools.cached_property
    def files(self) -> RemoteFileSystem:
        return RemoteFileSystem(self.path, self.config.storage_options)

    commits_atomically = False
    _caveat = (
        "{path} is on a store that cannot swap a folder atomically, so readers may see old and "
        "new files together while it is published. An output with `format: delta` is atomic."
    )

    @property
    def _pool(self) -> str:
        return f"{sidecar_folder(self.path)}/data"

    @property
    def _versions(self) -> str:
        return f"{sidecar_folder(self.path)}/versions"

    @property
    def _reports(self) -> str:
        return f"{sidecar_folder(self.path)}/reports"

    @property
    def handover_url(self) -> str:
        return f"{sidecar_folder(self.path)}/work"

    @property
    def _side(self) -> str:
        return f"{self.path}/{SIDE_FOLDER}"

    def current(self) -> Manifest | None:
        return self._look()[0]

    def committed(self) -> Manifest | None:
        present = MANIFEST_FILE in self.files.children(self._side)
        return self._read_manifest(self._side) if present else None

    def _look(self) -> tuple[Manifest | None, dict[str, int], str | None]:
        """The current version, the output's data files just before, and the manifest's ETag."""
        if not self.path.partition("://")[2].partition("/")[2]:
            problem = f"{self.path} is a whole bucket, with no room beside it for versions."
            raise ConfigError(f"{problem} Name a folder inside it.", PATH_KEY)
        found = self.files.details(self.path)
        manifest = self._read_manifest(self._side) if _MANIFEST in found else None
        data = {n: info["size"] for n, info in found.items() if not n.startswith(SIDE_FOLDER + "/")}
        if strays := data.keys() - _paths(manifest):
            self._refuse_foreign(strays - self._recorded(strays, manifest))
        return manifest, data, found.get(_MANIFEST, {}).get("ETag")

    def _recorded(self, names: Collection[str], current: Manifest | None) -> set[str]:
        """Those of the files that a run is moving in or out, or was when it died."""
        if not any(map(version_of, names)):
            return set()
        folders = self._version_folders()
        if current is None:
            return {
                n for n in names if PUBLISHED not in folders.get(version_of(n) or "", [PUBLISHED])
            }
        earlier = {path for manifest in self._stored_versions() for path in _paths(manifest)}
        return {name for name in names if name in earlier or version_of(name) in folders}

    def missing_files(self, manifest: Manifest) -> list[str]:
        sizes = self.files.sizes(self.path)
        if absent := [file for file in manifest.files if sizes.get(file.path) != file.size]:
            sizes = self.files.sizes(self._pool)
        return [file.path for file in absent if sizes.get(file.path) != file.size]

    _lost_files = missing_files

    def _side_files(self, manifest: Manifest) -> tuple[str, list[str]]:
        folder, names = super()._side_files(manifest)
        # An output that was copied here came without the folder beside it.
        alone = set(names) <= {MANIFEST_FILE}
        return (self._side, sorted(self.files.sizes(self._side))) if alone else (folder, names)

    def _attach(self, manifest: Manifest, side_files: Mapping[str, Path]) -> None:
        super()._attach(manifest, side_files)
        self.files.upload(side_files, self._side)

    def _commit(self, manifest: Manifest, replaced: Manifest | None) -> None:
        current, present, etag = self._look()
        self._require_current(current, replaced)
        absent = [file.path for file in manifest.files if present.get(file.path) != file.size]
        self.files.copy(self._pool, self.path, absent)
        self._offer(manifest, replaced)
        self._write_manifest(manifest, replaced, etag)
        # Once another run has replaced this version, the pool's copies are the only ones.
        if manifest.parent == (replaced and replaced.version) and self.committed() == manifest:
            self.files.remove(self._pool, (n for n in absent if version_of(n) == manifest.version))

    def _write_manifest(
        self, manifest: Manifest, replaced: Manifest | None, etag: str | None
    ) -> None:
        """On S3, the store itself refuses this if the manifest has changed since it was read."""
        path = f"{self.path}/{_MANIFEST}"
        if self.files.is_s3:
            condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
            try:
                self.files.system.pipe_file(path, manifest.to_bytes(), **condition)
            except OSError as error:
                if _http_status(error) in _CONDITION_FAILED:
                    raise self._conflict() from None
                if _http_status(error) != _NOT_IMPLEMENTED:
                    raise
            else:
                return
        self.remarks.append(
            f"The store of {self.path} has no conditional writes that Spillflow can use. Run "
            "this pipeline from one machine at a time."
        )
        self._require_current(self.current(), replaced)
        self.files.write(path, manifest.to_bytes())

    def _repair(self) -> None:
        current, present, _ = self._look()
        wanted = _paths(current)
        if current is not None:
            self._mark_published(current)
        leaving = self._leaving(present.keys() - wanted, current)
        if absent := wanted - present.keys():
            self.files.copy(self._pool, self.path, absent & self.files.sizes(self._pool).keys())
        if leaving:
            self.files.copy(self.path, self._pool, leaving - self.files.sizes(self._pool).keys())
            self.files.remove(self.path, leaving)
        if current is not None:
            self._mirror_side_files(current)
        if (absent or leaving) and self.committed() != current:
            self._repair()

    def _leaving(self, strays: set[str], current: Manifest | None) -> set[str]:
        """The files that go back to the pool: all but those that another run may yet commit."""
        if not strays:
            return strays
        folders, rivals = self._version_folders(), set()
        for version in folders.keys() & set(map(version_of, strays)):
            if PUBLISHED not in folders[version] and not (self._journal / version).exists():
                theirs = self._read_manifest(f"{self._versions}/{version}")
                if theirs is not None and theirs.parent == (current and current.version):
                    rivals.add(version)
        return {name for name in strays if version_of(name) not in rivals}

    def _mirror_side_files(self, current: Manifest) -> None:
        stamp = f"version-{current.version}"
        if stamp in self.files.children(self._side):
            return
        folder, names = self._side_files(current)
        if folder != self._side:
            mirrored = self.files.sizes(self._side)
            # Rows that were set aside have their version in their name, and never change.
            same = {name for name in mirrored if VERSION_NAME.match(name.partition("/")[2])}
            self.files.copy(folder, self._side, set(names) - same - {MANIFEST_FILE})
            self.files.remove(self._side, mirrored.keys() - set(names))
            self.files.write(f"{self._side}/{stamp}", b"")


def _paths(manifest: Manifest | None) -> set[str]:
    return {file.path for file in manifest.files} if manifest else set()


def _http_status(error: OSError) -> int | None:
    responses = (getattr(cause, "response", None) for cause in exception_chain(error))
    return next((r["ResponseMetadata"]["HTTPStatusCode"] for r in responses if r), None)
