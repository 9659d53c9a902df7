"""The operator interface and the registry of operators."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
from pydantic import BeforeValidator

from spillflow.backend import Backend, Column, Frame
from spillflow.config.base import Model
from spillflow.engine.state import State
from spillflow.ops.schema import ColumnSchema

Group = tuple[str, ...]
"""The columns that one piece of an operator's work reads."""

Selection = Sequence[str | Group]
"""The columns given to an operator. A tuple marks columns that belong together."""


def _dtype_name(value: Any) -> Any:
    """NumPy's and Python's types by name, so that `np.int32` works like `"int32"`."""
    return np.dtype(value).name if isinstance(value, type | np.dtype) else value


FloatName = Annotated[Literal["float32", "float64"], BeforeValidator(_dtype_name)]
IntegerName = Annotated[
    Literal["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"],
    BeforeValidator(_dtype_name),
]


class Operator(Model):
    """A row-wise step: its options, its output schema and its logic. Operators never change.

    The planner splits a step's columns into groups, and works on a group only if some output
    needs it. The class docstring is the operator's entry in the reference.
    """

    op: ClassVar[str]

    def groups(self, selection: Selection) -> list[Group]:
        """Splits the selection into independent pieces of work: by default, one a column."""
        names = (n for entry in selection for n in ((entry,) if isinstance(entry, str) else entry))
        return [(name,) for name in dict.fromkeys(names)]

    @abstractmethod
    def output(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        """What `apply` gives for one group. Raises `ConfigError` for columns it cannot take."""

    @abstractmethod
    def apply(self, frame: Frame, state: State) -> list[Column]:
        """The outputs for one partition of one group. `state` is empty unless fitted."""

    def files(self) -> list[str]:
        """The files that the options name. A change to one is a change to the pipeline."""
        return []


class FittedOperator(Operator):
    """An operator that first learns a `State` for each group from all the rows."""

    @abstractmethod
    def partial(self, frame: Frame) -> Any:
        """What one partition contributes: a small host value, or a `Resident`."""

    @abstractmethod
    def merge(self, partials: Sequence[Any]) -> Any:
        """One contribution from several."""

    @abstractmethod
    def finish(self, backend: Backend, columns: Sequence[ColumnSchema], merged: Any) -> State:
        """The group's state, from the contribution of all rows."""

    def link(self, params: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """A last word on the params of all of a step's groups, for what depends on several."""
        return params


REGISTRY: dict[str, type[Operator]] = {}
"""Every operator, by its name in YAML."""

_OperatorClass = TypeVar("_OperatorClass", bound=type[Operator])


def register(operator: _OperatorClass) -> _OperatorClass:
    """Class decorator that makes an operator known to YAML and to the reference."""
    if REGISTRY.setdefault(operator.op, operator) is not operator:
        raise ValueError(f"An operator named `{operator.op}` is registered already.")
    return operator
