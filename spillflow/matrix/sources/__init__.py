"""Where arrays come from. Planning reads only metadata, and the workers read the values."""

from collections.abc import Sequence
from typing import Any

from spillflow.config.matrix import ArrayConfig
from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError, InputError, MissingInputError
from spillflow.core.urls import display_path
from spillflow.matrix.sources.base import ArraySource
from spillflow.matrix.sources.generated import Generated
from spillflow.matrix.sources.npy import MAGIC, Npy
from spillflow.matrix.sources.table import TableColumns
from spillflow.matrix.sources.zarr_array import ZarrArray, as_one_file
from spillflow.sources import SourceFile, list_files
from spillflow.sources.files import Storage

__all__ = ["ArraySource", "list_inputs", "scan_array"]


def list_inputs(name: str, config: ArrayConfig, options: dict[str, Any]) -> list[SourceFile]:
    """What the manifest records of an array, and what must not change while a run reads it."""
    try:
        if config.table is not None:
            return list_files(config.table)
        if config.path is None:
            return [SourceFile(f"generated://{name}", 0, "")]
        if folder := as_one_file(config.path, options):
            return [folder]
        return list_files(SourceConfig(path=config.path, storage_options=options))
    except MissingInputError as error:
        cause = str(error).removeprefix("source.path: ")
        raise MissingInputError(f"source.arrays.{name}: {cause}") from None


def scan_array(
    config: ArrayConfig, files: Sequence[SourceFile], options: dict[str, Any]
) -> ArraySource:
    """`files` are those of `list_inputs`."""
    if config.table is not None:
        return TableColumns(config, config.table, files)
    if config.path is None:
        return Generated(config)
    if ZarrArray.is_one(files[0]):
        return ZarrArray(files[0], config.dtype, options)
    if len(files) > 1:
        raise ConfigError(
            f"{display_path(config.path)} has {len(files):,} files, but an array is one npy file "
            "or one Zarr array. For the columns of a table, use `table` in place of `path`."
        )
    start = Storage(options).head(files[0], len(MAGIC))
    if start != MAGIC:
        fix = "For the columns of a table, use `table` in place of `path`."
        fix = "If it is an npz archive, unzip it." if start.startswith(b"PK") else fix
        raise InputError(f"{display_path(files[0].path)} is not an npy file. {fix}")
    return Npy(files[0], config.dtype, Storage(options))
