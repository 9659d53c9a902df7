"""Fitted state on disk: `state.json`, and a Parquet file for each table. Never pickle."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from pydantic import TypeAdapter

from spillflow.backend import Backend
from spillflow.core.errors import ConfigError
from spillflow.core.formats import SIDE_SUFFIX, read_versioned
from spillflow.core.version import __version__
from spillflow.engine import Executor, Table
from spillflow.engine.state import State, Tables
from spillflow.memory.kept import briefly
from spillflow.ops.schema import Schema
from spillflow.plan.parsing import StepConfig
from spillflow.workflow.fitted import Fitted
from spillflow.workflow.graphs import Graph
from spillflow.workflow.program import Program, Recipe
from spillflow.workflow.steps import Steps

FORMAT_VERSION = 1
STATE_FILE = "state.json"


def save_fitted(
    fitted: Fitted, executor: Executor, folder: Path, fingerprint: str | None = None
) -> None:
    """The workers write the tables. `state.json` is written last, and only names local files.

    It holds the steps or the graph too, so that `Workflow.load` needs nothing else. `fingerprint`
    is that of the dataset that was fitted on.
    """
    program = fitted.program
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
            "columns": [value.column.name for value in unit.inputs],
            "params": fitted.params[unit.key],
            "tables": files.get(unit.key, {}),
        }
        for unit in program.units
        if unit.key in fitted.params
    ]
    document = {
        "format_version": FORMAT_VERSION,
        "spillflow_version": __version__,
        "recipe": program.recipe.to_json(),
        "input": program.input_schema.to_json(),
        "sources": {name: schema.to_json() for name, schema in program.further.items()},
        "fingerprint": fingerprint,
        "units": units,
    }
    (folder / STATE_FILE).write_text(json.dumps(document, indent=1))


def load_program(folder: Path) -> tuple[Program, str | None]:
    """The program that was saved in `folder`, and the fingerprint of what it was fitted on."""
    document = read_versioned(folder / STATE_FILE, FORMAT_VERSION)
    saved = document["recipe"]
    recipe: Recipe
    if "steps" in saved:
        steps = TypeAdapter(list[StepConfig])
        recipe = Steps(steps.validate_python(saved["steps"], context={"saved": True}))
    else:
        recipe = Graph.from_json(saved)
    further = {name: Schema.from_json(each) for name, each in document["sources"].items()}
    program = recipe.compile(Schema.from_json(document["input"]), further, _params(document))
    return program, document["fingerprint"]


def load_fitted(
    program: Program,
    executor: Executor,
    folder: Path,
    further: Mapping[str, Table] | None = None,
    *,
    reused: bool = False,
) -> Fitted:
    """Gives `program` the state in `folder`. `reused` says that it was fitted on other rows."""
    params = _params(read_versioned(folder / STATE_FILE, FORMAT_VERSION))
    tasks = {
        key: executor.task("load", partial(_read_tables, folder, unit["tables"]))
        for key, unit in match_saved(program, folder).items()
        if unit["tables"]
    }
    held = executor.persist(list(tasks.values()), "Loading fitted state")
    states = dict(zip(tasks, held, strict=True))
    fitted = Fitted(program.refined(params), params, states, further or {})
    return fitted.for_other_rows() if reused else fitted


def with_saved(program: Program, folder: Path) -> Program:
    """`program` with the types and columns that the state in `folder` gives it."""
    match_saved(program, folder)
    return program.refined(_params(read_versioned(folder / STATE_FILE, FORMAT_VERSION)))


def _params(document: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return {unit["key"]: unit["params"] for unit in document["units"]}


def match_saved(program: Program, folder: Path) -> dict[str, dict[str, Any]]:
    """The saved record of each unit that needs state. Raises if one was not saved there."""
    document = read_versioned(folder / STATE_FILE, FORMAT_VERSION)
    saved = {unit["key"]: unit for unit in document["units"]}
    matched = {}
    for unit in (u for units in program.refined(_params(document)).fit_passes for u in units):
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
        with open(folder / file, "wb") as sink, briefly():
            backend.write_parquet(state.tables[name], sink, "snappy")
    return files


def _read_tables(folder: Path, files: Mapping[str, str], backend: Backend) -> State:
    return State(
        {}, Tables.loaded(files, lambda n: backend.frame(pq.read_table(folder / files[n])))
    )
