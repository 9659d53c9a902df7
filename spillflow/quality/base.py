"""Checks, and the questions that they ask of the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import pyarrow as pa

from spillflow.backend import Frame
from spillflow.core.errors import ConfigError
from spillflow.core.types import type_name
from spillflow.engine.reduce import Reduction
from spillflow.quality.conditions import Condition, type_of
from spillflow.quality.query import parse_condition
from spillflow.quality.values import is_single
from spillflow.quality.view import View

if TYPE_CHECKING:
    from spillflow.quality.rows import RowCheck

EXAMPLES = 20
"""How many unexpected values a result shows, as in Great Expectations."""

_T = TypeVar("_T")


class Scope(NamedTuple):
    """Some columns, of the rows that meet a condition."""

    columns: tuple[str, ...]
    where: Condition | None = None


@dataclass(frozen=True)
class Question(Reduction):
    """Something to learn in one pass. It is pickled to workers, and equal ones are asked once."""

    scope: Scope

    @property
    def column(self) -> str:
        """The first column."""
        return self.scope.columns[0]


@dataclass(frozen=True)
class RowsQuestion(Question):
    """A question that each partition's rows contribute to."""

    @abstractmethod
    def partial(self, view: View) -> Any:
        """What one partition contributes, as a small host value."""

    def summarized(self) -> Sequence[str]:
        """The columns whose summary it may want."""
        return ()

    def concerns(self, index: int) -> bool:
        """Whether that partition must be read for it."""
        return True


@dataclass(frozen=True)
class CountsQuestion(Question):
    """A question about the distinct values of some columns, and how often each occurs."""

    stays: ClassVar[bool] = False
    """Whether the answer is a `State` that stays on the workers, for which a `Held` stands."""

    @abstractmethod
    def partial(self, counts: Frame, index: int) -> Any:
        """What one bucket of values contributes. No value is in two buckets."""


class Held(NamedTuple):
    """The key in `View.held` of an answer that stayed on the workers, and its `State.params`."""

    key: str
    params: Mapping[str, Any]


Steps = Generator[Sequence[Question], Sequence[Any], _T]
"""Work that yields the questions for one pass at a time, and is sent their answers."""


def ask(question: Question) -> Steps[Any]:
    """The answer to one question."""
    (answer,) = yield [question]
    return answer


class Verdict(NamedTuple):
    """`result` is in Great Expectations' form. `marker` finds the unexpected rows, if any."""

    success: bool
    result: dict[str, Any]
    marker: "RowCheck | None" = None


class Check(ABC):
    """One expectation, bound to a schema. Raises `ConfigError` if it cannot be evaluated on it.

    The first line of each check's docstring is its entry in the support table.
    """

    compares_rows: ClassVar[bool] = False
    """Whether one row's verdict depends on the others."""
    on_host: ClassVar[bool] = False
    """Whether Python judges the values even when they are on a GPU."""

    def __init__(self, kwargs: Mapping[str, Any], schema: pa.Schema) -> None:
        self.kwargs = {name: value for name, value in kwargs.items() if name != "row_condition"}
        columns = self.columns_in(kwargs)
        self.types = [type_of(name, schema) for name in columns]
        try:
            condition = kwargs.get("row_condition")
            where = parse_condition(condition, schema) if condition else None
        except ConfigError as error:
            raise type(error)(error.problem, ("kwargs", "row_condition")) from None
        self.scope = Scope(tuple(columns), where)
        self.bind(schema)

    @staticmethod
    def columns_in(kwargs: Mapping[str, Any]) -> Sequence[str]:
        """The columns whose values it judges."""
        return [kwargs["column"]]

    def bind(self, schema: pa.Schema) -> None:  # noqa: B027
        """Prepares, and refuses, what depends on the arguments and the columns' types."""

    @abstractmethod
    def evaluate(self) -> Steps[Verdict]:
        """Asks, and judges. This runs in the flow's process."""

    @property
    def column(self) -> str:
        """The first column."""
        return self.scope.columns[0]

    @property
    def type(self) -> pa.DataType:
        """The first column's type."""
        return self.types[0]

    def require(self, test: Callable[[pa.DataType], bool], need: str) -> None:
        """Raises `ConfigError` unless each column's type passes `test`."""
        for name, kind in zip(self.scope.columns, self.types, strict=True):
            if not test(kind):
                raise ConfigError(
                    f"Column `{name}` is {type_name(kind)}, and this expectation needs {need}. "
                    "Check another column, or declare its type in `source.dtypes`."
                )

    def require_flat(self) -> None:
        """Raises `ConfigError` for lists, structs and maps."""
        self.require(is_single, "single values, of up to 38 digits")


CHECKS: dict[str, type[Check]] = {}
"""The check for each supported type of expectation."""

_CheckClass = TypeVar("_CheckClass", bound=type[Check])


def evaluates(expectation_type: str) -> Callable[[_CheckClass], _CheckClass]:
    """Class decorator that enters a check in `CHECKS`."""

    def enter(check: _CheckClass) -> _CheckClass:
        CHECKS[expectation_type] = check
        return check

    return enter
