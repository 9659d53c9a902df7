"""Finding and loading the module of a `python` step, which may lie beside the pipeline file."""

import importlib
import os
import sys
import threading
from collections.abc import Callable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

from spillflow.core.errors import ConfigError
from spillflow.ops.options import import_function

_lock = threading.Lock()
_loaded: dict[str, tuple[str, int, int]] = {}


def _path_of(function: str) -> list[str]:
    return function.partition(":")[0].split(".")


def _file_in(path: list[str], spec: Any) -> str | None:
    for name in path[1:]:
        places = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(name, list(places)) if places else None
    return str(spec.origin) if spec and spec.origin else None


def _beside(function: str, folder: str | None) -> str | None:
    path = _path_of(function)
    return _file_in(path, PathFinder.find_spec(path[0], [folder])) if folder else None


def module_file(function: str, folder: str | None) -> str | None:
    """The module's file, if it has one. Neither it nor its packages are run."""
    path = _path_of(function)
    found = _beside(function, folder) or _file_in(path, find_spec(path[0]))
    if not found:
        raise ConfigError(
            f"The module of `{function}` is not beside the pipeline file, and is not installed."
        )
    return found if os.path.isfile(found) else None


def current_function(function: str, folder: str | None) -> Callable[..., Any]:
    """Imports the function. A module beside the file is loaded again once it has changed."""
    file = _beside(function, folder)
    if file is None or folder is None:
        return import_function(function)
    module, top, status = function.partition(":")[0], _path_of(function)[0], os.stat(file)
    version = file, status.st_size, status.st_mtime_ns
    with _lock:
        if _loaded.get(module) != version:
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]
            importlib.invalidate_caches()
            _loaded[module] = version
        sys.path.insert(0, folder)
        try:
            return import_function(function)
        finally:
            sys.path.remove(folder)
