"""The kind of sink that an `export` section asks for, or that a path holds."""

import importlib.util
from typing import Any

from spillflow.config.export import ExportConfig
from spillflow.config.matrix import ArrayExport
from spillflow.core.database import is_database_url
from spillflow.core.delta import LOG_FOLDER
from spillflow.core.errors import ConfigError
from spillflow.core.urls import display_path, is_url
from spillflow.sinks.base import Sink
from spillflow.sinks.database.sink import DatabaseSink
from spillflow.sinks.filesystem import filesystem_for
from spillflow.sinks.folder.sink import FolderSink
from spillflow.sinks.store.sink import StoreSink


def sink_for(config: ExportConfig | ArrayExport) -> Sink:
    """Touches nothing yet."""
    if isinstance(config, ArrayExport):
        keys = {"path", "keep_versions", "work_directory"}
        return FolderSink(ExportConfig(**config.model_dump(include=keys)))
    if config.database is not None:
        return DatabaseSink(config)
    if config.format != "delta":
        return StoreSink(config) if is_url(config.path) else FolderSink(config)
    if importlib.util.find_spec("deltalake") is None:
        problem = "Delta needs the `deltalake` package. Install Spillflow's `delta` extra."
        raise ConfigError(problem, ("export", "format"))
    from spillflow.sinks.delta.sink import DeltaSink

    return DeltaSink(config)


def existing_output(
    path: str, storage_options: dict[str, Any] | None = None, work_directory: str | None = None
) -> Sink:
    """The sink at `path`, of whatever kind it turns out to be."""
    if is_database_url(path):
        raise ConfigError(
            f"{display_path(path)} is a table in a database, which keeps no earlier versions, and "
            "which only its pipeline can open."
        )
    options = dict(storage_options or {}) if is_url(path) else {}
    config = ExportConfig(path=path, storage_options=options, work_directory=work_directory)
    try:
        is_delta = filesystem_for(config.path, options).children(f"{config.path}/{LOG_FOLDER}")
    except ConfigError as error:
        raise ConfigError(error.problem) from None
    return sink_for(config.model_copy(update={"format": "delta"}) if is_delta else config)
