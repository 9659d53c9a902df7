"""Columns, and the structs within them."""

from collections.abc import Iterable

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column
from spillflow.core.errors import ConfigError, suggest
from spillflow.core.types import type_name
from spillflow.expr.evaluator import Evaluator, Node, evaluates, resolve_fields, to_sql
from spillflow.expr.types import field_index


def field_of(node: Node, structs: Column, names: Iterable[str]) -> Column:
    """The field that those names lead to, one within another."""
    for name in names:
        kind = structs.type
        if pa.types.is_null(kind):
            return structs
        if not pa.types.is_struct(kind):
            hint = f" For JSON text, write `->> '{name}'`." if pa.types.is_string(kind) else ""
            raise ConfigError(f"In {to_sql(node)}, {type_name(kind)} has no field `{name}`.{hint}")
        if (index := field_index(kind, name)) is None:
            raise ConfigError(
                f"In {to_sql(node)}, there is no field `{name}`. {suggest(name, kind.names)}"
            )
        structs = structs.field(index)
    return structs


@evaluates(exp.Column)
def _column(scope: Evaluator, node: Node) -> Column:
    """`price`, `"unit price"`, `user.id`: A column. If none is named `user.id`, that is the field
    `id` of the struct `user`. A name may differ in case, if only one column or field does."""
    name, fields = resolve_fields(node, scope.frame.columns)
    return field_of(node, scope.frame[name], fields)


@evaluates(exp.Dot, exp.StructExtract)
def _field(scope: Evaluator, node: Node) -> Column:
    """`(s).name`, `s['name']`, `struct_extract(s, 'name')`: Null for a null struct."""
    if isinstance(node, exp.StructExtract):
        name = scope.constant(node.expression, pa.string())
    elif isinstance(node.expression, exp.Identifier):
        name = node.expression.name
    else:
        raise ConfigError(f"{to_sql(node)} should be written as a call, as in `lower(name)`.")
    return field_of(node, scope.value(node.this), [name])


@evaluates(exp.Struct)
def _struct(scope: Evaluator, node: Node) -> Column:
    """`{'a': x, 'b': y}`, `struct_pack(a := x, b := y)`: A struct."""
    fields: dict[str, Column] = {}
    for part in node.expressions:
        if not isinstance(part, exp.PropertyEQ | exp.Column):
            raise ConfigError(f"In {to_sql(node)}, {to_sql(part)} needs a name.")
        if part.name.casefold() in map(str.casefold, fields):
            raise ConfigError(f"{to_sql(node)} has two fields named `{part.name}`.")
        fields[part.name] = scope.value(part if isinstance(part, exp.Column) else part.expression)
    if not fields:
        raise ConfigError(f"{to_sql(node)} needs a field.")
    return next(iter(fields.values())).struct(fields)
