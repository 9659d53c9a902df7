"""`[f(x) FOR x IN list IF p(x)]`, as the list functions that it stands for."""

import functools
from collections.abc import Sequence
from typing import Any

from sqlglot import exp

from spillflow.core.errors import ConfigError


def without_comprehensions(tree: Any) -> Any:
    """Changes the tree, and gives its root."""
    for node in reversed(list(tree.find_all(exp.Comprehension))):
        brackets, items = node.parent, node.args["iterator"]
        names = [each for each in (node.expression, node.args.get("position")) if each]
        if (condition := node.args.get("condition")) is not None:
            if len(names) > 1:
                raise ConfigError("A list comprehension takes a position or an IF, and not both.")
            items = exp.ArrayFilter(this=items, expression=_lambda(condition, names))
        call = exp.Transform(this=items, expression=_lambda(node.this, names))
        tree = call if brackets is tree else tree
        brackets.replace(call)
    return tree


def _lambda(body: Any, names: Sequence[Any]) -> exp.Lambda:
    """Within a lambda, sqlglot has a parameter as a bare identifier."""
    parameters = {each.name.casefold(): each for each in names}

    def bind(node: Any) -> Any:
        first, *fields = node.parts if isinstance(node, exp.Column) else [None]
        if first is None or first.name.casefold() not in parameters:
            return node
        path = [parameters[first.name.casefold()].copy(), *fields]
        return functools.reduce(lambda whole, field: exp.Dot(this=whole, expression=field), path)

    return exp.Lambda(this=body.transform(bind), expressions=[n.copy() for n in names], colon=True)
