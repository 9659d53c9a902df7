"""Binding operators to values, for pipeline steps and Python graphs alike."""

import bisect
import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa

from spillflow.config.base import expand_columns
from spillflow.core.errors import ConfigError, at, suggest
from spillflow.ops.base import (
    EXTRA,
    BaseOperator,
    FittedOperator,
    Operator,
    SchemaOperator,
    Selection,
    TableOperator,
    flat,
)
from spillflow.ops.rows import TrainValidSplit
from spillflow.ops.schema import ColumnSchema, Schema
from spillflow.workflow.program import Barrier, Params, Program, Recipe, Unit, Value

Scope = Mapping[str, Value]
"""Values by column name."""


def _key(*parts: object) -> str:
    """Saved state is found by these keys, so how they are made is part of its format."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _keys_after(*first: object) -> Callable[..., str]:
    """`partial(_key, *first)` that hashes those parts once. Options can name every column."""
    begun = hashlib.sha256(json.dumps(first, sort_keys=True).removesuffix("]").encode())

    def key(*rest: object) -> str:
        whole = begun.copy()
        whole.update(json.dumps(rest, sort_keys=True).replace("[", ", ", 1).encode())
        return whole.hexdigest()[:16]

    return key


def _source_value(column: ColumnSchema) -> Value:
    return Value(column, _key("source", column.name))


def _second_column(name: str) -> ConfigError:
    return ConfigError(
        f"This step would make a second column named `{name}`. "
        "Select each column once, or rename the first."
    )


def by_name(values: Iterable[Value]) -> dict[str, Value]:
    """A scope of these values, whose names must differ."""
    scope: dict[str, Value] = {}
    for value in values:
        if scope.setdefault(value.column.name, value) is not value:
            raise _second_column(value.column.name)
    return scope


class Builder:
    """Collects a program's units and barriers."""

    def __init__(
        self, schema: Schema, further: Mapping[str, Schema], params: Params, fitting: bool
    ) -> None:
        self.sources = {column.name: _source_value(column) for column in schema}
        self.further, self.params, self.fitting = further, params, fitting
        self.barriers: list[Barrier] = []
        self.units: dict[str, Unit] = {}
        self._steps: dict[int, tuple[int, str, list[str]]] = {}
        self._splits: list[Value | None] = [None]
        self._split_stage: int | None = None
        self._regroupings: list[int] = []  # the barriers that carry no columns

    def dependencies(self, operator: BaseOperator, scope: Scope) -> list[Value]:
        """The values that the operator's `dependency_option` names."""
        if operator.dependency_option is None:
            return []
        values = []
        for pattern in getattr(operator, operator.dependency_option) or ():
            try:
                with at(operator.dependency_option):
                    values += [scope[name] for name in expand_columns([pattern], scope)]
            except ConfigError:
                if self.fitting or not _only_fits_on_dependencies(operator):
                    raise
                values.append(_source_value(ColumnSchema(pattern, pa.null())))
        return values

    def relabel(
        self, step: int, operator: SchemaOperator, selection: Selection, scope: Scope
    ) -> dict[str, Value]:
        """The selected values that stay, by their old names."""
        kept = operator.relabel(Schema(scope[name].column for name in flat(selection)))
        changed = [c.name for name, c in kept.items() if c is not scope[name].column]
        dropped = [name for name in flat(selection) if name not in kept]
        self._describe(step, operator, changed or dropped or list(kept))
        return {name: dataclasses.replace(scope[name], column=c) for name, c in kept.items()}

    def bind(
        self,
        step: int,
        operator: Operator,
        selection: Selection,
        scope: Scope,
        dependencies: Sequence[Value],
        stage: int,
    ) -> dict[str, Value]:
        """Adds the units in which `operator` works on the selection, and gives their outputs."""
        options = operator.options()
        if operator.dependency_option is not None:
            # The key has the dependencies' own keys, whether names or a node chose them.
            options.pop(operator.dependency_option, None)
        extra = tuple(
            dataclasses.replace(value, column=value.column.named(EXTRA + value.column.name))
            for value in dependencies
        )
        fit_only = extra if _only_fits_on_dependencies(operator) else ()
        made: dict[str, Value] = {}
        key_of = _keys_after(operator.op, options)
        for group in operator.groups(selection):
            members = set(group)
            own = tuple(scope[name] for name in group)
            values = (*own, *extra)
            self._require_carried(values, stage)
            key = key_of([value.key for value in values], *self._after(stage))
            columns = operator.output_columns([value.column for value in values])
            if isinstance(operator, FittedOperator) and key in self.params:
                columns = [operator.refine(column, self.params[key]) for column in columns]
            fit_pass = max((value.passes for value in values if value.stage == stage), default=0)
            passes = fit_pass + operator.is_fitted
            outputs = tuple(Value(c, _key(key, c.name), passes, stage) for c in columns)
            for value in outputs:
                name = value.column.name
                if name in made or (
                    name in scope and name not in members and not operator.overwrites
                ):
                    raise _second_column(name)
                made[name] = value
            inputs, split = own if fit_only else values, self._split_for(operator, stage)
            unit = Unit(step, operator, key, inputs, outputs, stage, fit_pass, fit_only, split)
            self.units.setdefault(key, unit)
        self._describe(step, operator, list(made))
        return made

    def bar(
        self, step: int, operator: TableOperator, selection: Selection, scope: Scope
    ) -> dict[str, Value]:
        """Adds a barrier, and gives the values that it makes."""
        for option in operator.source_options:
            name = getattr(operator, option)
            needed = type(operator).model_fields[option].is_required()
            if (needed or name is not None) and not (
                isinstance(name, str) and name in self.further
            ):
                problem = f"`{name}` is not under `sources`. {suggest(str(name), self.further)}"
                raise ConfigError(problem, (option,))
        stage = len(self.barriers)
        shape = operator.shape(selection, Schema(v.column for v in scope.values()), self.further)
        inputs = tuple(scope[name] for name in shape.reads)
        self._require_carried(inputs, stage)
        # Sources are left out, so that a file and a graph may name the same one differently.
        options = {k: v for k, v in operator.options().items() if k not in operator.source_options}
        key = _key(operator.op, options, [value.key for value in inputs], *self._after(stage))
        made = by_name(Value(column, _key(key, column.name), 0, stage + 1) for column in shape.adds)
        self.barriers.append(Barrier(step, operator, key, selection, inputs, tuple(made.values())))
        self._splits.append(self._split_after(operator, inputs, made))
        if not operator.carries_columns:
            self._regroupings.append(stage)
        self._describe(step, operator, list(made or shape.reads))
        return made

    def align_with(self, index: int) -> None:
        """Has a barrier fail, rather than repeat a row that another branch has once."""
        self.barriers[index] = dataclasses.replace(self.barriers[index], one_to_one=True)

    def program(self, recipe: Recipe, outputs: Scope) -> Program:
        """The program that gives these outputs."""
        if not outputs:
            raise ConfigError("No column is left to output.")
        units, steps = list(self.units.values()), list(self._steps.values())
        program = Program(
            recipe, self.sources, self.further, units, self.barriers, outputs, steps, self.fitting
        )
        if (split := self._split_stage) is not None:
            for unit in (unit for units in program.fit_passes for unit in units):
                if unit.stage < split and _learns_from_values(unit.operator):
                    raise ConfigError(
                        f"`{unit.operator.op}` comes before `train_valid_split`, so it would learn "
                        "from the validation rows. Move it after the split."
                    )
        return program

    def _split_after(
        self, operator: TableOperator, inputs: Sequence[Value], made: Scope
    ) -> Value | None:
        current = self._splits[-1]
        if isinstance(operator, TrainValidSplit):
            if self._split_stage is not None:
                raise ConfigError("The rows are split already.")
            self._split_stage = len(self._splits)
            return made[operator.name]
        if operator.carries_columns or current is None:
            return current
        keys = {value.column.name: value.column for value in inputs if value.key == current.key}
        return next(
            (made[name] for name in keys if name in made and made[name].column == keys[name]), None
        )

    def _split_for(self, operator: Operator, stage: int) -> Value | None:
        if not _learns_from_values(operator):
            return None
        if self._splits[stage] is None and (self._split_stage or stage) < stage:
            raise ConfigError(
                "The rows were split, and then grouped without the split's column, so there are "
                "no training rows to fit on. Add that column to the keys."
            )
        return self._splits[stage]

    def _after(self, stage: int) -> list[str]:
        return [self.barriers[stage - 1].key] if stage else []

    def _require_carried(self, values: Iterable[Value], stage: int) -> None:
        for value in values:
            place = bisect.bisect_left(self._regroupings, value.stage)
            if place < len(self._regroupings) and (index := self._regroupings[place]) < stage:
                raise ConfigError(
                    f"`{value.column.name.removeprefix(EXTRA)}` is from before "
                    f"`{self.barriers[index].operator.op}`, which has other rows. Take it from "
                    "that step."
                )

    def _describe(self, step: int, operator: BaseOperator, names: list[str]) -> None:
        self._steps.setdefault(step, (step, operator.op, []))[2].extend(names)


def refuse_overwriting(operator: TableOperator, made: Scope, scope: Scope) -> None:
    """Raises if a barrier's outputs would displace columns that go along with them."""
    if operator.carries_columns and not operator.overwrites:
        for name in filter(scope.__contains__, made):
            raise _second_column(name)


def _only_fits_on_dependencies(operator: BaseOperator) -> bool:
    return isinstance(operator, FittedOperator) and not operator.applies_dependencies


def _learns_from_values(operator: Operator) -> bool:
    return isinstance(operator, FittedOperator) and operator.learns_from_values
