"""SQL that depends on a value's type, which a dialect's translation does not know."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from spillflow.backend import Column, re2
from spillflow.core.errors import ConfigError
from spillflow.expr.evaluator import Evaluator, Node, evaluates, function_name, to_sql
from spillflow.expr.types import sql_name

SUBJECT = exp.Anonymous(this="subject", expressions=[])


@evaluates("by_type")
def _by_type(scope: Evaluator, node: Node) -> Column:
    """`by_type(a, 'FLOAT|DOUBLE', round(subject()), subject())`: What follows the first regular
    expression that matches all of `typeof(a)`, or else the last argument. There `subject()` is `a`.
    DuckDB lacks this; other [dialects](dialects.md) are translated with it."""
    if len(node.expressions) < 4 or len(node.expressions) % 2:
        raise ConfigError(
            f"{to_sql(node)} needs a value, patterns with their results, and one more."
        )
    subject, *pairs, otherwise = node.expressions
    name = pa.scalar(sql_name(scope.types([subject])[0]))
    cases = zip(pairs[::2], pairs[1::2], strict=True)
    chosen = next((result for pattern, result in cases if _fits(scope, name, pattern)), otherwise)
    frame, tree = scope.frame, exp.Paren(this=chosen.copy())
    if not (scope.is_constant(subject) or isinstance(subject, exp.Column)):
        label = "value"
        while label in frame.columns:
            label += "_"
        frame, subject = frame.assign({label: scope.value(subject)}), exp.column(label)
    for use in list(_uses(tree)):
        use.replace(subject.copy())
    return Evaluator(frame, tree).value(tree)


def _fits(scope: Evaluator, name: pa.Scalar, pattern: Node) -> bool:
    if not re2.is_valid(whole := f"^(?:{scope.constant(pattern, pa.string())})$"):
        raise ConfigError(
            f"In {to_sql(pattern.parent)}, {to_sql(pattern)} is no regular expression."
        )
    return bool(pc.match_substring_regex(name, whole).as_py())


def _uses(node: Node) -> Iterator[Node]:
    """The results of an inner `by_type` have a subject of their own."""
    name = function_name(node)
    if name == SUBJECT.name:
        yield node
    for part in node.expressions[:1] if name == "by_type" else node.iter_expressions():
        yield from _uses(part)
