"""The `validate` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from spillflow.config.base import Location, StrictModel

Severity = Literal["critical", "warning", "info"]


class ExpectationConfig(StrictModel):
    """One expectation, in Great Expectations' own form."""

    type: str
    """Its name, such as `expect_column_values_to_not_be_null`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Its arguments. A glob in `column` gives one expectation for each match."""
    severity: Severity = "critical"
    """Only a `critical` expectation fails the gate or quarantines rows."""
    meta: dict[str, Any] = Field(default_factory=dict)
    """Anything, kept with the result."""
    notes: str | list[str] | None = None
    """Kept with the result."""
    description: str | None = None
    """Kept with the result."""


class SuiteConfig(StrictModel):
    """Where expectations come from. All that are given are checked."""

    expectations: list[ExpectationConfig] = Field(default_factory=list)
    """Expectations, written in place."""
    suite: Location | None = None
    """A Great Expectations 1.x suite in JSON."""
    project: Location | None = None
    """A Great Expectations project: its `gx` folder, or the folder that holds that."""
    suite_name: str | None = None
    """The name of a suite in `project`."""

    @model_validator(mode="after")
    def _project_has_a_suite(self) -> Self:
        if (self.project is None) != (self.suite_name is None):
            raise ValueError("needs both `project` and `suite_name`, or neither")
        return self


class OutputConfig(SuiteConfig):
    """Expectations of the transformed rows, checked before any is written."""

    on_failure: Literal["fail", "warn"] | None = None
    """By default `warn` if the source's gate warns, and otherwise `fail`."""


class DriftConfig(StrictModel):
    """A limit on how far the source may differ from that of the last published run."""

    check: Literal["row_count", "null_share", "mean", "unseen"]
    """What is compared. `unseen` is the share of values that the last run did not have."""
    columns: list[str] = Field(default_factory=list)
    """Names or globs, for every check but `row_count`."""
    max_change: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    """For `row_count` and `mean`, a fraction of the last figure. Otherwise a share of rows."""
    in_stds: bool = False
    """Measures a `mean`'s change in the last run's standard deviations instead."""
    severity: Severity = "critical"
    """Only a `critical` check fails the gate."""

    @model_validator(mode="after")
    def _fits_the_check(self) -> Self:
        if bool(self.columns) == (self.check == "row_count"):
            raise ValueError(f"`{self.check}` {'takes no' if self.columns else 'needs'} `columns`")
        if self.in_stds and self.check != "mean":
            raise ValueError("`in_stds` is only for `mean`")
        return self


class ValidateConfig(SuiteConfig):
    """The quality gate, which sees every row of the source."""

    on_failure: Literal["fail", "quarantine", "warn"] = "fail"
    """`fail` publishes nothing. `quarantine` sets aside the rows that break an expectation.
    `warn` publishes every row, and reports."""
    max_quarantined: Annotated[float, Field(ge=0, le=1)] | None = None
    """The run fails if more than this fraction of the rows read is set aside."""
    drift: list[DriftConfig] = Field(default_factory=list)
    """Comparisons with the last published run."""
    output: OutputConfig = Field(default_factory=OutputConfig)
    """Expectations of the transformed rows."""
    parameters: dict[str, Any] = Field(default_factory=dict)
    """Values for the `{"$PARAMETER": name}` arguments in any of the suites."""
    modules: list[Location] = Field(default_factory=list)
    """Python files that define custom expectations. Overrides cannot set this."""
    profile: bool = True
    """Whether the report profiles each column. It covers every row where that costs little, if
    this is written out as `true`, or if there are drift checks, and otherwise the first rows."""


class SideGateConfig(SuiteConfig):
    """The gate of a side source, which sees its rows as they are read."""

    on_failure: Literal["fail", "quarantine", "warn"] = "fail"
    """As for the source's gate."""
    max_quarantined: Annotated[float, Field(ge=0, le=1)] | None = None
    """The run fails if more than this fraction of its rows is set aside."""
    parameters: dict[str, Any] = Field(default_factory=dict)
    """Values for the `{"$PARAMETER": name}` arguments in its suites."""

    def as_gate(self) -> ValidateConfig:
        """The same checks, as a source's gate has them."""
        return ValidateConfig.model_construct(**dict(self), profile=False)
