"""Learning a workflow's state from a dataset, and bringing it to this process."""

from collections.abc import Mapping

import pyarrow as pa
from distributed import Client

from spillflow.api.dataset import Dataset
from spillflow.api.state import HostState
from spillflow.api.transformed import describe
from spillflow.core.errors import ConfigError
from spillflow.engine import Executor
from spillflow.ops import BaseOperator, DataStats, LambdaOp
from spillflow.plan.nodes import MAIN
from spillflow.plan.plan import Plan, Recipe
from spillflow.runtime import Execution
from spillflow.runtime.growth import grow, grows, with_growth

Datasets = Mapping[str, Dataset]


def fit(recipe: Recipe, inputs: Datasets, client: Client | None) -> tuple[Plan, HostState]:
    """The state, and the plan as it has refined it."""

    def plan(final: Mapping[str, pa.Schema]) -> Plan:
        return recipe.plan(describe(inputs, final), {})

    def work(executor: Executor) -> tuple[Plan, HostState]:
        execution = Execution(first, executor, {n: each.source for n, each in inputs.items()})
        execution.scan(plan, only_fitting=True)
        execution.fit()
        fingerprint = inputs[MAIN].source.fingerprint() if execution.plan.uses_rows else None
        return execution.plan, HostState.of(execution.state, executor, fingerprint)

    first = plan({})
    return inputs[MAIN].run(work, client)


def grown(
    fitted: Plan, state: HostState, inputs: Datasets, client: Client | None
) -> tuple[Plan, HostState]:
    """The plan and the state, after the vocabularies that may have gained these rows' values."""
    if not any(map(grows, fitted.fitted_calls)):
        raise ConfigError("No vocabulary may grow. Give Categorify `grow=True`.")

    def plan(final: Mapping[str, pa.Schema]) -> Plan:
        return with_growth(fitted.recipe.plan(describe(inputs, final), state.params, fitting=False))

    def work(executor: Executor) -> HostState:
        sources = {name: each.source for name, each in inputs.items()}
        execution = Execution(plan({}), executor, sources, state.on(executor))
        execution.scan(plan, only_fitting=True)
        grow(execution)
        return HostState.of(execution.state, executor, state.fingerprint)

    new = inputs[MAIN].run(work, client)
    return fitted.refined(new.params), new


def require_nothing_to_learn(recipe: Recipe, inputs: Datasets) -> None:
    """Raises unless fitting would find out no more than the types that functions return."""
    for call in recipe.plan(describe(inputs, {}), {}).fitted_calls:
        if not isinstance(call.operator, LambdaOp):
            raise not_fitted(call.operator)


def not_fitted(operator: BaseOperator) -> ConfigError:
    """The error for an operator that lacks its state."""
    return ConfigError(f"{type(operator).__name__} has not been fitted. Call `fit` first.")


def show_figures(plan: Plan, state: HostState) -> None:
    """Hands each `DataStats` what was learned for it."""
    for call in plan.calls:
        if isinstance(call.operator, DataStats) and call.key in state.params:
            call.operator.output[call.key.columns[0]] = state.params[call.key]["figures"]
