"""A workflow bound to a schema: units of work, and the values that flow between them.

Table-wide steps are barriers, which cut a program into stages. All values of a stage belong to the
same rows, and its units run in one task for each partition.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import pyarrow as pa

from spillflow.ops.base import Operator, Selection, TableOperator
from spillflow.ops.schema import ColumnSchema, Schema

Params = Mapping[str, Mapping[str, Any]]
"""The fitted params of units, by key."""


@dataclass(frozen=True, eq=False)
class Value:
    """One version of a column: as the source gives it, or as one unit or barrier leaves it.

    `key` names how it was made, whatever the data. `passes` is how many passes of fitting must be
    over in its `stage` before it can be computed.
    """

    column: ColumnSchema
    key: str
    passes: int = 0
    stage: int = 0


@dataclass(frozen=True, eq=False)
class Unit:
    """One operator's work on one group of columns.

    `fit_only` are inputs that only fitting reads. `split` is the column that marks training rows.
    """

    step: int
    operator: Operator
    key: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    stage: int = 0
    fit_pass: int = 0
    fit_only: tuple[Value, ...] = ()
    split: Value | None = None

    @property
    def is_fitted(self) -> bool:
        """Whether it needs state."""
        return self.operator.is_fitted

    def reads(self, fitting: bool) -> list[Value]:
        """The values that it needs, to be applied or also to be fitted."""
        values = [*self.inputs, *self.fit_only] if fitting else list(self.inputs)
        if self.split is not None and (fitting or self.operator.uses_rows):
            values.append(self.split)
        return values


@dataclass(frozen=True, eq=False)
class Barrier:
    """A table-wide step, between two stages."""

    step: int
    operator: TableOperator
    key: str
    selection: Selection
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    one_to_one: bool = False


@dataclass(frozen=True)
class Demand:
    """What a stage does for some values: the units to run, and what must enter it, by key."""

    units: Sequence[Unit]
    entering: Mapping[str, Value]


class Recipe(Protocol):
    """Steps or a graph, not yet bound to a schema."""

    def compile(
        self, schema: Schema, further: Mapping[str, Schema], params: Params, fitting: bool = True
    ) -> "Program":
        """The program for that source. Without `fitting`, what only fitting reads may be absent."""

    def to_json(self) -> dict[str, Any]:
        """The recipe as saved state holds it."""


@dataclass(frozen=True)
class Program:
    """Units and barriers in an order in which they can run, and the output's values.

    A few operators learn their output's type, or whether it stays, by fitting. Until then the
    schema is provisional, and `refined` gives the final one.
    """

    recipe: Recipe
    sources: Mapping[str, Value]
    further: Mapping[str, Schema]
    units: Sequence[Unit]
    barriers: Sequence[Barrier]
    outputs: Mapping[str, Value]
    steps: Sequence[tuple[int, str, Sequence[str]]]
    fitting: bool = True

    @cached_property
    def schema(self) -> pa.Schema:
        """The output's columns."""
        return pa.schema([(name, value.column.type) for name, value in self.outputs.items()])

    @property
    def input_schema(self) -> Schema:
        """The source's columns, with their tags."""
        return Schema(value.column for value in self.sources.values())

    @property
    def output_schema(self) -> Schema:
        """The output's columns, with their tags."""
        return Schema(value.column for value in self.outputs.values())

    @property
    def source_columns(self) -> list[str]:
        """The source's columns that some output depends on."""
        entering = self.demands(self.fitting)[0].entering
        return [name for name, value in self.sources.items() if value.key in entering]

    @cached_property
    def fit_passes(self) -> list[list[Unit]]:
        """The units to fit in each pass over the data."""
        passes: dict[tuple[int, int], list[Unit]] = {}
        for demand in self.demands(self.fitting):
            for unit in filter(lambda unit: unit.is_fitted, demand.units):
                passes.setdefault((unit.stage, unit.fit_pass), []).append(unit)
        return [passes[each] for each in sorted(passes)]

    @property
    def whole_table_steps(self) -> list[str]:
        """Labels of the steps whose result for a row depends on other rows."""
        whole = (barrier for barrier in self.barriers if barrier.operator.reads_other_rows)
        return [f"transform.{barrier.step} ({barrier.operator.op})" for barrier in whole]

    def refined(self, params: Params) -> "Program":
        """The program, given what fitting has found so far."""
        return self.recipe.compile(self.input_schema, self.further, params, self.fitting)

    def demand(self, stage: int, values: Iterable[Value], fitting: bool = False) -> Demand:
        """What it takes to have `values` in a stage, and with `fitting`, to fit what makes them."""
        wanted, units = {value.key: value for value in values}, []
        for unit in reversed(self._units_by_stage.get(stage, [])):
            if any(value.key in wanted for value in unit.outputs):
                for value in unit.outputs:
                    wanted.pop(value.key, None)
                wanted.update((value.key, value) for value in unit.reads(fitting))
                units.append(unit)
        return Demand(units[::-1], wanted)

    def demands(self, fitting: bool) -> Sequence[Demand]:
        """Each stage's `demand` for the output."""
        if fitting not in self._demands:
            demands = [self.demand(len(self.barriers), self.outputs.values(), fitting)]
            for stage, barrier in reversed(list(enumerate(self.barriers))):
                carried = (value for value in demands[-1].entering.values() if value.stage <= stage)
                demands.append(self.demand(stage, [*barrier.inputs, *carried], fitting))
            self._demands[fitting] = demands[::-1]
        return self._demands[fitting]

    @cached_property
    def _demands(self) -> dict[bool, Sequence[Demand]]:
        return {}

    @cached_property
    def _units_by_stage(self) -> dict[int, list[Unit]]:
        by_stage: dict[int, list[Unit]] = {}
        for unit in self.units:
            by_stage.setdefault(unit.stage, []).append(unit)
        return by_stage

    def files(self) -> list[str]:
        """The files that operators' options name."""
        steps: list[Unit | Barrier] = [*self.units, *self.barriers]
        return sorted({path for step in steps for path in step.operator.files()})

    def describe(self) -> list[str]:
        """A line for each step, for `spillflow plan`."""
        numbers: dict[int, dict[int, None]] = {}
        for number, units in enumerate(self.fit_passes, 1):
            for unit in units:
                numbers.setdefault(unit.step, {})[number] = None
        lines = []
        for step, op, names in self.steps:
            shown = ", ".join(names if len(names) <= 6 else [*names[:3], "...", names[-1]])
            passes = " and ".join(map(str, numbers.get(step, ())))
            lines.append(f"{op}: {shown}" + (f" (fitted in pass {passes})" if passes else ""))
        return lines
