"""Vocabularies that grow: new rows give their new values the next free ids."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from spillflow.backend import Backend
from spillflow.core.errors import InputError
from spillflow.engine.state import State
from spillflow.ops.categorify import Categorify
from spillflow.ops.schema import embedding_dimension
from spillflow.plan.nodes import Apply, Call, Fit, Node, transform
from spillflow.plan.plan import Plan
from spillflow.runtime.execution import Execution
from spillflow.runtime.saved import SavedState, save_state
from spillflow.runtime.state import FittedState


@dataclass(frozen=True)
class Growth:
    """A vocabulary's number of ids, before and after."""

    name: str
    before: int
    after: int

    def __str__(self) -> str:
        return (
            f"`{self.name}` gained {self.after - self.before:,} ids. Its embedding size is now "
            f"({self.after}, {embedding_dimension(self.after)})."
        )


def grows(call: Call) -> bool:
    """Whether its state is a vocabulary that may grow."""
    return isinstance(call.operator, Categorify) and call.operator.grow


def with_growth(plan: Plan) -> Plan:
    """A plan that fits nothing, with a pass for the vocabularies that may grow."""
    return dataclasses.replace(plan, rules=(_fit_what_grows, *plan.rules))


def _fit_what_grows(root: Node) -> Node:
    def change(node: Node, inputs: tuple[Node, ...]) -> Node:
        if isinstance(node, Apply) and any(map(grows, node.calls)):
            return Apply((inputs[0], Fit(inputs[:1], node.calls)), node.calls)
        return node.on(*inputs)

    return transform(root, change)


def grow(execution: Execution) -> list[Growth]:
    """Extends the state of an execution `with_growth`, and gives the vocabularies that grew."""
    executor, state, found = execution.executor, execution.state, []
    names = execution.plan.schema.names
    for fit in execution.plan.fits:
        keys = [call.key for call in fit.calls]
        fresh = state.for_other_rows().without(keys)
        execution.use_state(execution.plan, fresh)
        execution.fit()
        tasks = [
            executor.task(
                "grow",
                partial(_grown, call, state.params[call.key]),
                state.tables[call.key],
                fresh.tables[call.key],
            )
            for call in fit.calls
        ]
        held = executor.persist(tasks, "Growing vocabularies")
        params = executor.compute([executor.task("params", _params, each) for each in held], "")
        for key, new in zip(keys, params, strict=True):
            if (before := state.params[key]["cardinality"]) < new["cardinality"]:
                found.append(Growth(new["name"], before, new["cardinality"]))
        state = FittedState(
            state.params | dict(zip(keys, params, strict=True)),
            state.tables | dict(zip(keys, held, strict=True)),
        )
        execution.use_state(execution.plan.refined(state.params), state)
    if execution.plan.schema.names != names:
        raise InputError("The grown vocabularies change which columns the steps give. Refit.")
    return found


def grow_saved(execution: Execution, folder: Path) -> list[Growth]:
    """`grow`, for the state that was loaded from `folder`, which the grown state replaces."""
    found = grow(execution)
    if found:
        # The folder's files may be links to the published ones, so none is written over.
        grown = folder.with_name(f"{folder.name}.grown")
        save_state(execution.plan, execution.state, execution.executor, grown)
        for file in list(folder.iterdir()):
            file.unlink()
        grown.replace(folder)
        execution.use_state(*SavedState.read(folder).load(execution.plan, execution.executor))
    return found


def _grown(call: Call, params: dict[str, Any], _: Backend, old: State, fresh: State) -> State:
    assert isinstance(call.operator, Categorify)
    return call.operator.grown(State(params, old.tables), fresh.tables)


def _params(_: Backend, state: State) -> dict[str, Any]:
    return state.params
