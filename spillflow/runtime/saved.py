"""Fitted state on disk: `state.json`, and a Parquet file for each table.

Each call's state is stored under its step's number, its operator and its columns.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from spillflow.backend import Backend, Frame
from spillflow.core.errors import ConfigError
from spillflow.core.formats import SIDE_SUFFIX, read_versioned
from spillflow.core.version import __version__
from spillflow.engine import Executor
from spillflow.engine.handover import WorkerPath, from_workers, to_workers
from spillflow.engine.state import State, Tables
from spillflow.memory.spillable import nested_pin_scope
from spillflow.ops.base import BaseOperator
from spillflow.ops.schema import Schema
from spillflow.plan.graphs import Graph
from spillflow.plan.nodes import MAIN, SourceInfo, StateKey, side
from spillflow.plan.plan import Plan, Recipe
from spillflow.plan.steps import Steps
from spillflow.runtime.state import FittedState

FORMAT_VERSION = 2
STATE_FILE = "state.json"

_Record = Mapping[str, Any]


def save_state(
    plan: Plan, state: FittedState, executor: Executor, folder: Path, fingerprint: str | None = None
) -> None:
    """The workers write the tables. `state.json` is written last, and only names local files.

    It holds the steps or the graph too, so that `Workflow.load` needs nothing else. `fingerprint`
    is that of the dataset that was fitted on.
    """
    folder.mkdir(parents=True, exist_ok=True)
    keys = [call.key for call in plan.calls if call.key in state.params]
    with from_workers(folder) as there:
        tasks = {
            key: executor.task("save", partial(_write_tables, there, f"{key.step}-{i}"), held)
            for i, key in enumerate(keys)
            if (held := state.tables.get(key)) is not None
        }
        written = executor.compute([*tasks.values()], "Saving fitted state")
    files = dict(zip(tasks, written, strict=True))
    sides = {name.partition(".")[2]: info for name, info in plan.sources.items() if name != MAIN}
    document = {
        "format_version": FORMAT_VERSION,
        "spillflow_version": __version__,
        "recipe": plan.recipe.to_json(),
        "input": plan.input_schema.to_json(),
        "sources": {name: info.schema.to_json() for name, info in sides.items()},
        "fingerprint": fingerprint,
        "fitted": [
            {**key._asdict(), "params": state.params[key], "tables": files.get(key, {})}
            for key in keys
        ],
    }
    (folder / STATE_FILE).write_text(json.dumps(document, indent=1))


@dataclass(frozen=True)
class SavedState:
    """The state in a folder, of this or any earlier format.

    `operators` are those of a graph that JSON cannot hold, by their nodes' places.
    """

    folder: Path
    document: Mapping[str, Any]
    operators: Mapping[int, BaseOperator] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "SavedState":
        """Reads `state.json`."""
        return cls(folder, read_versioned(folder / STATE_FILE, FORMAT_VERSION))

    @property
    def fingerprint(self) -> str | None:
        """That of the dataset that was fitted on, if some operator needs to know it."""
        found: str | None = self.document["fingerprint"]
        return found

    def plan(self) -> Plan:
        """The plan of the saved steps or graph. It imports the functions that they name."""
        saved = self.document["recipe"]
        recipe: Recipe
        if "steps" in saved:
            recipe = Steps.from_json(saved)
        else:
            recipe = Graph.from_json(saved, self.operators)
        schemas = {side(name): each for name, each in self.document["sources"].items()}
        schemas[MAIN] = self.document["input"]
        sources = {name: SourceInfo(Schema.from_json(each)) for name, each in schemas.items()}
        return recipe.plan(sources, _params(self._stored()))

    def _stored(self) -> dict[StateKey | str, _Record]:
        """The records, by the saved recipe's keys. Format 1 has the calls' ids in their place."""
        if self.document["format_version"] == 1:
            return {record["key"]: record for record in self.document["units"]}
        records = self.document["fitted"]
        return {StateKey(r["step"], r["op"], tuple(r["columns"])): r for r in records}

    def _records(self, recipe: Recipe) -> dict[StateKey | str, _Record]:
        """The records, such that a plan of `recipe` finds those that the same steps led to."""
        stored, saved = self._stored(), self.document["recipe"]
        now = json.loads(json.dumps(recipe.to_json()))
        last = max((key.step for key in stored if isinstance(key, StateKey)), default=-1) + 1
        same_start = "steps" in saved and _first_steps(saved, last) == _first_steps(now, last)
        if not last or same_start or json.dumps(saved) == json.dumps(now):
            return stored
        return {call.id: stored[call.key] for call in self.plan().calls if call.key in stored}

    def apply_to(self, plan: Plan) -> tuple[Plan, dict[StateKey, _Record]]:
        """`plan` as this state refines it, and each call's record. Raises if one is lacking."""
        records = self._records(plan.recipe)
        plan = plan.refined(_params(records))
        found = {c.key: r for c in plan.calls if (r := records.get(c.key, records.get(c.id)))}
        for call in plan.fitted_calls:
            names = ", ".join(f"`{name}`" for name in call.key.columns)
            if call.key not in found:
                raise ConfigError(
                    f"The state in {self.folder} has no `{call.key.op}` of {names} with these "
                    "options and these steps before it. Restore the steps that it was fitted "
                    "with, or refit.",
                    ("transform", call.key.step),
                )
            for file in found[call.key]["tables"].values():
                if not (self.folder / file).is_file():
                    lost = self.folder / file
                    raise ConfigError(f"The fitted state of {names} has lost its file {lost}.")
        return plan, found

    def load(self, plan: Plan, executor: Executor) -> tuple[Plan, FittedState]:
        """`plan` as this state refines it, and the state, with its tables on the workers."""
        plan, records = self.apply_to(plan)
        there = to_workers(self.folder)
        tasks = {
            call.key: executor.task("load", partial(_read_tables, there, files))
            for call in plan.fitted_calls
            if (files := records[call.key]["tables"])
        }
        held = executor.persist(list(tasks.values()), "Loading fitted state")
        params = {call.key: records[call.key]["params"] for call in plan.fitted_calls}
        return plan, FittedState(params, dict(zip(tasks, held, strict=True)))


def _first_steps(recipe: _Record, count: int) -> list[_Record]:
    """Without `grow`, which may be turned on or off for state that is there already."""
    return [
        {key: value for key, value in step.items() if (step["op"], key) != ("categorify", "grow")}
        for step in recipe.get("steps", [])[:count]
    ]


def _params(records: Mapping[StateKey | str, _Record]) -> dict[StateKey | str, dict[str, Any]]:
    return {key: record["params"] for key, record in records.items()}


def _write_tables(folder: WorkerPath, label: str, backend: Backend, state: State) -> dict[str, str]:
    files = {name: f"{name}-{label}{SIDE_SUFFIX}" for name in state.tables.by_name}
    for name, file in files.items():
        with (folder / file).open("wb") as sink, nested_pin_scope():
            backend.write_parquet(state.tables[name], sink, "snappy")
    return files


def _read_tables(folder: WorkerPath, files: Mapping[str, str], backend: Backend) -> State:
    def read(name: str) -> Frame:
        with (folder / files[name]).open("rb") as file:
            return backend.frame(pq.read_table(file))

    return State({}, Tables.loaded(files, read))
