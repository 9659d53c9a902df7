"""The `export` section."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, ValidationInfo, model_validator

from spillflow.config.base import Location, Size, StrictModel
from spillflow.config.database import with_table_path
from spillflow.core.database import is_database_url

Compression = Literal["snappy", "zstd", "gzip", "lz4", "none"]
Format = Literal["parquet", "csv", "arrow", "delta"]

_COMPRESSIONS = {"csv": ("none", "gzip", "zstd"), "arrow": ("none", "lz4", "zstd")}
_ONLY_FOR_FILES = {
    "format",
    "partition_by",
    "file_size",
    "compression",
    "escape_formulas",
    "shuffle_seed",
}


class ExportConfig(StrictModel):
    """Where the rows go."""

    path: Location
    """A folder or URL that only Spillflow writes to. It is left out beside `database`."""
    database: str | None = Field(default=None, exclude=True, repr=False)
    """A [database](tables.md#writing-to-a-database), whose URL is given as for a source."""
    table: str | None = Field(default=None, min_length=1)
    """The table in `database`."""
    format: Format = "parquet"
    """`delta` is a Delta Lake table, and needs the `delta` extra."""
    mode: Literal["overwrite", "append", "replace_partitions", "merge", "history"] = "overwrite"
    """`append` adds the input files that are not published yet. `replace_partitions` replaces
    the partitions that this run has rows for, and keeps the others. [`merge`](tables.md#merge)
    updates and inserts by `keys`, and [`history`](tables.md#history) keeps each key's states."""
    keys: list[str] = Field(default_factory=list)
    """The columns that identify a row, for `merge` and `history`."""
    order_by: str | None = None
    """The column whose greatest value wins, also against the published row. Without it, the last
    row of the input wins."""
    delete_when: str | None = None
    """A condition in SQL. A winning row that meets it deletes its key."""
    new_columns: Literal["fail", "add"] = "fail"
    """What to do with a column that the published rows lack. With `add`, it is null in them."""
    on_rewritten: Literal["fail", "append"] = "fail"
    """What an append does with new files that may repeat the rows of inputs that are gone, as
    after an upstream table was overwritten. Use `append` if such files only ever hold new rows."""
    partition_by: list[str] = Field(default_factory=list)
    """Text, integer, boolean or date columns whose values become Hive folders."""
    file_size: Size | None = None
    """The size that files aim for. By default a file holds one partition of the source, and with
    `partition_by` as many of a folder's rows as a partition could."""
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
    [may need to see it](clusters.md) at the same path. For a URL it holds the lock too. By default
    it lies beside a local `path`, and under `~/.cache/spillflow` for a URL."""
    storage_options: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    """Options for fsspec, such as `endpoint_url`. They are never logged or stored."""

    @model_validator(mode="before")
    @classmethod
    def _named_table(cls, values: Any, info: ValidationInfo) -> Any:
        """Gives a table in a database a `path`, by which locks and messages name it."""
        if not isinstance(values, dict):
            return values
        if values.get("database") is not None:
            return with_table_path(values, info)
        if is_database_url(str(values.get("path"))):
            raise ValueError("should name a database under `database`, and not `path`")
        return values

    @model_validator(mode="after")
    def _check_database(self) -> Self:
        if (self.database is None) != (self.table is None):
            raise ValueError("needs both `database` and `table`, or neither")
        if self.database is not None:
            if self.mode not in ("overwrite", "append", "merge"):
                raise ValueError("the `mode` of a database is `overwrite`, `append` or `merge`")
            for key in sorted(_ONLY_FOR_FILES & self.model_fields_set):
                raise ValueError(f"`{key}` is for files, and not for a `database`")
        return self

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.mode not in ("merge", "history"):
            if self.keys or self.order_by or self.delete_when:
                raise ValueError(
                    "`keys`, `order_by` and `delete_when` need `mode: merge` or `history`"
                )
            return self
        if not self.keys or len(set(self.keys)) < len(self.keys) or self.order_by in self.keys:
            raise ValueError(f"`mode: {self.mode}` needs `keys`, each once and without `order_by`")
        if self.mode == "history" and self.order_by is None:
            raise ValueError("`mode: history` needs `order_by`, which says when a state began")
        if self.format not in ("parquet", "delta"):
            raise ValueError(f"`mode: {self.mode}` needs `format: parquet` or `delta`")
        if self.shuffle_seed is not None:
            raise ValueError(
                f"`mode: {self.mode}` keeps rows in place, and takes no `shuffle_seed`"
            )
        return self

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.mode == "replace_partitions" and not self.partition_by:
            raise ValueError("`mode: replace_partitions` needs `partition_by`")
        if len(set(self.partition_by)) < len(self.partition_by):
            raise ValueError("`partition_by` names a column twice")
        if self.escape_formulas and self.format != "csv":
            raise ValueError("`escape_formulas` needs `format: csv`")
        if self.new_columns == "add" and self.format == "csv":
            raise ValueError("`new_columns: add` needs a `format` that has types, and not `csv`")
        allowed = _COMPRESSIONS.get(self.format)
        if allowed and self.compression and self.compression not in allowed:
            raise ValueError(f"the compression of {self.format} is one of {', '.join(allowed)}")
        return self

    @property
    def kind(self) -> str:
        """What the rows are stored as, for messages."""
        return self.format if self.database is None else "a database table"

    @property
    def codec(self) -> Compression:
        """The compression in effect."""
        return self.compression or ("none" if self.format in _COMPRESSIONS else "snappy")
