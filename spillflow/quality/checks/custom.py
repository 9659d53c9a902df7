"""Custom expectations. A row-wise one runs in Great Expectations, on each partition's host copy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.notes import note
from spillflow.core import private_api
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.quality.base import CHECKS, Check
from spillflow.quality.gx import ExpectationModule, GxError, calculator_for, compute, expectation_of
from spillflow.quality.rows import ColumnsCheck, RowCheck
from spillflow.quality.view import PartitionView

_BEHAVIOUR = ("get_validation_dependencies", "map_metric", "metric_dependencies")
_ACROSS_ROWS = (
    *("column.", "column_values.unique", "compound_columns."),
    *("column_values.increasing", "column_values.decreasing"),
)


def custom_check(
    expectation: Any,
    kwargs: Mapping[str, Any],
    schema: pa.Schema,
    modules: Sequence[ExpectationModule],
) -> Check:
    """A subclass of a core expectation that only sets arguments is evaluated as that one."""
    from great_expectations.expectations import expectation as bases

    own: Any = type(expectation)
    for parent in own.__mro__:
        same = all(getattr(own, n, None) == getattr(parent, n, None) for n in _BEHAVIOUR)
        same = same and private_api.judges_alike(own, parent)
        if same and getattr(parent, "expectation_type", None) in CHECKS:
            return CHECKS[parent.expectation_type](kwargs, schema)
    for base, check in (
        (bases.ColumnMapExpectation, _OfColumn),
        (bases.ColumnPairMapExpectation, _OfColumns),
        (bases.MulticolumnMapExpectation, _OfColumns),
    ):
        if isinstance(expectation, base) and private_api.judges_alike(own, base):
            return check(kwargs, schema, expectation.expectation_type, modules)
    raise ConfigError(
        f"Spillflow cannot evaluate `{expectation.expectation_type}`. A custom expectation must "
        "judge each row on its own with a `map_metric`, and leave `_validate` as it is.",
        ("type",),
    )


class _OfColumn(RowCheck):
    on_host = True

    def __init__(
        self,
        kwargs: Mapping[str, Any],
        schema: pa.Schema,
        name: str,
        modules: Sequence[ExpectationModule],
    ) -> None:
        self._name, self._modules = name, modules
        super().__init__(kwargs, schema)

    def bind(self, schema: pa.Schema) -> None:
        from great_expectations.exceptions.exceptions import GreatExpectationsError
        from great_expectations.expectations.registry import get_metric_provider

        names = dict.fromkeys(self.scope.columns)
        engine, calculator = calculator_for(schema.empty_table().select(list(names)).to_pandas())
        try:
            metric = self._condition(engine)
            graph = calculator.build_metric_dependency_graph([metric])
            provider, _ = get_metric_provider(metric.metric_name, engine)
        except GreatExpectationsError as error:
            raise ConfigError(f"`{self._name}` cannot run on pandas: {error}", ("type",)) from None
        self._sees_missing = not getattr(provider, "filter_column_isnull", True)
        for name in (edge.left.metric_name for edge in graph.edges):
            if name.startswith(_ACROSS_ROWS):
                raise ConfigError(
                    f"`{self._name}` uses `{name}`, which depends on other rows, and a custom "
                    "expectation sees one partition at a time.",
                    ("type",),
                )

    def _condition(self, engine: Any) -> Any:
        """The metric whose value marks the unexpected rows."""
        from great_expectations.validator.metric_configuration import MetricConfiguration

        expectation = expectation_of(self._name, self.kwargs)
        needs = expectation.get_validation_dependencies(engine)
        count = needs.get_metric_configuration(f"{expectation.map_metric}.unexpected_count")
        name = f"{expectation.map_metric}.condition"
        return MetricConfiguration(name, count.metric_domain_kwargs, count.metric_value_kwargs)

    def unexpected(self, view: PartitionView) -> Column | None:
        if self._sees_missing and len(self.scope.columns) == 1 and view.rows:
            return self.violations(view)
        return super().unexpected(view)

    def violations(self, view: PartitionView) -> Column | None:
        return view.shared(self, lambda: self._on_pandas(view))

    def _on_pandas(self, view: PartitionView) -> Column:
        note(f"`{self._name}` is a custom expectation, so it ran on the host, in pandas.")
        for module in self._modules:
            module.load()
        table = pa.table({name: view[name].to_arrow() for name in self.scope.columns})
        positions = np.arange(view.rows)
        if len(self.scope.columns) == 1 and not self._sees_missing:
            # Without its nulls, an integer column does not turn into floats.
            positions, table = positions[table[0].is_valid().to_numpy()], table.drop_null()
        engine, calculator = calculator_for(table.to_pandas())
        try:
            ((unexpected, *_),) = compute(calculator, [self._condition(engine)])
        except GxError as error:
            raise SpillflowError(f"`{self._name}` raised {error}") from error
        places = getattr(unexpected, "index", np.arange(len(unexpected)))
        mask = np.zeros(view.rows, bool)
        mask[positions[places]] = np.asarray(unexpected, bool)
        return view.backend.column(pa.array(mask))


class _OfColumns(_OfColumn, ColumnsCheck):
    pass
