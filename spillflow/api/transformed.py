"""A fitted workflow applied to one dataset, which is itself a source."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from spillflow.api.dataset import Dataset
from spillflow.api.runtime import with_warnings
from spillflow.api.state import HostState
from spillflow.backend import BackendName, Frame, get_backend
from spillflow.core.errors import ConfigError, suggest
from spillflow.core.hashing import digest
from spillflow.engine import Executor
from spillflow.engine.derived import gather
from spillflow.ops import Drop
from spillflow.ops.schema import Schema
from spillflow.plan.builder import scan_of
from spillflow.plan.nodes import MAIN, Alias, Relational, SourceInfo, lineage
from spillflow.plan.parsing import Step
from spillflow.plan.plan import Plan, Sources
from spillflow.plan.steps import Steps
from spillflow.runtime import Execution
from spillflow.sources import OpenedSource, Predicate, Source
from spillflow.sources.frames.convert import is_cudf


def describe(datasets: Mapping[str, Dataset], final: Mapping[str, pa.Schema]) -> Sources:
    """A plan's inputs. `final` has the types of those that have been opened."""
    return {name: each.info(final.get(name)) for name, each in datasets.items()}


def for_sources(fitted: Plan, state: HostState, sources: Sources) -> Plan:
    """The plan for other data: the columns that it was fitted on, in the types they have now.

    Columns that only fitting read may be absent, and so may those that YAML steps pass through.
    """
    given = sources[MAIN].schema
    present = {column.name: column.type for column in given if column.type != pa.null()}
    columns = Schema(
        dataclasses.replace(column, type=present.get(column.name, column.type))
        for column in fitted.input_schema
    )
    main: SourceInfo = dataclasses.replace(sources[MAIN], schema=columns)
    plan = fitted.recipe.plan({**sources, MAIN: main}, state.params, fitting=False)
    if isinstance(plan.recipe, Steps) and any(column.name not in given for column in columns):
        absent = {ref.id for ref in plan.scans[MAIN].read if ref.column.name not in given}
        plan = plan.selecting({n for n, ref in plan.steps.outputs.items() if ref.id not in absent})
    for name in plan.source_columns:
        if name not in given:
            raise ConfigError(
                f"The workflow needs the column `{name}`. {suggest(name, given.column_names)} "
                "`remove_inputs` takes a column that only passes through, such as a label, out."
            )
    return plan


def without_inputs(plan: Plan, names: Collection[str]) -> Steps:
    """A pipeline's steps, and one more that drops the outputs which need these source columns."""
    assert isinstance(plan.recipe, Steps)
    lost = {ref.id for ref in scan_of(MAIN, plan.sources[MAIN]).read if ref.column.name in names}
    for call in plan.calls:
        if any(ref.id in lost for ref in call.inputs):
            lost.update(ref.id for ref in call.outputs)
    dropped = [name for name, ref in plan.steps.outputs.items() if ref.id in lost]
    last = [Step(Drop(), [*dropped])] if dropped else []
    return dataclasses.replace(plan.recipe, steps=[*plan.recipe.steps, *last])


def keeps_rows(plan: Plan) -> bool:
    """Whether the steps give each row once, in order."""
    steps = (node for node in lineage(plan.steps) if isinstance(node, Relational | Alias))
    return all(isinstance(node, Relational) and node.operator.keeps_rows for node in steps)


def as_one_frame(source: Source, backend: BackendName) -> Frame:
    """All of its rows, computed in this process as one partition."""
    executor = Executor(backend, part_size=2**40)
    table = source.open(executor).table
    whole = gather(executor, table, table.schema.names)
    frame: Frame = with_warnings(executor, executor.compute([whole], ""))[0]
    return frame


def in_kind(rows: Source | pa.Table, given: Any, same_rows: bool) -> Any:
    """The rows as a frame of the kind that was given, with its index if they are its rows."""
    if isinstance(rows, Source):
        frame = as_one_frame(rows, "gpu" if is_cudf(given) else "cpu")
    else:
        frame = get_backend("cpu").frame(rows)
    if isinstance(given, pa.Table):
        return frame.to_arrow()
    native = frame.backend.to_native(frame)
    if same_rows and len(native) == len(given):
        native.index = given.index
    return native


class Transformed(Source):
    """The rows that a workflow makes of a dataset. Fitting it again later does not change them."""

    def __init__(self, datasets: Mapping[str, Dataset], fitted: Plan, state: HostState) -> None:
        self._datasets, self._fitted, self._state = datasets, fitted, state
        self._input = datasets[MAIN].source
        self.plan = for_sources(fitted, state, describe(datasets, {}))
        self.schema, self.decoded_bytes = self.plan.schema, self.plan.root.nbytes

    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        whole, state = self.plan, self._state.on(executor)

        def narrowed() -> Plan:
            return whole.selecting(set(columns)) if columns else whole

        def replan(final: Mapping[str, pa.Schema]) -> Plan:
            nonlocal whole
            whole = for_sources(self._fitted, self._state, describe(self._datasets, final))
            return narrowed()

        if whole.uses_rows and self._state.fingerprint != self._input.fingerprint():
            state = state.for_other_rows()
        sources = {name: each.source for name, each in self._datasets.items()}
        execution = Execution(narrowed(), executor, sources, state)
        execution.scan(replan)
        return OpenedSource(execution.output, (), whole.schema)

    def describe(self) -> str:
        return f"{self._input.describe()}, transformed"

    def fingerprint(self) -> str:
        steps = [
            node.id for node in lineage(self.plan.steps) if isinstance(node, Relational | Alias)
        ]
        return digest(
            (self._input.fingerprint(), [call.id for call in self.plan.calls]), steps[::-1]
        )
