"""Row conditions. As in pandas, a missing value satisfies only `!=` and `not in`."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.column import Arithmetic, Comparison
from spillflow.core.errors import ConfigError, suggest
from spillflow.core.types import type_name
from spillflow.quality.values import (
    Threshold,
    compare,
    float_type,
    in_precision_of,
    is_comparable,
    key_of,
    members,
    physical_type,
)
from spillflow.quality.view import PartitionView


class MissingColumnError(ConfigError):
    """An expectation names a column that the table does not have."""


def type_of(name: str, schema: pa.Schema) -> pa.DataType:
    """The column's type. Raises `MissingColumnError` if there is no such column."""
    if schema.get_field_index(name) < 0:
        raise MissingColumnError(f"No column is named `{name}`. {suggest(name, schema.names)}")
    return schema.field(name).type


@dataclass(frozen=True)
class Formula:
    """Arithmetic on columns and numbers, from left to right. Each step names its float type."""

    first: "Operand | float"
    steps: tuple[tuple[Arithmetic, "Operand | float", pa.DataType], ...]


Operand = str | Formula
"""A column's name, or a formula."""


def formula(
    first: Operand | float, rest: Iterable[tuple[Arithmetic, Operand | float]], schema: pa.Schema
) -> Formula:
    """In float64, but for the steps that NumPy would take in float32."""

    def kinds(operand: Operand | float) -> list[pa.DataType]:
        return [operand_type(operand, schema)] if isinstance(operand, str | Formula) else []

    steps, so_far = [], kinds(first)
    for op, operand in rest:
        kind = float_type(so_far + kinds(operand))
        steps.append((op, operand, kind))
        so_far = [kind] if so_far or kinds(operand) else []
    return Formula(first, tuple(steps))


def _names(*operands: Operand | float) -> list[str]:
    names = []
    for each in operands:
        if isinstance(each, Formula):
            names += _names(each.first, *(operand for _, operand, _ in each.steps))
        elif isinstance(each, str):
            names.append(each)
    return names


def _values(operand: Operand | float, view: PartitionView) -> Column:
    if isinstance(operand, str):
        return view[operand]
    if not isinstance(operand, Formula):
        return view.backend.full(operand, view.rows, pa.float64())
    result = _values(operand.first, view)
    for op, other, kind in operand.steps:
        result = result.cast(kind).arithmetic(op, _values(other, view).cast(kind))
    return result.nan_to_null()


class Condition(ABC):
    """Which rows an expectation is about. Equal conditions are evaluated once."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The columns that it reads."""

    @abstractmethod
    def mask(self, view: PartitionView) -> Column:
        """Where it holds, without nulls."""


@dataclass(frozen=True)
class _OfOne(Condition):
    operand: Operand

    @property
    def columns(self) -> list[str]:
        return _names(self.operand)


@dataclass(frozen=True)
class ComparisonCondition(_OfOne):
    """A comparison with a value, or with another operand."""

    other: Threshold | tuple[Comparison, Operand]

    @property
    def columns(self) -> list[str]:
        others = () if isinstance(self.other, Threshold) else self.other[1:]
        return _names(self.operand, *others)

    def mask(self, view: PartitionView) -> Column:
        values = _values(self.operand, view)
        if isinstance(self.other, Threshold):
            return self.other.mask(values).fill_null(False)
        return compare(values, self.other[0], _values(self.other[1], view)).fill_null(False)


@dataclass(frozen=True)
class IsIn(_OfOne):
    """The value is one of these `members`."""

    members: tuple[Any, ...]

    def mask(self, view: PartitionView) -> Column:
        values = _values(self.operand, view)
        wanted = pa.array(self.members, physical_type(values.type))
        return key_of(values).is_in(wanted).fill_null(False)


@dataclass(frozen=True)
class Matches(_OfOne):
    """`re.search` finds the pattern in the text."""

    pattern: str

    def mask(self, view: PartitionView) -> Column:
        return _values(self.operand, view).cast(pa.string()).search(self.pattern).fill_null(False)


@dataclass(frozen=True)
class IsNotNull(_OfOne):
    """The value is neither null nor NaN."""

    def mask(self, view: PartitionView) -> Column:
        return _values(self.operand, view).is_valid()


@dataclass(frozen=True)
class Not(Condition):
    """The other rows."""

    inner: Condition

    @property
    def columns(self) -> list[str]:
        return self.inner.columns

    def mask(self, view: PartitionView) -> Column:
        return ~self.inner.mask(view)


@dataclass(frozen=True)
class BooleanCombination(Condition):
    """`every` one of some conditions holds, or else any of them."""

    parts: tuple[Condition, ...]
    every: bool

    @property
    def columns(self) -> list[str]:
        return [name for part in self.parts for name in part.columns]

    def mask(self, view: PartitionView) -> Column:
        masks = (part.mask(view) for part in self.parts)
        return functools.reduce(self._join, masks)

    def _join(self, left: Column, right: Column) -> Column:
        return left & right if self.every else left | right


def operand_type(operand: Operand, schema: pa.Schema) -> pa.DataType:
    """The type of an operand's values."""
    return type_of(operand, schema) if isinstance(operand, str) else operand.steps[-1][2]


def against_value(operand: Operand, op: Comparison, value: Any, schema: pa.Schema) -> Condition:
    """`operand op value`."""
    if op == "!=":
        return Not(against_value(operand, "==", value, schema))
    kind = operand_type(operand, schema)
    return ComparisonCondition(operand, Threshold.of(op, in_precision_of(value, kind), kind))


def among(operand: Operand, values: Iterable[Any], schema: pa.Schema) -> Condition:
    """`operand in values`."""
    kind = operand_type(operand, schema)
    if not is_comparable(kind):
        raise ConfigError(f"`{operand}` is {type_name(kind)}, for which there is no `in`.")
    return IsIn(operand, tuple(members(values, kind).to_pylist()))
