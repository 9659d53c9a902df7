"""A filter compares a column of dates with a date, and so can move, and skip data by it.

As they are written, `day >= DATE '2024-03-01' - INTERVAL 7 DAY` compares timestamps, and
`CAST(day AS DATE)` might fail.
"""

import datetime as dt
import re

import pyarrow as pa
from sqlglot import exp

from spillflow.expr import calendar
from spillflow.expr.evaluator import fold_constant
from spillflow.ops.conditions import without_parentheses
from spillflow.plan.algebra import condition_of, filtered
from spillflow.plan.nodes import Node, Relational, transform
from spillflow.plan.terms import Term, ref_of

_COMPARISONS = exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between
_EPOCH = dt.date(1970, 1, 1)
_DAYS = range((dt.date.min - _EPOCH).days, (dt.date.max - _EPOCH).days + 1)


def simplify_dates(root: Node) -> Node:
    """The plan without casts of dates to dates, or sums of constant dates, in such comparisons."""
    return transform(root, _with_plain_dates)


def _with_plain_dates(node: Node, inputs: tuple[Node, ...]) -> Node:
    node = node.on(*inputs)
    if not isinstance(node, Relational) or node.predicate is None:
        return node
    if all(ref.column.type != pa.date32() for ref in node.reads):
        return node
    terms = condition_of(node)
    changes = [change for term in terms for change in _plain_operands(term)]
    for operand, plain in changes:
        operand.replace(plain)
    return filtered(node.input, node.step, terms) if changes else node


def _plain_operands(term: Term) -> list[tuple[Term, Term]]:
    """What replaces which operand, if it compares only columns of dates and whole days."""
    if not isinstance(term, _COMPARISONS) or not any(map(_date_column, term.iter_expressions())):
        return []
    pairs = [(each, _date_column(each) or _date_literal(each)) for each in term.iter_expressions()]
    if not all(plain for _, plain in pairs):
        return []
    return [(operand, plain) for operand, plain in pairs if plain != operand]


def _date_column(operand: Term) -> Term | None:
    node = without_parentheses(operand)
    while isinstance(node, exp.Cast) and node.to.is_type("date"):
        node = without_parentheses(node.this)
    ref = ref_of(node)
    return node if ref and ref.column.type == pa.date32() else None


def _date_literal(operand: Term) -> Term | None:
    if operand.is_string:
        return operand if re.fullmatch(r"\d{4}-\d\d-\d\d", operand.name) else None
    if operand.find(exp.Identifier, exp.Anonymous, exp.Any, exp.All):
        return None
    value = fold_constant(operand)
    is_naive = pa.types.is_timestamp(value.type) and value.type.tz is None
    if value.null_count or not (is_naive or value.type == pa.date32()):
        return None
    days, rest = divmod(calendar.to_ticks(value).to_list()[0], calendar.ticks_per_day(value.type))
    if rest or days not in _DAYS:
        return None
    return exp.cast(exp.Literal.string((_EPOCH + dt.timedelta(days)).isoformat()), "date")
