"""Zarr arrays, of format 2 or 3."""

import hashlib
import importlib.util
from typing import Any

import numpy as np

from spillflow.backend.arrays import Array, ArrayBackend
from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError, InputError, MissingInputError
from spillflow.core.urls import display_path, is_url
from spillflow.matrix.sources.base import RowSource, as_floats, spec_of
from spillflow.sources import SourceFile, list_files
from spillflow.sources.files import wrap_read_errors

_METADATA = ("zarr.json", ".zarray", ".zgroup")
_STAMP = "zarr:"


def require_zarr() -> None:
    """Raises `ConfigError` without the package."""
    if importlib.util.find_spec("zarr") is None:
        raise ConfigError("Zarr needs the `zarr` package. Install Spillflow's `zarr` extra.")


def as_one_file(path: str, options: dict[str, Any]) -> SourceFile | None:
    """If `path` is a Zarr folder, one record that changes when any of its files does."""

    def listed(inner: str) -> list[SourceFile]:
        try:
            return list_files(SourceConfig(path=inner, storage_options=options))
        except MissingInputError:
            return []

    path = path.rstrip("/")
    names = () if display_path(path).endswith(".npy") else _METADATA
    if not (found := [file for name in names for file in listed(f"{path}/{name}")]):
        return None
    files = sorted({(f.path.removeprefix(path), f.size, f.stamp) for f in [*found, *listed(path)]})
    stamp = hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    return SourceFile(path, sum(size for _, size, _ in files), _STAMP + stamp)


class ZarrArray(RowSource):
    """Chunks are decoded on the host. In this format, a missing one means the fill value."""

    kind = "zarr"

    def __init__(self, file: SourceFile, dtype: str | None, options: dict[str, Any]) -> None:
        require_zarr()
        self._path, self._may_round = file.path, dtype is not None
        self._options = options if is_url(file.path) and options else None
        with wrap_read_errors(file.path, "a Zarr array"):
            opened = self._open()
            if not hasattr(opened, "shape"):
                inside = ", ".join(sorted(opened.keys())) or "nothing"
                problem = f"{display_path(file.path)} is a Zarr group, which holds {inside}."
                raise InputError(f"{problem} Give the path of one array.")
        self.spec = spec_of(opened.shape, np.dtype(opened.dtype), dtype, display_path(file.path))

    @staticmethod
    def is_one(file: SourceFile) -> bool:
        """Whether the record is from `as_one_file`."""
        return file.stamp.startswith(_STAMP)

    def read(self, rows: slice, arrays: ArrayBackend) -> Array:
        with wrap_read_errors(self._path, "a Zarr array"):
            host = np.asarray(self._open()[rows if self.spec.shape else ...])
        return arrays.put(as_floats(host, self.spec, self._may_round, display_path(self._path)))

    def _open(self) -> Any:
        import zarr

        return zarr.open(self._path, mode="r", storage_options=self._options)
