"""What fitting has learned."""

from dataclasses import dataclass, field
from typing import Any

from spillflow.engine import Task
from spillflow.plan.nodes import StateKey


@dataclass
class FittedState:
    """Each call's params, which are in this process, and its tables, which stay on the workers."""

    params: dict[StateKey, dict[str, Any]] = field(default_factory=dict)
    tables: dict[StateKey, Task] = field(default_factory=dict)

    def for_other_rows(self) -> "FittedState":
        """The same state, for rows that it was not fitted on."""
        params = {key: {**each, "reused": True} for key, each in self.params.items()}
        return FittedState(params, self.tables)
