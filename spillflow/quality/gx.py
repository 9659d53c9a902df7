"""Great Expectations itself: its expectation objects, custom ones, and its pandas engine.

A helper process imports this module, so it imports little itself.
"""

import enum
import hashlib
import sys
import threading
import types
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from spillflow.core import private_api, telemetry
from spillflow.core.errors import ConfigError, exception_chain, suggest
from spillflow.core.user_code import describe

# Some of these hold Great Expectations' own types, which would make the workers import it.
_NOT_ARGUMENTS = {
    *("id", "meta", "notes", "description", "severity", "rendered_content", "windows"),
    *("result_format", "catch_exceptions", "batch_id", "condition_parser", "library_metadata"),
}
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


class ParsedExpectation(NamedTuple):
    """An `Expectation` in plain values. `kwargs` has its defaults, and `stored` is its JSON."""

    kwargs: dict[str, Any]
    severity: str
    stored: dict[str, Any]


def parse_expectation(
    expectation_type: str, kwargs: Mapping[str, Any], described: Mapping[str, Any]
) -> ParsedExpectation:
    """`described` has its severity, notes and so on. Raises `ConfigError` if it is refused."""
    telemetry.disable_telemetry()
    from great_expectations.exceptions.exceptions import GreatExpectationsError
    from great_expectations.expectations.registry import get_expectation_impl
    from pydantic.v1 import ValidationError

    fields = get_expectation_impl(expectation_type).__fields__
    for name in kwargs.keys() - fields.keys():
        known = (each for each in fields if each not in _NOT_ARGUMENTS)
        raise ConfigError(f"There is no such argument. {suggest(name, known)}", ("kwargs", name))
    try:
        expectation = expectation_of(expectation_type, {**kwargs, **described})
    except ValidationError as error:
        first = error.errors()[0]
        key = ("kwargs",) if first["loc"][0] == "__root__" else ("kwargs", first["loc"][0])
        raise ConfigError(f"Great Expectations refuses this: {first['msg']}.", key) from None
    except GreatExpectationsError as error:
        raise ConfigError(f"Great Expectations refuses this: {error}", ("kwargs",)) from None
    if expectation.windows:
        problem = "Spillflow cannot evaluate `windows`. Use `validate.drift`."
        raise ConfigError(problem, ("kwargs", "windows"))
    return ParsedExpectation(
        _without_enums(expectation.dict(exclude=_NOT_ARGUMENTS)),
        str(expectation.severity.value),
        _without_enums(expectation.configuration.to_json_dict()),
    )


def _without_enums(value: Any) -> Any:
    if type(value) is dict:
        return {key: _without_enums(item) for key, item in value.items()}
    if type(value) is list:
        return [_without_enums(item) for item in value]
    return value.value if isinstance(value, enum.Enum) else value


def release() -> str:
    """Great Expectations' version."""
    import great_expectations

    return str(great_expectations.__version__)


def judge_metrics(
    expectation_type: str, kwargs: Mapping[str, Any], metrics: Mapping[str, Any]
) -> tuple[bool, dict[str, Any]]:
    """An expectation's success and result, given the values of its metrics."""
    expectation = expectation_of(expectation_type, kwargs)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = private_api.judge(expectation, metrics)
    return bool(found["success"]), found["result"]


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


def judge_frame(
    expectation_type: str, kwargs: Mapping[str, Any], frame: Any
) -> tuple[bool, dict[str, Any]]:
    """An expectation's success and result on a pandas frame. Raises `GxError`."""
    expectation = expectation_of(expectation_type, kwargs)
    engine, calculator = calculator_for(frame)
    needs = expectation.get_validation_dependencies(engine).get_metric_configurations()
    values = compute(calculator, needs)
    metrics = {metric.id: value for metric, value in zip(needs, values, strict=True)}
    try:
        found = expectation.metrics_validate(metrics, {}, engine)
    except ValueError as error:
        raise GxError(str(error)) from error
    return bool(found.success), dict(found.result)
