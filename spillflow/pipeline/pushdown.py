"""What ingest may leave unread, without hiding a row or a column from the gate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from sqlglot import exp

from spillflow import expr
from spillflow.backend.column import Comparison
from spillflow.config.pipeline import PipelineConfig
from spillflow.expr.scope import Node, resolve
from spillflow.ops.rows import Filter
from spillflow.quality.measure import columns_of
from spillflow.sources import Predicate

if TYPE_CHECKING:
    from spillflow.pipeline.plan import Work

# Each comparison, and the same with its sides exchanged.
_COMPARISONS: dict[type, tuple[Comparison, Comparison]] = {
    exp.EQ: ("==", "=="),
    exp.NEQ: ("!=", "!="),
    exp.LT: ("<", ">"),
    exp.LTE: ("<=", ">="),
    exp.GT: (">", "<"),
    exp.GTE: (">=", "<="),
}


def columns_to_read(config: PipelineConfig, work: Work, schema: pa.Schema) -> list[str]:
    """The columns that a step or an expectation uses; all, if rows may be quarantined."""
    checks = [rule.check for rule in work.rules if not rule.of_output]
    quarantines = any(rule.quarantines for rule in work.rules)
    if quarantines and config.validation.on_failure == "quarantine":
        return list(schema.names)
    used = {*work.program.source_columns, *columns_of(check.scope for check in checks)}
    used.update(drift.column for drift in work.drifts if drift.column is not None)
    return [name for name in schema.names if name in used] or schema.names[:1]


def predicates_to_push(config: PipelineConfig, work: Work, schema: pa.Schema) -> list[Predicate]:
    """What the `filter` steps at the start ask of each row, unless there are expectations.

    After any other step, a column may have changed or have been fitted on all rows.
    """
    predicates: list[Predicate] = []
    for step in () if work.rules or work.drifts else config.transform:
        if not isinstance(step.operator, Filter) or step.operator.where is None:
            break
        predicates += implied_by(step.operator.where, schema)
    return predicates


def implied_by(condition: str, schema: pa.Schema) -> list[Predicate]:
    """Comparisons of a column with a literal that hold wherever the SQL condition is true."""
    predicates = []
    for column, op, literal in _comparisons(expr.parse(condition).tree):
        name = resolve(column, schema.names)
        if (value := _value(literal, schema.field(name).type)) is not None:
            predicates.append(Predicate(name, op, value))
    return predicates


def _comparisons(node: Node) -> Iterator[tuple[Node, Comparison, Node]]:
    node = node.unnest()
    if isinstance(node, exp.And):
        for part in node.flatten():
            yield from _comparisons(part)
    elif type(node) in _COMPARISONS:
        sides = (node.this, node.expression), (node.expression, node.this)
        for (left, right), op in zip(sides, _COMPARISONS[type(node)], strict=True):
            if isinstance(left, exp.Column):
                yield left, op, right
    elif isinstance(node.this, exp.Column):
        if isinstance(node, exp.Between) and not node.args.get("symmetric"):
            yield node.this, ">=", node.args["low"]
            yield node.this, "<=", node.args["high"]
        elif isinstance(node, exp.In) and (ends := _ends(node.expressions)):
            yield node.this, ">=", ends[0]
            yield node.this, "<=", ends[1]


def _ends(literals: Sequence[Node]) -> tuple[Node, Node] | None:
    """The lowest and highest of a list of integers."""
    if not literals or not all(literal.is_int for literal in literals):
        return None
    ordered = sorted(literals, key=lambda literal: int(literal.to_py()))
    return ordered[0], ordered[-1]


def _value(literal: Node, kind: pa.DataType) -> Any:
    """The literal, if SQL compares it with such a column in the column's own type."""
    if isinstance(literal, exp.Cast) and literal.to.is_type("date") and pa.types.is_date(kind):
        literal = literal.this
    if literal.is_string:
        dated = pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and kind.tz is None)
        return literal.this if dated or pa.types.is_string(kind) else None
    if literal.is_number and kind == pa.float64():
        return float(literal.to_py())
    if literal.is_int and pa.types.is_integer(kind):
        return int(literal.to_py())
    return literal.this if isinstance(literal, exp.Boolean) and pa.types.is_boolean(kind) else None
