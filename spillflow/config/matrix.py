"""The sections of a pipeline over arrays."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from spillflow.config.base import Location, Size, StrictModel
from spillflow.config.pipeline import BaseConfig
from spillflow.config.source import SourceConfig
from spillflow.config.validate import Severity
from spillflow.core.urls import is_url


def _require_identifier(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("should be a name of letters, digits and `_`, such as `A` or `weights`")
    return name


def _path_alone(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


Name = Annotated[str, AfterValidator(_require_identifier)]
_TAKEN_BY = {"columns": "table", "seed": "shape", "distribution": "seed", "fill": "shape"}


class ArrayConfig(StrictModel):
    """One array, from `path`, `table` or `shape`. A path alone stands for `{path: ...}`."""

    path: Location | None = None
    """An npy file or a Zarr array, which needs the `zarr` extra."""
    table: Annotated[SourceConfig, BeforeValidator(_path_alone)] | None = None
    """A table's path, or the keys of a table pipeline's `source`. Nulls become NaN."""
    columns: str | Annotated[list[str], Field(min_length=1)] | None = None
    """The table's numeric columns, as names or globs; by default all columns. One name that is
    not in a list gives a vector."""
    shape: Annotated[list[NonNegativeInt], Field(max_length=2)] | None = None
    """The shape of an array that the workers generate, from `seed` or `fill`."""
    seed: Annotated[int, Field(ge=0, lt=2**64)] | None = None
    """The same seed and shape give the same random values on any cluster."""
    distribution: Literal["uniform", "normal"] | None = None
    """By default uniform, from 0 up to 1."""
    fill: FiniteFloat | None = None
    """One value for every element."""
    dtype: Literal["float32", "float64"] | None = None
    """By default `float32` if the source has only floats of up to 32 bits, or else `float64`."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if [self.path, self.table, self.shape].count(None) != 2:
            raise ValueError("needs exactly one of `path`, `table` and `shape`")
        for key, other in _TAKEN_BY.items():
            if getattr(self, key) is not None and getattr(self, other) is None:
                raise ValueError(f"`{key}` needs `{other}`")
        if self.shape is not None and (self.seed is None) == (self.fill is None):
            raise ValueError("`shape` needs exactly one of `seed` and `fill`")
        if self.table and (self.table.on_missing, self.table.on_malformed) != ("fail", "fail"):
            raise ValueError("an array's `table` cannot skip a run or quarantine rows")
        return self

    @property
    def paths(self) -> list[str]:
        """The paths or globs that it is read from."""
        return self.table.paths if self.table else list(filter(None, [self.path]))


class ArraySources(StrictModel):
    """The arrays that expressions can name."""

    arrays: Annotated[
        dict[Name, Annotated[ArrayConfig, BeforeValidator(_path_alone)]], Field(min_length=1)
    ]
    """Arrays of up to two dimensions, by name."""
    part_size: Size | None = None
    """The memory that a task's blocks aim for together. By default it follows the workers'."""
    broadcast_limit: Size = 256 * 2**20
    """The largest array that may be given whole to every worker."""
    on_missing: Literal["fail", "skip"] = "fail"
    """What a run does when an array's file is missing."""
    storage_options: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    """Options for the fsspec file system of an array's `path`. They are never logged or saved."""


class ArrayCheck(StrictModel):
    """What one array must satisfy. Every element is checked."""

    array: str
    """Its name."""
    shape: list[NonNegativeInt | None] | None = None
    """Its dimensions, where `null` allows any length."""
    finite: bool = False
    """Whether it must be free of NaN and infinity."""
    min: FiniteFloat | None = None
    """The lowest value allowed. NaN passes."""
    max: FiniteFloat | None = None
    """The highest value allowed. NaN passes."""
    severity: Severity = "critical"
    """Only a `critical` check fails the gate."""

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if self.shape is None and not self.reads_values:
            raise ValueError("needs at least one of `shape`, `finite`, `min` and `max`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        return self

    @property
    def reads_values(self) -> bool:
        """Whether the shape alone cannot settle it."""
        return self.finite or self.min is not None or self.max is not None


class OutputChecks(StrictModel):
    """Checks of the arrays after the last step, before any is written."""

    checks: list[ArrayCheck] = Field(default_factory=list)
    """As for the source."""
    on_failure: Literal["fail", "warn"] | None = None
    """By default that of the source's gate."""


class ArrayGate(StrictModel):
    """The quality gate for arrays."""

    checks: list[ArrayCheck] = Field(default_factory=list)
    """Checks of the source's arrays."""
    on_failure: Literal["fail", "warn"] = "fail"
    """`fail` publishes nothing. `warn` publishes, and reports."""
    output: OutputChecks = Field(default_factory=OutputChecks)
    """Checks of the results."""


class MatrixStep(StrictModel):
    """One assignment."""

    op: Literal["matrix"]
    """The only step for arrays."""
    assign: Name
    """The array that gets the result: a new name, or one to replace. No source file is changed."""
    expr: str
    """An [expression](matrices.md#expressions), such as `D @ C.T + A + B`."""
    iterations: PositiveInt = 1
    """How often the assignment is made, each time from the result of the last."""


class ArrayExport(StrictModel):
    """Where the arrays go: `NAME.npy` or `NAME.zarr` for each, in one folder."""

    path: Location
    """A folder that only Spillflow writes to, on a file system that all workers share."""
    format: Literal["npy", "zarr"] = "npy"
    """`zarr` needs the `zarr` extra."""
    arrays: Annotated[list[str], Field(min_length=1)] | None = None
    """By default every array that a step assigns, or with no steps every array."""
    mode: Literal["overwrite"] = "overwrite"
    """Each run replaces the whole output."""
    keep_versions: NonNegativeInt = 2
    """How many earlier versions are kept for `spillflow rollback`."""
    work_directory: Location | None = None
    """Holds the results of finished checks until they are published."""

    @model_validator(mode="after")
    def _in_a_folder(self) -> Self:
        if is_url(self.path):
            raise ValueError("`path` is a URL, but arrays can be replaced whole only in a folder")
        return self


class MatrixConfig(BaseConfig):
    """A pipeline whose `source` has `arrays`. It has the other top-level keys of any pipeline."""

    source: ArraySources
    """What to read or generate."""
    validation: ArrayGate = Field(default_factory=ArrayGate, alias="validate")
    """What the arrays must satisfy."""
    transform: list[MatrixStep] = Field(default_factory=list)
    """Assignments, in order."""
    export: ArrayExport
    """Where to publish."""
