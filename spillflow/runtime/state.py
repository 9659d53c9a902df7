"""What fitting has learned."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from spillflow.engine import Task
from spillflow.plan.nodes import StateKey


@dataclass
class FittedState:
    """Each call's params, which are in this process, and its tables, which stay on the workers."""

    params: dict[StateKey, dict[str, Any]] = field(default_factory=dict)
    tables: dict[StateKey, Task] = field(default_factory=dict)

    def without(self, keys: Collection[StateKey]) -> "FittedState":
        """The state of the other calls."""
        params = {key: each for key, each in self.params.items() if key not in keys}
        return FittedState(params, {key: t for key, t in self.tables.items() if key not in keys})

    def for_other_rows(self) -> "FittedState":
        """The same state, for rows that it was not fitted on."""
        params = {key: {**each, "reused": True} for key, each in self.params.items()}
        return FittedState(params, self.tables)
