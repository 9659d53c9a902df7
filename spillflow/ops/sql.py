"""The step that is a whole query. The planner turns it into nodes; it never runs as one."""

from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationInfo, model_validator

from spillflow.config.base import Location
from spillflow.ops.base import BaseOperator, register


@register
class Sql(BaseOperator):
    """A [query](sql.md) over the rows so far, named `input`, and the tables under `sources`.

    Its result replaces the rows. They are in no set order unless it has ORDER BY.
    """

    op = "sql"
    takes_columns = "none"

    query: str | None = None
    """One SELECT statement."""
    file: Location | None = None
    """A UTF-8 file that holds the query."""
    dialect: str = "duckdb"
    """The query's [dialect](dialects.md), such as `spark`, `snowflake` or `bigquery`."""
    input: str = "input"
    """The name by which the query reads the rows so far."""

    @model_validator(mode="before")
    @classmethod
    def _with_text_of_file(cls, options: Any, info: ValidationInfo) -> Any:
        """From here on the text stands for the file, so that saved steps need no file."""
        if not isinstance(options, dict) or not isinstance(options.get("file"), str):
            return options
        if options.get("query") is not None:
            raise ValueError("needs `query` or `file`, and not both")
        path = TypeAdapter(Location).validate_python(options["file"], context=info.context)
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ValueError(f"cannot read its `file`: {error}") from None
        if bind := (info.context or {}).get("bind_sql"):
            text = bind(text, str(options.get("dialect", "duckdb")))
        return {**options, "query": text, "file": None}

    @model_validator(mode="after")
    def _has_a_query(self) -> Self:
        if self.query is None:
            raise ValueError("needs `query` or `file`")
        return self
