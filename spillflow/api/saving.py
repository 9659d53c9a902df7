"""Saved workflows: the fitted state, copies of the side sources, and on request a pickle."""

import dataclasses
import json
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from spillflow.api.dataset import Dataset
from spillflow.api.state import HostState
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.formats import schema_from_json, schema_to_json
from spillflow.core.urls import is_url
from spillflow.core.user_code import describe
from spillflow.engine import Executor
from spillflow.ops import REGISTRY, BaseOperator
from spillflow.ops.options import importable_name
from spillflow.plan.graphs import Graph
from spillflow.plan.plan import Plan
from spillflow.runtime.saved import SavedState, save_state
from spillflow.sinks.choose import existing_output
from spillflow.sinks.manifest import SIDE_FOLDER, STATE_FOLDER
from spillflow.sinks.rollback import require_output
from spillflow.sources.frames.metadata import WithMetadata

_SOURCES_FOLDER = "sources"
_SCHEMA_FILE = "_schema.json"
_PICKLE_FILE = "operators.pkl"


def local_folder(path: str | os.PathLike[str]) -> str:
    """The path to save in. Raises `ConfigError` for a URL."""
    if is_url(os.fspath(path)):
        raise ConfigError("A workflow is saved in a local folder, which can then be copied.")
    return os.fspath(path)


def pickled_operators(plan: Plan, allow_pickle: bool) -> bytes | None:
    """The graph's operators that another process could not make from JSON, if it has any."""
    nodes = plan.recipe.root.walk() if isinstance(plan.recipe, Graph) else []
    operators = {place: node.operator for place, node in enumerate(nodes) if node.operator}
    if not allow_pickle:
        for operator in operators.values():
            _require_importable(operator)
        return None
    chosen = {place: each for place, each in operators.items() if _needs_pickle(each)}
    try:
        return cloudpickle.dumps(chosen) if chosen else None
    except (pickle.PicklingError, TypeError) as error:
        raise ConfigError(f"The workflow's functions cannot be pickled: {error}") from error


def _needs_pickle(operator: BaseOperator) -> bool:
    kind, by_value = type(operator), cloudpickle.list_registry_pickle_by_value()
    is_own = not kind.__module__.startswith("spillflow.")
    if is_own and (kind.__module__ == "__main__" or REGISTRY.get(kind.op) is not kind):
        return True
    functions = [value for _, value in operator if callable(value)]
    return any(importable_name(f) is None or f.__module__ in by_value for f in functions)


def _require_importable(operator: BaseOperator) -> None:
    for _, value in operator:
        if callable(value) and importable_name(value) is None:
            raise ConfigError(
                f"The workflow cannot be saved: its `{operator.op}` step calls "
                f"`{getattr(value, '__qualname__', value)}`, which another process cannot import. "
                "A lambda never can be. Pass `allow_pickle=True` to `save` and `load`, or define "
                "a function at the top level of a module other than `__main__`."
            )


def write(
    folder: Path, plan: Plan, state: HostState, sides: Mapping[str, Dataset], pickled: bytes | None
) -> None:
    """Fills an empty folder."""
    for name, source in sides.items():
        stored = folder / _SOURCES_FOLDER / name
        Dataset.to_parquet(source, stored)
        if any(field.metadata for field in source.source.schema):
            (stored / _SCHEMA_FILE).write_text(json.dumps(schema_to_json(source.source.schema)))
    if pickled is not None:
        (folder / _PICKLE_FILE).write_bytes(pickled)
    executor = Executor("cpu")
    save_state(plan, state.on(executor), executor, folder, state.fingerprint)


def read(
    path: str, sources: Mapping[str, Any], allow_pickle: bool
) -> tuple[Plan, HostState, dict[str, Dataset]]:
    """What `write` was given, from its folder or from a pipeline's output."""
    folder = _state_folder(path)
    saved = SavedState.read(folder)
    if "graph" in saved.document["recipe"] and (folder / _PICKLE_FILE).exists():
        saved = dataclasses.replace(saved, operators=_unpickled(folder, allow_pickle))
    plan, sides = saved.plan(), {}
    for name in saved.document["sources"]:
        given, stored = sources.get(name), folder / _SOURCES_FOLDER / name
        if given is None and not stored.is_dir():
            raise ConfigError(
                f"The steps use the source `{name}`. Pass `sources={{{name!r}: ...}}`."
            )
        sides[name] = _saved_source(stored) if given is None else Dataset.of(given)
    executor = Executor("cpu")
    plan, state = saved.load(plan, executor)
    return plan, HostState.of(state, executor, saved.fingerprint), sides


def _unpickled(folder: Path, allow_pickle: bool) -> dict[int, BaseOperator]:
    if not allow_pickle:
        raise ConfigError(
            f"The workflow in {folder} has pickled functions, and loading a pickle can run any "
            "code. If you trust it, pass `allow_pickle=True`."
        )
    try:
        return dict(pickle.loads((folder / _PICKLE_FILE).read_bytes()))
    except Exception as error:
        raise InputError(
            f"{folder / _PICKLE_FILE} cannot be loaded. It needs the Python version and the "
            f"modules that it was saved with. {describe(error)}"
        ) from error


def _state_folder(path: str) -> Path:
    """A saved workflow's own folder, or the one that has the state of a pipeline's output."""
    folder = Path(path).expanduser().absolute()
    if (folder / SIDE_FOLDER / STATE_FOLDER).is_dir():
        return folder / SIDE_FOLDER / STATE_FOLDER
    if not (is_url(path) or (folder / SIDE_FOLDER).is_dir()):
        return folder
    output = existing_output(path)
    return output.side_folder(require_output(output)) / STATE_FOLDER


def _saved_source(folder: Path) -> Dataset:
    rows = Dataset.of(folder)
    if not (folder / _SCHEMA_FILE).exists():
        return rows
    described = schema_from_json(json.loads((folder / _SCHEMA_FILE).read_text()))
    return Dataset(WithMetadata(rows.source, described))
