"""Checks of a column's type, under pandas' names for it.

All of a column's values have one type, so Great Expectations itself judges a single stand-in.
"""

import functools
import json
from typing import Any

import pyarrow as pa

from spillflow.backend import Column
from spillflow.core.errors import ConfigError
from spillflow.quality.base import CheckResult, Steps, evaluates
from spillflow.quality.gx import GxError, judge_frame
from spillflow.quality.gx_process import call_gx
from spillflow.quality.rows import RowCheck
from spillflow.quality.view import PartitionView


def _stand_in(kind: pa.DataType) -> pa.Array:
    if pa.types.is_null(kind):
        return pa.nulls(1)
    if pa.types.is_nested(kind):
        return pa.array([{} if pa.types.is_struct(kind) else []], kind)
    if kind in (pa.string(), pa.binary()):
        return pa.array([""], kind)
    return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(bytes(-(-kind.bit_width // 8)))])


@functools.lru_cache(maxsize=256)
def _judge(expectation_type: str, arguments: str, kind: pa.DataType) -> CheckResult:
    kwargs, frame = {"column": "x", **json.loads(arguments)}, pa.table({"x": _stand_in(kind)})
    return CheckResult(*call_gx(judge_frame, expectation_type, kwargs, frame.to_pandas()))


@evaluates("expect_column_values_to_be_of_type")
class OfType(RowCheck):
    """The column's pandas type is that one. Nulls do not turn integers into floats."""

    expectation_type = "expect_column_values_to_be_of_type"
    argument = "type_"

    def bind(self, schema: pa.Schema) -> None:
        arguments = json.dumps({self.argument: self.kwargs[self.argument]})
        try:
            self._verdict = _judge(self.expectation_type, arguments, self.type)
        except GxError as error:
            problem = f"Great Expectations refuses this: {error}"
            raise ConfigError(problem, ("kwargs", self.argument)) from None

    def evaluate(self) -> Steps[CheckResult]:
        # pandas holds dates, decimals and lists as objects, which are judged one by one.
        if "unexpected_count" in self._verdict.result:
            return (yield from super().evaluate())
        result: dict[str, Any] = {"observed_value": self._verdict.result["observed_value"]}
        return CheckResult(self._verdict.success, result)

    def violations(self, view: PartitionView) -> Column | None:
        return None if self._verdict.success else view[self.column].is_valid()


@evaluates("expect_column_values_to_be_in_type_list")
class InTypeList(OfType):
    """The column's pandas type is one of those."""

    expectation_type = "expect_column_values_to_be_in_type_list"
    argument = "type_list"


@evaluates("expect_column_type_to_be")
class TypeIs(OfType):
    """The column's pandas dtype is exactly that one."""

    expectation_type = "expect_column_type_to_be"
