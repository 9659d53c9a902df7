"""What a Delta table demands of its rows: CHECK, NOT NULL, invariants and generated columns."""

import json
from collections.abc import Iterator

import pyarrow as pa
import sqlglot

from spillflow.core.errors import ConfigError
from spillflow.expr.expression import parse
from spillflow.sinks.delta.log import DeltaLog
from spillflow.sinks.write import Constraint

_CHECK = "delta.constraints."


def constraints_of(log: DeltaLog, schema: pa.Schema) -> list[Constraint]:
    """The table's constraints, for rows of `schema`. Raises if one cannot be checked on those."""
    found = []
    for name, condition in _conditions(log, set(schema.names)):
        try:
            (translated,) = sqlglot.transpile(condition, read="spark", write="duckdb")
            parse(translated).condition_columns(schema)
        except (ConfigError, sqlglot.errors.SqlglotError) as error:
            raise ConfigError(
                f"The Delta table {log.path} has the constraint `{name}` ({condition}), which "
                f"cannot be checked on these rows: {error}",
                ("export", "path"),
            ) from None
        found.append(Constraint(name, translated))
    return found


def _conditions(log: DeltaLog, columns: set[str]) -> Iterator[tuple[str, str]]:
    """Each constraint's name, and its condition in Spark's SQL."""
    for key, condition in sorted(log.properties.items()):
        if key.startswith(_CHECK):
            yield key.removeprefix(_CHECK), condition
    for field in log.fields:
        name, notes = field["name"], field["metadata"]
        if name not in columns:
            continue
        quoted = "`" + name.replace("`", "``") + "`"
        if not field["nullable"]:
            yield f"{name} NOT NULL", f"{quoted} IS NOT NULL"
        if invariant := notes.get("delta.invariants"):
            yield f"invariant of {name}", json.loads(invariant)["expression"]["expression"]
        if formula := notes.get("delta.generationExpression"):
            yield f"generated column {name}", f"{quoted} <=> ({formula})"
