"""A workflow bound to a schema: units of work, and the values that flow between them."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spillflow.errors import ConfigError
from spillflow.ops.base import FittedOperator, Operator, Selection
from spillflow.ops.schema import ColumnSchema


@dataclass(frozen=True, eq=False)
class Value:
    """One version of a column: as the source gives it, or as one unit leaves it.

    `key` names how it was made, whatever the data. `passes` is how many passes of fitting must
    be over before it can be computed.
    """

    column: ColumnSchema
    key: str
    passes: int = 0


@dataclass(frozen=True, eq=False)
class Unit:
    """One operator's work on one group of columns."""

    step: int
    operator: Operator
    key: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def is_fitted(self) -> bool:
        """Whether it needs state."""
        return isinstance(self.operator, FittedOperator)

    @property
    def fit_pass(self) -> int:
        """The first pass, from 0, in which its inputs can be computed."""
        return max(value.passes for value in self.inputs)


def source_values(schema: pa.Schema) -> dict[str, Value]:
    """The values that a source gives, by name."""
    return {f.name: Value(ColumnSchema(f.name, f.type), _key("source", f.name)) for f in schema}


def bind(
    step: int, operator: Operator, selection: Selection, scope: Mapping[str, Value]
) -> list[Unit]:
    """The units in which `operator` works on the selected columns of `scope`."""
    options = operator.model_dump(mode="json", exclude_defaults=True)
    groups = operator.groups(selection)
    units, made = [], set()
    for group in groups:
        inputs = tuple(scope[name] for name in group)
        key = _key(operator.op, options, [value.key for value in inputs])
        passes = max(value.passes for value in inputs) + isinstance(operator, FittedOperator)
        columns = operator.output([value.column for value in inputs])
        for column in columns:
            if column.name in made or (column.name in scope and column.name not in group):
                raise ConfigError(
                    f"This step would make a second column named `{column.name}`. "
                    "Select each column once, or rename the first."
                )
            made.add(column.name)
        outputs = tuple(Value(column, _key(key, column.name), passes) for column in columns)
        units.append(Unit(step, operator, key, inputs, outputs))
    return units


def _key(*parts: object) -> str:
    """Saved state is found by these keys, so how they are made is part of its format."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Program:
    """Units in an order in which they can run, and the values that are the output's columns."""

    sources: Mapping[str, Value]
    units: Sequence[Unit]
    outputs: Mapping[str, Value]

    @property
    def schema(self) -> pa.Schema:
        """The output's columns."""
        return pa.schema([(name, value.column.type) for name, value in self.outputs.items()])

    @property
    def source_columns(self) -> list[str]:
        """The source's columns that some output depends on."""
        return self.needed_for(self.outputs.values())[0]

    @property
    def fit_passes(self) -> list[list[Unit]]:
        """The units to fit in each pass over the data."""
        fitted = [unit for unit in self.needed_for(self.outputs.values())[1] if unit.is_fitted]
        passes = sorted({unit.fit_pass for unit in fitted})
        return [[unit for unit in fitted if unit.fit_pass == each] for each in passes]

    def needed_for(self, values: Iterable[Value]) -> tuple[list[str], list[Unit]]:
        """The source columns to read and the units to run in order to compute `values`."""
        keys, units = {value.key for value in values}, []
        for unit in reversed(self.units):
            if any(value.key in keys for value in unit.outputs):
                keys.update(value.key for value in unit.inputs)
                units.append(unit)
        return [name for name, value in self.sources.items() if value.key in keys], units[::-1]

    def files(self) -> list[str]:
        """The files that operators' options name."""
        return sorted({path for unit in self.units for path in unit.operator.files()})

    def describe(self) -> list[str]:
        """A line for each step, for `spillflow plan`."""
        by_step: dict[int, list[Unit]] = {}
        for unit in self.units:
            by_step.setdefault(unit.step, []).append(unit)
        lines = []
        for units in by_step.values():
            names = [value.column.name for unit in units for value in unit.outputs]
            shown = ", ".join(names if len(names) <= 6 else [*names[:3], "...", names[-1]])
            passes = sorted({unit.fit_pass + 1 for unit in units if unit.is_fitted})
            fitted = f" (fitted in pass {' and '.join(map(str, passes))})" if passes else ""
            lines.append(f"{units[0].operator.op}: {shown}{fitted}")
        return lines
