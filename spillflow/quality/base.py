"""Checks, and the metrics that they request of the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import pyarrow as pa

from spillflow.backend import Frame
from spillflow.core.errors import ConfigError
from spillflow.core.types import type_name
from spillflow.engine.reduce import Reduction
from spillflow.quality.condition_parser import parse_condition
from spillflow.quality.conditions import Condition, type_of
from spillflow.quality.values import is_comparable
from spillflow.quality.view import PartitionView

if TYPE_CHECKING:
    from spillflow.quality.rows import RowCheck

EXAMPLES = 20
"""How many unexpected values a result shows, as in Great Expectations."""

_T = TypeVar("_T")


class MetricDomain(NamedTuple):
    """Some columns, of the rows that meet a condition."""

    columns: tuple[str, ...]
    where: Condition | None = None


@dataclass(frozen=True)
class Metric(Reduction):
    """A value computed in one pass. It is pickled to workers, and equal ones are computed once."""

    scope: MetricDomain

    @property
    def column(self) -> str:
        """The first column."""
        return self.scope.columns[0]


@dataclass(frozen=True)
class RowMetric(Metric):
    """A metric that each partition's rows contribute to."""

    @abstractmethod
    def partial(self, view: PartitionView) -> Any:
        """What one partition contributes, as a small host value."""

    def summary_columns(self) -> Sequence[str]:
        """The columns whose summary it may want."""
        return ()

    def needs_partition(self, index: int) -> bool:
        """Whether that partition must be read for it."""
        return True


@dataclass(frozen=True)
class ValueCountsMetric(Metric):
    """A metric of the distinct values of some columns, and how often each occurs."""

    is_persisted: ClassVar[bool] = False
    """Whether its value is a `State` that stays on the workers, behind a `PersistedMetric`."""

    @abstractmethod
    def partial(self, counts: Frame, index: int) -> Any:
        """What one bucket of values contributes. No value is in two buckets."""


class PersistedMetric(NamedTuple):
    """A metric's key in `PartitionView.persisted`, and the `params` of its `State`."""

    key: str
    params: Mapping[str, Any]


Steps = Generator[Sequence[Metric], Sequence[Any], _T]
"""Work that yields the metrics for one pass at a time, and is sent their values."""


def request_metric(metric: Metric) -> Steps[Any]:
    """The value of one metric."""
    (answer,) = yield [metric]
    return answer


class CheckResult(NamedTuple):
    """`result` is in Great Expectations' form. `row_check` finds the unexpected rows, if any."""

    success: bool
    result: dict[str, Any]
    row_check: "RowCheck | None" = None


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
        self.scope = MetricDomain(tuple(columns), where)
        self.bind(schema)

    @staticmethod
    def columns_in(kwargs: Mapping[str, Any]) -> Sequence[str]:
        """The columns whose values it judges."""
        return [kwargs["column"]]

    def bind(self, schema: pa.Schema) -> None:  # noqa: B027
        """Prepares, and refuses, what depends on the arguments and the columns' types."""

    @abstractmethod
    def evaluate(self) -> Steps[CheckResult]:
        """Requests metrics, and judges them. This runs in the flow's process."""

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
        self.require(is_comparable, "single values, of up to 38 digits")


CHECKS: dict[str, type[Check]] = {}
"""The check for each supported type of expectation."""

_CheckClass = TypeVar("_CheckClass", bound=type[Check])


def evaluates(expectation_type: str) -> Callable[[_CheckClass], _CheckClass]:
    """Class decorator that enters a check in `CHECKS`."""

    def enter(check: _CheckClass) -> _CheckClass:
        CHECKS[expectation_type] = check
        return check

    return enter
