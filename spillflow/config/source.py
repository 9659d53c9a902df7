"""The `source` section: where the data is, and how to read it."""

import codecs
from collections import Counter
from typing import Any, Literal, Self
from urllib.parse import quote

from pydantic import Field, NonNegativeInt, ValidationInfo, field_validator, model_validator

from spillflow.config.base import Location, Size, StrictModel
from spillflow.config.database import with_table_path
from spillflow.config.source_types import parse_type
from spillflow.core.database import is_database_url

FormatName = Literal["parquet", "csv", "tsv", "jsonl", "orc", "arrow", "edges", "mtx", "iceberg"]
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class SourceConfig(StrictModel):
    """Where the data is, and how to read it. What is left out is detected, and shown by `plan`."""

    path: Location | list[Location]
    """A file, folder, glob or URL, or a list of them. Below a folder or glob, names that start
    with `_` or `.` are skipped, and folders named `key=value` become columns. A Delta table is
    read from its log. It is left out beside `database` or `catalog`."""

    format: FormatName | None = None
    """The files' format; `edges` is an edge list, and `mtx` Matrix Market. Text may be compressed
    with gzip, zstd, bzip2 or xz, or be alone in a zip."""

    version: NonNegativeInt | None = None
    """The version of a Delta table, or the id of an Iceberg snapshot. By default the latest."""

    changes: bool = False
    """Reads a Delta table's [changes](tables.md#changes) since the last run, with `_change_type`
    and `_commit_version`."""

    catalog: str | dict[str, Any] | None = Field(default=None, exclude=True, repr=False)
    """An Iceberg catalog that has `table`: its name in pyiceberg's config, or its properties."""

    database: str | None = Field(default=None, exclude=True, repr=False)
    """A [database](tables.md#databases), as `sqlite:///shop.db` or `postgresql://user@host/name`.
    Give a URL with a password as `{env: NAME}` or `{secret: name}`."""

    table: str | None = Field(default=None, min_length=1)
    """The table or view in `database`, or the table in `catalog`."""

    query: str | None = Field(default=None, min_length=1)
    """A `SELECT` in the database's own dialect, in place of `table`."""

    cursor: str | None = Field(default=None, min_length=1)
    """A column of the database's rows that only grows, such as `updated_at`. A run reads the rows
    that no earlier run has published."""

    part_size: Size | None = None
    """The decoded size that a partition aims for. By default it follows the workers' memory."""

    on_missing: Literal["fail", "skip"] = "fail"
    """What a run does when `path` matches no file."""

    storage_options: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    """Options for the fsspec file system of a URL. They are never logged or saved."""

    dtypes: str | dict[str, str] = Field(default_factory=dict)
    """Declared types by column name or pattern, such as `{zip: string, "I*": int32}`, or one type
    for all columns. A declared type always wins, and a value that it cannot hold is an error."""

    new_columns: Literal["add", "ignore", "fail"] = "add"
    """What to do with a column that the last published run did not have."""

    missing_columns: Literal["fill", "fail"] = "fill"
    """What to do when a file lacks a column that another file or the last published run has.
    `fill` makes it null."""

    on_malformed: Literal["fail", "quarantine"] = "fail"
    """What to do with a row of text that cannot be read. `quarantine` keeps its raw text."""

    encoding: str | None = None
    """The encoding of text, by its Python name, such as `utf-8`, `cp1252` or `utf-16`."""

    delimiter: str | None = None
    """What lies between CSV fields, such as `;` or `::`. `tab` and `space` may be spelled out."""

    quote: str = '"'
    """The character around CSV fields, doubled inside them. `""` turns quoting off. Unless
    this is set, so do quotes that are plainly part of the text of a tab-separated file."""

    escape: Literal["", "\\"] | None = None
    """A backslash, if it escapes the next character of CSV, as in Spark's files and the dumps of
    PostgreSQL and MySQL. With `""` it is plain text, even where it looks like an escape."""

    skip_lines: int | None = Field(default=None, ge=0)
    """How many lines of each CSV file come before its header, or before its first row."""

    header: bool | None = None
    """Whether each CSV file has a row of column names."""

    names: list[str] | None = Field(default=None, min_length=1)
    """The names of the CSV columns, in order. They replace a header."""

    trim: bool | None = None
    """Whether to drop the spaces around CSV fields, outside any quotes."""

    skip_empty_rows: bool | None = None
    """Whether to leave out CSV rows in which every field is empty, such as `,,,`. By default
    only those at the end of a file are."""

    null_values: list[str] | None = None
    """The CSV values that mean null in every column, beside the empty field. By default `NA`,
    `N/A`, `NULL` and the like do, but only in a column that is not text, and `\\N` does in any.
    With `[]`, even an empty field of a text column is an empty string."""

    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers in CSV."""

    thousands: Literal["", ".", ",", "'", " "] | None = None
    """The mark between groups of digits in CSV. `""` says that there is none."""

    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in CSV dates such as 03/04/2025."""

    @property
    def paths(self) -> list[str]:
        """`path` as a list."""
        return [self.path] if isinstance(self.path, str) else self.path

    @model_validator(mode="before")
    @classmethod
    def _named_table(cls, values: Any, info: ValidationInfo) -> Any:
        """Gives a table in a database or catalog a `path`, by which messages name it."""
        if not isinstance(values, dict):
            return values
        if isinstance(path := values.get("path"), str) and is_database_url(path):
            if info.context:
                raise ValueError("should name a database under `database`, and not `path`")
            # `Dataset` and `peek` take any source as one argument.
            values = {**{k: v for k, v in values.items() if k != "path"}, "database": path}
        if values.get("database") is not None:
            return with_table_path(values, info)
        if values.get("catalog") is None:
            return values
        if "path" in values:
            raise ValueError("has both `path` and `catalog`. Remove one of them")
        return {
            "format": "iceberg",
            **values,
            "path": f"iceberg://{quote(str(values.get('table')))}",
        }

    @model_validator(mode="after")
    def _one_kind_of_table(self) -> Self:
        if self.database is not None:
            if (self.table is None) == (self.query is None):
                raise ValueError("`database` needs either `table` or `query`")
            if self.catalog or self.format or self.changes or self.version is not None:
                raise ValueError("`database` takes no `catalog`, `format`, `changes` or `version`")
        elif self.query or self.cursor:
            raise ValueError("`query` and `cursor` need `database`")
        elif (self.catalog is None) != (self.table is None):
            raise ValueError("`catalog` needs `table`, and `table` needs `catalog` or `database`")
        if self.catalog is not None and self.format != "iceberg":
            raise ValueError("`catalog` is for `format: iceberg`")
        if self.changes and self.format == "iceberg":
            raise ValueError("`changes` is for Delta tables")
        is_table = self.changes or self.version is not None or self.format == "iceberg"
        if is_table and len(self.paths) > 1:
            raise ValueError("`path` should name one table")
        return self

    @field_validator("path")
    @classmethod
    def _some_path(cls, path: str | list[str]) -> str | list[str]:
        if not path:
            raise ValueError("should name at least one file, folder, glob or URL")
        return path

    @field_validator("dtypes")
    @classmethod
    def _known_types(cls, dtypes: str | dict[str, str]) -> str | dict[str, str]:
        for text in [dtypes] if isinstance(dtypes, str) else dtypes.values():
            parse_type(text)
        return dtypes

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        if encoding is None:
            return None
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError("should be an encoding such as utf-8, cp1252 or utf-16") from None
        return codecs.lookup(encoding).name

    @field_validator("delimiter")
    @classmethod
    def _within_a_line(cls, text: str | None) -> str | None:
        if text is not None and ("\r" in text or "\n" in text):
            raise ValueError("should hold no line break")
        return text if text is None else _DELIMITER_NAMES.get(text, text)

    @field_validator("quote")
    @classmethod
    def _one_character(cls, text: str | None) -> str | None:
        if text is None:
            return None
        text = _DELIMITER_NAMES.get(text, text)
        if len(text) > 1 or not text.isascii() or text in ("\r", "\n"):
            raise ValueError("should be one ASCII character, other than a line break")
        return text

    @field_validator("names")
    @classmethod
    def _distinct_names(cls, names: list[str] | None) -> list[str] | None:
        for name, count in Counter(names or ()).items():
            if count > 1 or not name:
                raise ValueError(f"has `{name}` twice" if name else "has an empty name")
        return names

    @field_validator("null_values", mode="before")
    @classmethod
    def _numbers_as_text(cls, values: Any) -> Any:
        """YAML reads the -999 in `[NA, -999]` as a number."""
        if not isinstance(values, list):
            return values
        return [str(value) if type(value) is int else value for value in values]

    @model_validator(mode="after")
    def _distinct_marks(self) -> Self:
        if self.delimiter == "" or (self.quote and self.quote in (self.delimiter or "")):
            raise ValueError("`delimiter` should be a character, and differ from `quote`")
        if self.escape and self.escape in (self.delimiter or "") + self.quote:
            raise ValueError("`escape` should differ from `delimiter` and `quote`")
        if self.decimal is not None and self.decimal == self.thousands:
            raise ValueError("`decimal` and `thousands` should differ")
        return self
