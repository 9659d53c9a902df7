"""Finding an Iceberg table, in a catalog or in its folder."""

import glob
import importlib.util
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from spillflow.config.source import SourceConfig
from spillflow.core.delta import LOG_FOLDER, delta_storage_options
from spillflow.core.errors import ConfigError, InputError, MissingInputError
from spillflow.core.urls import display_path, is_url
from spillflow.sources.files import Storage, wrap_read_errors

_SUFFIX = ".metadata.json"
_HINT = "version-hint.text"
_NUMBERED = re.compile(r"v?(\d+)[-.].*metadata\.json")
_S3_PROPERTIES = {
    "AWS_ACCESS_KEY_ID": "s3.access-key-id",
    "AWS_SECRET_ACCESS_KEY": "s3.secret-access-key",
    "AWS_SESSION_TOKEN": "s3.session-token",
    "AWS_ENDPOINT_URL": "s3.endpoint",
    "AWS_REGION": "s3.region",
    "AWS_SKIP_SIGNATURE": "s3.anonymous",
}


def is_iceberg(source: SourceConfig) -> bool:
    """Whether the source says so, or names a metadata file, or a local folder that has some."""
    if source.format is not None or len(source.paths) > 1 or source.changes:
        return source.format == "iceberg"
    path = source.paths[0]
    if is_url(path) or path.endswith(_SUFFIX):
        return path.endswith(_SUFFIX) and "/metadata/" in path
    folder = glob.escape(path)
    has_metadata = any(glob.iglob(f"{folder}/metadata/*{_SUFFIX}"))
    return has_metadata and not glob.glob(f"{folder}/{LOG_FOLDER}")


def load_table(source: SourceConfig) -> Any:
    """The table as `pyiceberg` has it."""
    if importlib.util.find_spec("pyiceberg") is None:
        problem = "Iceberg needs the `pyiceberg` package. Install Spillflow's `iceberg` extra."
        raise ConfigError(problem, ("source", "format"))
    from pyiceberg.catalog import load_catalog
    from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
    from pyiceberg.table import StaticTable

    properties, catalog, (path,) = _file_properties(source), source.catalog, source.paths
    with explained(path):
        if catalog is None:
            return StaticTable.from_metadata(_metadata_file(source), properties)
        given = {"name": catalog} if isinstance(catalog, str) else catalog
        properties |= {name: str(value) for name, value in given.items()}
        try:
            return load_catalog(properties.pop("name", None), **properties).load_table(
                str(source.table)
            )
        except (NoSuchTableError, NoSuchNamespaceError) as error:
            problem = f"source.table: the catalog has no table `{source.table}`."
            raise MissingInputError(problem) from error


@contextmanager
def explained(table: str) -> Iterator[None]:
    """Spans calls of `pyiceberg`."""
    with wrap_read_errors(table):
        try:
            yield
        except FileNotFoundError as error:
            raise InputError(
                f"The Iceberg table {display_path(table)} names a file that is not there ({error})."
                " Its metadata has absolute paths, so it cannot be read from a copy."
            ) from None
        except (ValueError, NotImplementedError) as error:
            if "equality deletes" in str(error):
                raise refusal(table, "equality deletes") from None
            raise


def refusal(table: str, feature: str) -> InputError:
    """The error for a table that would be misread."""
    return InputError(
        f"The Iceberg table {display_path(table)} has {feature}, which Spillflow cannot read. "
        "`rewrite_data_files` in Spark rewrites it as plain Parquet."
    )


def _file_properties(source: SourceConfig) -> dict[str, str]:
    """With which `pyiceberg` reaches the metadata as fsspec reaches the data files."""
    options = delta_storage_options("s3://", source.storage_options)
    properties = {ours: options[name] for name, ours in _S3_PROPERTIES.items() if name in options}
    return {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO", **properties}


def _metadata_file(source: SourceConfig) -> str:
    """Without a catalog: what the folder's hint names, or else its highest-numbered file."""
    path = source.paths[0].rstrip("/")
    if path.endswith(_SUFFIX):
        return path
    folder = f"{path}/metadata"
    system, inner = Storage(source.storage_options).locate(folder)
    listed = system.ls(inner, detail=False) if system.isdir(inner) else []
    names = [name.rpartition("/")[2] for name in listed]
    numbers = {name: int(found[1]) for name in names if (found := _NUMBERED.fullmatch(name))}
    if not numbers:
        raise MissingInputError(f"source.path: {display_path(folder)} has no Iceberg metadata.")
    hint = system.cat_file(f"{inner}/{_HINT}").decode().strip() if _HINT in names else ""
    for name in {hint, hint + _SUFFIX}.intersection(names):
        return f"{folder}/{name}"
    # A writer that names its files v1, v2... commits by making one, and only then updates the hint.
    latest = sorted(name for name, number in numbers.items() if number == max(numbers.values()))
    if len(latest) > 1:
        raise InputError(
            f"Only its catalog can tell whether {latest[0]} or {latest[1]} is the current version "
            f"of the Iceberg table {display_path(path)}. Give `catalog` and `table`, or that file."
        )
    return f"{folder}/{latest[0]}"
