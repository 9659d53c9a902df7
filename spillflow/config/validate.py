"""The `validate` section."""

from typing import Any, Literal

from pydantic import Field

from spillflow.config.base import Location, Model


class ExpectationConfig(Model):
    """One expectation, in Great Expectations' own form."""

    type: str
    """Its name, such as `expect_column_values_to_not_be_null`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Its arguments. A glob in `column` gives one expectation for each match."""
    severity: Literal["critical", "warning", "info"] = "critical"
    """Only a `critical` expectation fails the gate or quarantines rows."""
    meta: dict[str, Any] = Field(default_factory=dict)
    """Anything, kept with the result."""
    notes: str | list[str] | None = None
    """Kept with the result."""
    description: str | None = None
    """Kept with the result."""


class ValidateConfig(Model):
    """The quality gate, which sees every row of the source."""

    on_failure: Literal["fail", "quarantine", "warn"] = "fail"
    """`fail` publishes nothing. `quarantine` sets aside the rows that break an expectation.
    `warn` publishes every row, and reports."""
    expectations: list[ExpectationConfig] = Field(default_factory=list)
    """Expectations, written in place."""
    suite: Location | None = None
    """A Great Expectations 1.x suite in JSON, checked as well as `expectations`."""
