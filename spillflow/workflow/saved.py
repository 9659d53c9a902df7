"""Fitted state on disk: `state.json`, and a Parquet file for each table. Never pickle."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from spillflow.backend import Backend
from spillflow.engine import Executor
from spillflow.engine.state import State, Tables
from spillflow.errors import ConfigError
from spillflow.formats import SIDE_SUFFIX, read_versioned
from spillflow.workflow.fitted import Fitted
from spillflow.workflow.program import Program

FORMAT_VERSION = 1
STATE_FILE = "state.json"


def save_fitted(fitted: Fitted, executor: Executor, folder: Path) -> None:
    """The workers write the tables. `state.json` is written last, and only names local files."""
    folder.mkdir(parents=True, exist_ok=True)
    tasks = [
        executor.task("save", partial(_write_tables, folder, key), state)
        for key, state in fitted.states.items()
    ]
    files = dict(zip(fitted.states, executor.compute(tasks, "Saving fitted state"), strict=True))
    units = [
        {
            "key": unit.key,
            "op": unit.operator.op,
            "options": unit.operator.model_dump(mode="json", exclude_defaults=True),
            "columns": [value.column.name for value in unit.inputs],
            "params": fitted.params[unit.key],
            "tables": files.get(unit.key, {}),
        }
        for unit in fitted.program.units
        if unit.key in fitted.params
    ]
    document = {"format_version": FORMAT_VERSION, "units": units}
    (folder / STATE_FILE).write_text(json.dumps(document, indent=1, allow_nan=False))


def load_fitted(
    program: Program, executor: Executor, folder: Path, *, reused: bool = False
) -> Fitted:
    """Gives `program` the state in `folder`. `reused` says that it was fitted on other rows."""
    fitted = Fitted(program)
    tasks = {}
    for key, unit in match_saved(program, folder).items():
        fitted.params[key] = {**unit["params"], "reused": True} if reused else unit["params"]
        if unit["tables"]:
            tasks[key] = executor.task("load", partial(_read_tables, folder, unit["tables"]))
    held = executor.persist(list(tasks.values()), "Loading fitted state")
    fitted.states.update(zip(tasks, held, strict=True))
    return fitted


def match_saved(program: Program, folder: Path) -> dict[str, dict[str, Any]]:
    """The saved record of each unit that needs state. Raises if one was not saved there."""
    document = read_versioned(folder / STATE_FILE, FORMAT_VERSION)
    saved = {unit["key"]: unit for unit in document["units"]}
    matched = {}
    for unit in (unit for units in program.fit_passes for unit in units):
        record = saved.get(unit.key)
        names = ", ".join(f"`{value.column.name}`" for value in unit.inputs)
        if record is None:
            raise ConfigError(
                f"The state in {folder} has no `{unit.operator.op}` of {names} with these options "
                "and these steps before it. Restore the steps that it was fitted with, or refit.",
                ("transform", unit.step),
            )
        for name in record["tables"].values():
            if not (folder / name).is_file():
                raise ConfigError(f"The fitted state of {names} has lost its file {folder / name}.")
        matched[unit.key] = record
    return matched


def _write_tables(folder: Path, key: str, backend: Backend, state: State) -> dict[str, str]:
    files = {name: f"{name}-{key}{SIDE_SUFFIX}" for name in state.tables.by_name}
    for name, file in files.items():
        with open(folder / file, "wb") as sink:
            backend.write_parquet(state.tables[name], sink, "snappy")
    return files


def _read_tables(folder: Path, files: Mapping[str, str], backend: Backend) -> State:
    frames = {name: backend.frame(pq.read_table(folder / file)) for name, file in files.items()}
    return State({}, Tables(frames))
