"""Great Expectations itself: its expectation objects, custom ones, and its pandas engine."""

import hashlib
import sys
import threading
import types
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from spillflow.core import telemetry
from spillflow.core.errors import ConfigError, exception_chain
from spillflow.core.user_code import describe

_loading = threading.Lock()


class GxError(Exception):
    """Great Expectations could not evaluate an expectation."""


class ExpectationModule(NamedTuple):
    """A file of custom expectations. Its text travels, so workers need not see the file."""

    path: str
    source: bytes

    def load(self) -> None:
        """Runs it, unless this process has, which registers its expectations and metrics."""
        name = f"spillflow_expectations_{hashlib.sha256(self.source).hexdigest()[:16]}"
        telemetry.disable_telemetry()
        with _loading:
            if name in sys.modules:
                return
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = self.path
            try:
                exec(compile(self.source, self.path, "exec"), vars(module))
            except Exception as error:
                del sys.modules[name]
                raise ConfigError(f"{self.path} raised {describe(error)}") from error


def expectation_classes() -> Mapping[str, Any]:
    """Every expectation that is registered, by its type."""
    telemetry.disable_telemetry()
    from great_expectations.expectations import registry

    names = registry.list_registered_expectation_implementations()
    return {name: registry.get_expectation_impl(name) for name in names}


def expectation_of(expectation_type: str, kwargs: Mapping[str, Any]) -> Any:
    """A real `Expectation`."""
    telemetry.disable_telemetry()
    from great_expectations.expectations.registry import get_expectation_impl

    # Conditions as text are deprecated, and in most existing suites.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return get_expectation_impl(expectation_type)(**kwargs)


def calculator_for(frame: Any) -> tuple[Any, Any]:
    """A pandas engine that holds `frame`, and what computes metrics on it."""
    from great_expectations.execution_engine.pandas_execution_engine import PandasExecutionEngine
    from great_expectations.validator.metrics_calculator import MetricsCalculator

    engine = PandasExecutionEngine()
    engine.load_batch_data("partition", frame)
    return engine, MetricsCalculator(engine, show_progress_bars=False)


def compute(calculator: Any, metrics: list[Any]) -> list[Any]:
    """The metrics' values. Raises `GxError`."""
    try:
        found, _ = calculator.compute_metrics(metrics, {"catch_exceptions": False})
    except Exception as error:
        *_, cause = exception_chain(error)
        raise GxError(describe(cause, installed=False)) from error
    return [found[metric.id] for metric in metrics]


def validate_frame(expectation: Any, frame: Any) -> Any:
    """Great Expectations' own result on a pandas frame. Raises `GxError`."""
    engine, calculator = calculator_for(frame)
    needs = expectation.get_validation_dependencies(engine).get_metric_configurations()
    values = compute(calculator, needs)
    metrics = {metric.id: value for metric, value in zip(needs, values, strict=True)}
    try:
        return expectation.metrics_validate(metrics, {}, engine)
    except ValueError as error:
        raise GxError(str(error)) from error
