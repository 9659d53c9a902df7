"""SQL expressions over frames, with DuckDB's syntax and rules. sqlglot parses; nothing is run
as Python."""

from spillflow.expr import (  # noqa: F401 - each registers its functions
    comparisons,
    encodings,
    intervals,
    json,
    lists,
    logic,
    maps,
    maths,
    overloads,
    patterns,
    strings,
    structs,
    times,
    zones,
)
from spillflow.expr.expression import Expression, parse

__all__ = ["Expression", "logic", "maths", "parse", "strings", "times"]
