"""From the `validate` section to expectations that Great Expectations accepts, and their checks."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spillflow.config.base import expand_columns, is_glob
from spillflow.config.validate import ExpectationConfig, SuiteConfig, ValidateConfig
from spillflow.core.errors import ConfigError, suggest, under_config_key
from spillflow.quality import suite_loader
from spillflow.quality.base import CHECKS, Check, CheckResult
from spillflow.quality.checks.custom import custom_check
from spillflow.quality.checks.table import Unevaluable
from spillflow.quality.conditions import MissingColumnError, type_of
from spillflow.quality.findings import describe_result
from spillflow.quality.gx import (
    ExpectationModule,
    ParsedExpectation,
    expectation_classes,
    expectation_of,
    parse_expectation,
)
from spillflow.quality.gx_process import call_gx
from spillflow.quality.rows import RowCheck

_EXACT_NUMBERS = ("min_value", "max_value", "sum_total")
_NEEDS_NO_COLUMN = "expect_column_to_exist"

NEEDS_A_DATABASE = {
    "expect_column_values_to_match_like_pattern": "Use `expect_column_values_to_match_regex`.",
    "expect_column_values_to_match_like_pattern_list": "Use the expectation for a regex list.",
    "expect_column_values_to_not_match_like_pattern": "Use the expectation for a regex.",
    "expect_column_values_to_not_match_like_pattern_list": "Use the expectation for a regex list.",
    "expect_query_results_to_match_comparison": "Compare the tables in their database.",
    "expect_table_row_count_to_equal_other_table": "A drift check compares with the last run.",
    "unexpected_rows_expectation": "Derive the condition as a column, and check the output.",
}
"""The core expectations that Great Expectations cannot run on pandas either, and what to do."""


@dataclass(frozen=True)
class CompiledExpectation:
    """An expectation, its check, and the name that it has in messages and in quarantine."""

    expectation: ParsedExpectation
    check: Check
    label: str
    of_output: bool = False
    explain: Callable[[CheckResult], str] = describe_result

    @property
    def severity(self) -> str:
        """`critical`, `warning` or `info`."""
        return self.expectation.severity

    @property
    def quarantines(self) -> bool:
        """Whether breaking it takes a row out under `on_failure: quarantine`."""
        row_wise = isinstance(self.check, RowCheck)
        return row_wise and self.severity == "critical" and not self.of_output

    @property
    def compares_rows(self) -> bool:
        """Whether one row's verdict depends on the others."""
        return self.check.compares_rows

    def describe(self) -> str:
        """Its line in `spillflow plan`."""
        if isinstance(self.check, Unevaluable):
            return f"{self.label}: will fail. {self.check.reason}"
        remarks = [self.severity] * (self.severity != "critical")
        remarks += ["on the host"] * self.check.on_host
        return f"{self.label} [{', '.join(remarks)}]" if remarks else self.label


def compile_expectations(
    config: ValidateConfig, schema: pa.Schema, output_schema: pa.Schema | None = None
) -> list[CompiledExpectation]:
    """Raises `ConfigError` for any expectation that cannot be evaluated: none is skipped."""
    with under_config_key("validate"):
        rules = _compile(config, config, schema)
        if output_schema is not None:
            with under_config_key("output"):
                rules += [
                    dataclasses.replace(rule, label=f"output: {rule.label}", of_output=True)
                    for rule in _compile(config.output, config, output_schema)
                ]
    return rules


def _compile(
    section: SuiteConfig, config: ValidateConfig, schema: pa.Schema
) -> list[CompiledExpectation]:
    # Names are checked first, since Great Expectations takes seconds to import.
    expanded = []
    for entry in suite_loader.entries(section):
        with under_config_key(*entry.key):
            given = _filled(entry.config, {**entry.parameters, **config.parameters})
            if not config.modules:
                _require_known(given.type, CHECKS)
            expanded += [(entry, each) for each in _expand(given, schema.names, entry.is_inline)]
    modules = suite_loader.modules(config)
    with under_config_key("modules"):
        for module in modules:
            module.load()
    rules, seen = [], Counter[str]()
    for entry, given in expanded:
        with under_config_key(*entry.key):
            rule = compile_expectation(given, schema, modules, missing_fails=not entry.is_inline)
        seen[rule.label] += 1
        repeat = f" #{seen[rule.label]}" if seen[rule.label] > 1 else ""
        rules.append(dataclasses.replace(rule, label=rule.label + repeat))
    return rules


def _require_known(name: str, known: Mapping[str, Any]) -> None:
    if name in NEEDS_A_DATABASE:
        problem = f"`{name}` needs a SQL database. {NEEDS_A_DATABASE[name]}"
        raise ConfigError(problem, ("type",))
    if name not in known:
        raise ConfigError(
            f"Spillflow cannot evaluate `{name}`. {suggest(name, known)} The file that defines "
            "a custom expectation goes in `validate.modules`.",
            ("type",),
        )


def _filled(entry: ExpectationConfig, parameters: Mapping[str, Any]) -> ExpectationConfig:
    kwargs = dict(entry.kwargs)
    for name, value in entry.kwargs.items():
        if isinstance(value, dict) and "$PARAMETER" in value:
            if (wanted := str(value["$PARAMETER"])) not in parameters:
                problem = (
                    f"The parameter `{wanted}` has no value. Give it in `validate.parameters`."
                )
                raise ConfigError(problem, ("kwargs", name))
            kwargs[name] = parameters[wanted]
    return entry.model_copy(update={"kwargs": kwargs})


def _expand(entry: ExpectationConfig, names: list[str], inline: bool) -> list[ExpectationConfig]:
    column = entry.kwargs.get("column")
    if not isinstance(column, str):
        return [entry]
    try:
        with under_config_key("kwargs", "column"):
            columns = expand_columns([column], names)
    except ConfigError:
        if inline and (entry.type != _NEEDS_NO_COLUMN or is_glob(column)):
            raise
        return [entry]
    return [entry.model_copy(update={"kwargs": {**entry.kwargs, "column": c}}) for c in columns]


def compile_expectation(
    entry: ExpectationConfig,
    schema: pa.Schema,
    modules: Sequence[ExpectationModule] = (),
    missing_fails: bool = False,
) -> CompiledExpectation:
    """With `missing_fails`, an absent column fails the expectation, as in Great Expectations."""
    if entry.type not in CHECKS:
        _require_known(entry.type, expectation_classes())
    described = entry.model_dump(exclude={"type", "kwargs"}, exclude_unset=True)
    expectation = call_gx(parse_expectation, entry.type, entry.kwargs, described)
    kwargs = dict(expectation.kwargs)
    # Great Expectations turns whole numbers into floats, which are inexact past 2^53.
    kwargs.update({k: v for k in _EXACT_NUMBERS if type(v := entry.kwargs.get(k)) is int})
    named = [kwargs[key] for key in ("column", "column_A", "column_B") if key in kwargs]
    if not entry.type.startswith("expect_table_"):
        named += kwargs.get("column_list", ())
    check: Check
    try:
        if entry.type != _NEEDS_NO_COLUMN:
            for name in named:
                type_of(name, schema)
        if entry.type in CHECKS:
            check = CHECKS[entry.type](kwargs, schema)
        else:
            check = custom_check(expectation_of(entry.type, entry.kwargs), kwargs, schema, modules)
    except MissingColumnError as error:
        if not missing_fails:
            raise
        check = Unevaluable(error.problem)
    return CompiledExpectation(
        expectation, check, f"{entry.type}({', '.join(named)})" if named else entry.type
    )
