"""Functions of maps, which they read as lists of keys and values."""

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column
from spillflow.core.errors import ConfigError
from spillflow.expr.casts import convert
from spillflow.expr.comparisons import element_type, not_distinct
from spillflow.expr.elements import Lists, listed
from spillflow.expr.evaluator import Evaluator, Node, arguments, evaluates, to_sql, wrong_type


def is_map(scope: Evaluator, node: Node) -> bool:
    """Whether the node is a map's column or literal."""
    return bool(_pairs(node)) or pa.types.is_map(scope.types([node])[0])


def _pairs(node: Node) -> list[Node]:
    """Those of a literal. sqlglot reads `MAP {'a': 1}[k]` as `MAP ({'a': 1}[k])`."""
    node = node.unnest()
    inner = node.this if isinstance(node, exp.ToMap) else node
    holder = inner.parent.parent if isinstance(inner.parent, exp.Bracket) else inner.parent
    is_literal = isinstance(inner, exp.Struct) and isinstance(holder, exp.ToMap)
    return list(inner.expressions) if is_literal else []


def _entries(scope: Evaluator, node: Node) -> Lists:
    if pairs := _pairs(node):
        keys = scope.unified([pair.this for pair in pairs])
        values = scope.unified([pair.expression for pair in pairs])
        entries = zip(keys, values, strict=True)
        return Lists(listed([key.struct({"key": key, "value": value}) for key, value in entries]))
    column = scope.value(node)
    if not pa.types.is_map(column.type):
        raise wrong_type(node, column, "a map")
    return Lists(column.entries())


def _matches(scope: Evaluator, entries: Lists, key: Node) -> Column:
    keys = entries.elements.field(0)
    kind = element_type(scope, entries.column.with_elements(keys), key)
    return not_distinct(convert(keys, kind), scope.converted(key, kind).take(entries.owners))


def value_at(scope: Evaluator, subject: Node, key: Node) -> Column:
    """`m[key]`"""
    entries = _entries(scope, subject)
    return entries.first(entries.elements.field(1), _matches(scope, entries, key))


@evaluates(exp.ToMap)
def _literal(scope: Evaluator, node: Node) -> Column:
    """`m[key]`: The key's value, or null. In all of these, `m` is a column or `MAP {'a': 1}`."""
    if not isinstance(node.this, exp.Bracket):
        raise ConfigError(f"{to_sql(node)} can only be looked into, as in `MAP {{'a': 1}}[key]`.")
    return value_at(scope, *arguments(node.this, 2))


@evaluates("map_extract", "element_at")
def _extract(scope: Evaluator, node: Node) -> Column:
    """`map_extract(m, key)`, `element_at(m, key)`: A list of the key's value, or an empty one."""
    subject, key = arguments(node, 2)
    entries = _entries(scope, subject)
    found = entries.only(_matches(scope, entries, key))
    return found.with_elements(found.elements().field(1))


@evaluates("map_contains")
def _contains(scope: Evaluator, node: Node) -> Column:
    """`map_contains(m, key)`"""
    subject, key = arguments(node, 2)
    entries = _entries(scope, subject)
    found = entries.count(_matches(scope, entries, key)).compare(">", 0)
    return found.with_nulls_of(entries.column).with_nulls_of(scope.value(key))


@evaluates(exp.MapKeys, exp.MapValues, "map_entries")
def _as_list(scope: Evaluator, node: Node) -> Column:
    """`map_keys(m)`, `map_values(m)`, `map_entries(m)`: Lists. An entry is a struct of `key` and
    `value`."""
    entries = _entries(scope, arguments(node, 1)[0])
    if isinstance(node, exp.Anonymous):
        return entries.column
    return entries.column.with_elements(entries.elements.field(isinstance(node, exp.MapValues) * 1))


@evaluates(exp.Cardinality)
def _size(scope: Evaluator, node: Node) -> Column:
    """`cardinality(m)`: How many keys it has."""
    return _entries(scope, node.this).column.lengths().cast(pa.int64())
