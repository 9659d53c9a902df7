"""A workflow's fitted state, which outlives the cluster that it was fitted on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.backend import Backend
from spillflow.engine import Executor, Task
from spillflow.engine.state import State, Tables
from spillflow.plan.nodes import StateKey
from spillflow.runtime import FittedState


@dataclass
class HostState:
    """Params and tables in this process, and the copies of the tables that executors hold.

    `fingerprint` is that of the dataset that was fitted on, if some operator needs to know it.
    """

    params: dict[StateKey, dict[str, Any]] = field(default_factory=dict)
    tables: dict[StateKey, dict[str, pa.Table]] = field(default_factory=dict)
    fingerprint: str | None = None
    _held: dict[tuple[str, str | None], dict[StateKey, Task]] = field(default_factory=dict)

    @classmethod
    def of(cls, state: FittedState, executor: Executor, fingerprint: str | None) -> "HostState":
        """Copies the state from the workers, which keep theirs."""
        tasks = [executor.task("fetch", _to_host, each) for each in state.tables.values()]
        tables = dict(zip(state.tables, executor.compute(tasks, "Fetching state"), strict=True))
        return cls(state.params, tables, fingerprint, {place_of(executor): state.tables})

    def on(self, executor: Executor) -> FittedState:
        """This state, whose tables are sent to the executor at first use."""
        place = place_of(executor)
        if place not in self._held:
            tasks = [executor.task("load", partial(_upload, each)) for each in self.tables.values()]
            held = executor.persist(tasks, "Loading fitted state")
            self._held[place] = dict(zip(self.tables, held, strict=True))
        return FittedState(self.params, self._held[place])

    def renamed(self, old_keys: Mapping[StateKey, StateKey]) -> "HostState":
        """The state under new keys, given the old one for each."""
        params = {new: self.params[old] for new, old in old_keys.items() if old in self.params}
        tables = {new: self.tables[old] for new, old in old_keys.items() if old in self.tables}
        return HostState(params, tables, self.fingerprint)


def place_of(executor: Executor) -> tuple[str, str | None]:
    """The same for executors that can use one another's results."""
    return executor.backend, None if executor.client is None else executor.client.id


def _to_host(_: Backend, state: State) -> dict[str, pa.Table]:
    return {name: state.tables[name].to_arrow() for name in state.tables.by_name}


def _upload(tables: Mapping[str, pa.Table], backend: Backend) -> State:
    return State({}, Tables({name: backend.frame(table) for name, table in tables.items()}))
