"""A study's figures and conclusions, as they are stored."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from spillflow.core.errors import InputError
from spillflow.core.formats import read_versioned
from spillflow.scaling.amdahl import Fit

FORMAT_VERSION = 1

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Sample(BaseModel):
    """One timed run. `seconds` are from cluster up to published."""

    seconds: Positive
    busy_seconds: float
    """The part in which any task was running or ready to."""
    parallel_seconds: float
    """The part in which two or more were."""
    stages: dict[str, float] = {}
    spilled_bytes: int = 0
    sent_bytes: int | None = None
    """What the workers sent each other."""
    sent_from_device: int | None = None
    """The part of that which never touched the host."""


class Trial(BaseModel):
    """What was measured, or given, for one count and spill limit."""

    count: PositiveInt
    limit: str | None = None
    rates: Annotated[list[Positive], Field(min_length=1)]
    samples: list[Sample] = []
    rows: int | None = None
    decoded_bytes: int | None = None
    cluster: str | None = None
    """The cluster in words."""
    settings: dict[str, Any] = {}
    """The `cluster` section that it ran with."""


class Point(BaseModel):
    """A trial's medians. Speed-up and efficiency are over the smallest count."""

    count: int
    rate: float
    speed_up: float
    efficiency: float
    seconds: float | None = None
    bytes_per_second: float | None = None


class Series(BaseModel):
    """The points of one spill limit. A single count has no fit."""

    limit: str | None
    points: list[Point]
    fit: Fit | None


class Recommendation(BaseModel):
    """The count to pay for. `cluster` is the section that its profile holds."""

    count: int
    limit: str | None
    efficiency: float
    min_efficiency: float
    cluster: dict[str, Any]


class Projected(BaseModel):
    """A case that was not measured."""

    count: int
    rate: float
    decoded_bytes: int | None = None
    seconds: float | None = None
    """If the time in which no task ran stays as it is, whatever the size of the data."""
    most_seconds: float | None = None
    """If that grows with the data too."""
    link_seconds: float | None = None
    """How long each worker would send, at `link_speed`."""


class Projection(BaseModel):
    """Arithmetic, not measurement. The two parts are those of one GPU or worker."""

    basis: Literal["fit", "schedule"]
    serial_seconds: float | None
    parallel_seconds: float | None
    cases: list[Projected]
    link_speed: float | None = None
    """The bytes a second that each worker can send to the others."""
    exchanged_share: float | None = None
    """The bytes that change partitions for each decoded one, if several workers have shown it."""


class Study(BaseModel):
    """`trials` are the evidence, and all that follows them is worked out from it."""

    format_version: int = FORMAT_VERSION
    name: str
    backend: Literal["gpu", "cpu"]
    measured: bool
    """False for figures that were given."""
    warnings: list[str] = []
    trials: Annotated[list[Trial], Field(min_length=1)]
    series: list[Series]
    recommendation: Recommendation
    projection: Projection | None
    remarks: list[str] = []

    def units(self, count: int = 2) -> str:
        """What is counted, in the singular for 1."""
        return units(self.backend, count)


def units(backend: str, count: int) -> str:
    """What a study on that backend counts, in the singular for 1."""
    return ("GPU" if backend == "gpu" else "CPU worker") + "s" * (count != 1)


def read_study(path: Path) -> Study:
    """Reads the JSON of this or any earlier release."""
    try:
        return Study.model_validate(read_versioned(path, FORMAT_VERSION))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path} is no scaling study: {first['loc']}: {first['msg']}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
