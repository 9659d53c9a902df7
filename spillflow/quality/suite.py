"""From the `validate` section to real `Expectation` objects, and the checks that evaluate them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from spillflow import telemetry
from spillflow.config.base import expand_columns, is_glob
from spillflow.config.validate import ExpectationConfig, ValidateConfig
from spillflow.errors import ConfigError, Key, at, suggest
from spillflow.quality import rows, table
from spillflow.quality.base import CHECKS, Check, RowCheck, SurveyedCheck

__all__ = ["Rule", "compile_rules", "rows", "table"]

# Some of these hold Great Expectations' own types, which would make the workers import it.
_NOT_ARGUMENTS = {
    *("id", "meta", "notes", "description", "severity", "rendered_content"),
    *("result_format", "catch_exceptions", "batch_id"),
}
_UNSUPPORTED = ("row_condition", "windows")


@dataclass(frozen=True)
class Rule:
    """An expectation, its check, and the name that it has in messages and in quarantine."""

    expectation: Any
    check: Check
    label: str
    critical: bool

    @property
    def quarantines(self) -> bool:
        """Whether breaking it takes a row out under `on_failure: quarantine`."""
        return self.critical and isinstance(self.check, RowCheck)

    @property
    def compares_rows(self) -> bool:
        """Whether one row's verdict depends on the others."""
        return isinstance(self.check, SurveyedCheck)


def compile_rules(config: ValidateConfig, schema: pa.Schema) -> list[Rule]:
    """Raises `ConfigError` for any expectation that cannot be evaluated: none is skipped."""
    # Names are checked first, since Great Expectations takes seconds to import.
    expanded = []
    for key, entry in _entries(config):
        with at(*key):
            expanded += [(key, each) for each in _expand(entry, schema.names)]
    rules = []
    for key, entry in expanded:
        with at(*key):
            rules.append(_rule(entry, schema))
    return rules


def _entries(config: ValidateConfig) -> Iterator[tuple[Key, ExpectationConfig]]:
    for index, entry in enumerate(config.expectations):
        yield ("validate", "expectations", index), entry
    if config.suite is None:
        return
    try:
        stored = json.loads(Path(config.suite).read_bytes())["expectations"]
        entries = [
            ExpectationConfig(**{k: e[k] for k in ExpectationConfig.model_fields if e.get(k)})
            for e in stored
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        reason = "does not exist" if isinstance(error, FileNotFoundError) else "cannot be read"
        problem = f"{config.suite} {reason}. It should be a Great Expectations 1.x suite in JSON."
        raise ConfigError(problem, ("validate", "suite")) from error
    for index, entry in enumerate(entries):
        yield ("validate", "suite", index), entry


def _expand(entry: ExpectationConfig, names: list[str]) -> list[ExpectationConfig]:
    if entry.type not in CHECKS:
        problem = f"Spillflow cannot evaluate `{entry.type}`. {suggest(entry.type, CHECKS)}"
        raise ConfigError(problem, ("type",))
    column = entry.kwargs.get("column")
    asks_for_it = CHECKS[entry.type] is table.ColumnExists
    if not isinstance(column, str) or (asks_for_it and not is_glob(column)):
        return [entry]
    with at("kwargs", "column"):
        columns = expand_columns([column], names)
    return [entry.model_copy(update={"kwargs": {**entry.kwargs, "column": c}}) for c in columns]


def _rule(entry: ExpectationConfig, schema: pa.Schema) -> Rule:
    expectation = _expectation(entry)
    kwargs = {k: v for k, v in expectation.dict().items() if k not in _NOT_ARGUMENTS}
    for name, value in kwargs.items():
        if (value and name in _UNSUPPORTED) or (isinstance(value, dict) and "$PARAMETER" in value):
            what = "suite parameters" if name not in _UNSUPPORTED else f"`{name}`"
            raise ConfigError(f"Spillflow cannot evaluate {what}. Remove it.", ("kwargs", name))
        # Great Expectations turns whole bounds into floats, which are inexact past 2^53.
        if name in ("min_value", "max_value") and type(entry.kwargs.get(name)) is int:
            kwargs[name] = entry.kwargs[name]
    label = f"{entry.type}({kwargs['column']})" if "column" in kwargs else entry.type
    critical = expectation.severity.value == "critical"
    return Rule(expectation, CHECKS[entry.type](kwargs, schema), label, critical)


def _expectation(entry: ExpectationConfig) -> Any:
    telemetry.turn_off()
    from great_expectations.expectations.registry import get_expectation_impl
    from pydantic.v1 import ValidationError

    expectation_class = get_expectation_impl(entry.type)
    known = [name for name in expectation_class.__fields__ if name not in _NOT_ARGUMENTS]
    for name in entry.kwargs.keys() - expectation_class.__fields__.keys():
        raise ConfigError(f"There is no such argument. {suggest(name, known)}", ("kwargs", name))
    described = entry.model_dump(exclude={"type", "kwargs"}, exclude_defaults=True)
    try:
        return expectation_class(**{**entry.kwargs, **described})
    except ValidationError as error:
        first = error.errors()[0]
        key = ("kwargs",) if first["loc"][0] == "__root__" else ("kwargs", first["loc"][0])
        raise ConfigError(f"Great Expectations refuses this: {first['msg']}.", key) from None
