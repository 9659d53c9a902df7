"""The kind of destination that an `export` section asks for."""

import importlib.util
from typing import Any

import fsspec

from spillflow.config.base import is_url
from spillflow.config.export import ExportConfig
from spillflow.config.matrix import ArrayExport
from spillflow.errors import ConfigError
from spillflow.publish.destination import Destination
from spillflow.publish.folder import Folder
from spillflow.publish.store import Store


def destination_for(config: ExportConfig | ArrayExport) -> Destination:
    """Touches nothing yet."""
    if isinstance(config, ArrayExport):
        keys = {"path", "keep_versions", "work_directory"}
        return Folder(ExportConfig(**config.model_dump(include=keys)))
    if config.format != "delta":
        return Store(config) if is_url(config.path) else Folder(config)
    if importlib.util.find_spec("deltalake") is None:
        problem = "Delta needs the `deltalake` package. Install Spillflow's `delta` extra."
        raise ConfigError(problem, ("export", "format"))
    from spillflow.publish.delta import Delta

    return Delta(config)


def existing_output(path: str, storage_options: dict[str, Any] | None = None) -> Destination:
    """The destination at `path`, of whatever kind it turns out to be."""
    options = dict(storage_options or {}) if is_url(path) else {}
    try:
        system, inner = fsspec.url_to_fs(path, **options)
    except (ImportError, ValueError) as error:
        raise ConfigError(f"Cannot open {path}: {error}.") from None
    is_delta = system.exists(f"{inner}/_delta_log")
    config = ExportConfig(
        path=path, format="delta" if is_delta else "parquet", storage_options=options
    )
    return destination_for(config)
