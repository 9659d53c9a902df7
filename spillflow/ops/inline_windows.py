"""Window calls inside a step's expressions, which are computed by a step of their own before it."""

from collections.abc import Callable, Mapping, Sequence

from sqlglot import exp

from spillflow.core.errors import ConfigError, Key
from spillflow.expr import Expression, parse
from spillflow.expr.evaluator import Node
from spillflow.ops.base import BaseOperator, SchemaOperator, Selection, Shape
from spillflow.ops.schema import ColumnSchema, Schema
from spillflow.ops.window import Window


class _Windows(Window):
    """`places` has, for each call, the key of the option that it is in."""

    places: dict[str, list[str]]

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        try:
            return super().shape(selection, columns, side_sources)
        except ConfigError as error:
            raise ConfigError(error.problem, tuple(self.places[str(error.key[1])])) from None


class _DropWindows(SchemaOperator):
    op = "drop"

    names: list[str]

    def relabel(self, columns: Schema) -> dict[str, ColumnSchema]:
        return columns.excluding_by_name(self.names).column_schemas


def around_windows(
    expressions: Mapping[Key, str], make: Callable[[Key, str], BaseOperator]
) -> Sequence[BaseOperator]:
    """`make` of each expression, by its place among the options, after the windows that it has.

    An expression may read the columns that earlier ones make, each named as its key ends. Until
    one does, their windows share a step.
    """
    operators: list[BaseOperator] = []
    batch: list[BaseOperator] = []
    places: dict[str, list[str]] = {}
    made: set[str] = set()

    def flush() -> None:
        if places:
            batch.insert(0, _Windows(expressions={each: each for each in places}, places=places))
            batch.append(_DropWindows(names=list(places)))
        operators.extend(batch)
        for each in (batch, places, made):
            each.clear()

    for key, text in expressions.items():
        tree = parse(text).tree
        calls = list(tree.find_all(exp.Window))
        read = {name.name.casefold() for call in calls for name in call.find_all(exp.Identifier)}
        if read & made:
            flush()
        places |= {Expression(call).text: list(map(str, key)) for call in calls}
        batch.append(make(key, Expression(tree.transform(_as_column)).text if calls else text))
        made.add(str(key[-1]).casefold())
    flush()
    return operators


def _as_column(node: Node) -> Node:
    return exp.column(Expression(node).text, quoted=True) if isinstance(node, exp.Window) else node
