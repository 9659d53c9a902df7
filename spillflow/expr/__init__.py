"""SQL expressions over frames, with DuckDB's syntax and rules. sqlglot parses; nothing is run
as Python."""

from spillflow.expr import logic, maths, strings, times
from spillflow.expr.expression import Expression, parse

__all__ = ["Expression", "logic", "maths", "parse", "strings", "times"]
