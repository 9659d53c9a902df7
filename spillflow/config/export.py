"""The `export` section."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from spillflow.config.base import Location, Size, StrictModel

Compression = Literal["snappy", "zstd", "gzip", "lz4", "none"]
Format = Literal["parquet", "csv", "arrow", "delta"]

_COMPRESSIONS = {"csv": ("none", "gzip", "zstd"), "arrow": ("none", "lz4", "zstd")}


class ExportConfig(StrictModel):
    """Where the rows go."""

    path: Location
    """A folder or URL that only Spillflow writes to."""
    format: Format = "parquet"
    """`delta` is a Delta Lake table, and needs the `delta` extra."""
    mode: Literal["overwrite", "append", "replace_partitions"] = "overwrite"
    """`append` adds the input files that are not published yet. `replace_partitions` replaces
    the partitions that this run has rows for, and keeps the others."""
    on_rewritten: Literal["fail", "append"] = "fail"
    """What an append does with new files that may repeat the rows of inputs that are gone, as
    after an upstream table was overwritten. Use `append` if such files only ever hold new rows."""
    partition_by: list[str] = Field(default_factory=list)
    """Text, integer, boolean or date columns whose values become Hive folders."""
    file_size: Size | None = None
    """The size that files aim for. A file never holds more than one partition of the source,
    which is also the default: raise `source.part_size` for larger ones."""
    compression: Compression | None = None
    """By default `snappy` for Parquet and Delta, and `none` for CSV and Arrow."""
    escape_formulas: bool | None = None
    """In CSV, puts `'` before text that a spreadsheet would run, such as `=1+1`. By default the
    text is kept and the run warns; `false` keeps it without a warning."""
    shuffle_seed: NonNegativeInt | None = None
    """Shuffles the run's rows, the same way for the same seed. By default input order is kept."""
    keep_versions: NonNegativeInt = 2
    """How many earlier versions are kept for `spillflow rollback`."""
    work_directory: Location | None = None
    """Holds the results of finished stages until they are published. Workers on other machines
    must see it at the same path. For a URL it holds the lock too. By default it lies beside a
    local `path`, and under `~/.cache/spillflow` for a URL."""
    storage_options: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    """Options for fsspec, such as `endpoint_url`. They are never logged or stored."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.mode == "replace_partitions" and not self.partition_by:
            raise ValueError("`mode: replace_partitions` needs `partition_by`")
        if len(set(self.partition_by)) < len(self.partition_by):
            raise ValueError("`partition_by` names a column twice")
        if self.escape_formulas and self.format != "csv":
            raise ValueError("`escape_formulas` needs `format: csv`")
        allowed = _COMPRESSIONS.get(self.format)
        if allowed and self.compression and self.compression not in allowed:
            raise ValueError(f"the compression of {self.format} is one of {', '.join(allowed)}")
        return self

    @property
    def codec(self) -> Compression:
        """The compression in effect."""
        return self.compression or ("none" if self.format in _COMPRESSIONS else "snappy")
