"""A team's own expectations, as the tests name them in `validate.modules`."""

import great_expectations.expectations as gxe
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation import (
    ColumnMapExpectation,
    ColumnPairMapExpectation,
)
from great_expectations.expectations.metrics import (
    ColumnMapMetricProvider,
    column_condition_partial,
)
from great_expectations.expectations.metrics.map_metric_provider import (
    ColumnPairMapMetricProvider,
    column_pair_condition_partial,
)


class MultipleOf(ColumnMapMetricProvider):
    condition_metric_name = "column_values.multiple_of"
    condition_value_keys = ("factor",)

    @column_condition_partial(engine=PandasExecutionEngine)
    def _pandas(cls, column, factor, **_):
        return column.map(lambda value: value % factor == 0)


class ExpectMultiples(ColumnMapExpectation):
    factor: int
    map_metric = "column_values.multiple_of"
    success_keys = ("factor", "mostly")


class SameSign(ColumnPairMapMetricProvider):
    condition_metric_name = "column_pair_values.same_sign"
    condition_domain_keys = (
        "batch_id",
        "table",
        "column_A",
        "column_B",
        "row_condition",
        "ignore_row_if",
    )

    @column_pair_condition_partial(engine=PandasExecutionEngine)
    def _pandas(cls, first, second, **_):
        return first * second > 0


class ExpectSameSign(ColumnPairMapExpectation):
    ignore_row_if: str = "either_value_is_missing"
    map_metric = "column_pair_values.same_sign"
    success_keys = ("mostly", "ignore_row_if")


class ExpectFewPassengers(gxe.ExpectColumnValuesToBeBetween):
    column: str = "n"
    max_value: int = 6


class ExpectNoRepeats(ColumnMapExpectation):
    map_metric = "column_values.unique"


class ExpectOwnVerdict(gxe.ExpectColumnMeanToBeBetween):
    def _validate(self, metrics, runtime_configuration=None, execution_engine=None):
        return {"success": metrics["column.mean"] > 0}
