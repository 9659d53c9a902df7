"""What a dialect's calls and nodes mean, written in DuckDB's SQL."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.expr import parse
from spillflow.expr.evaluator import function_name
from spillflow.expr.overloads import SUBJECT
from spillflow.plan.terms import Term

Rule = Callable[..., Term | None]
"""Gives what takes a node's place, or `None` to leave the node, which it may have changed."""

_R = TypeVar("_R", bound=Rule)
_MODIFIERS = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup, exp.Window)

# Patterns of `by_type`.
TEXT, LIST, FLOAT = "'VARCHAR'", r"'.*\[\]'", "'FLOAT|DOUBLE'"
INTEGER = "'U?(TINY|SMALL|BIG)?INT(EGER)?'"
FRACTION, INSTANT = r"'FLOAT|DOUBLE|DECIMAL.*\)'", "'DATE|TIMESTAMP[^[]*'"


@dataclass
class Rules:
    """A rule in `calls` gets the arguments as written, since sqlglot does not read that call.

    Those in `first` change the whole tree, before any other rule has.
    """

    calls: dict[tuple[str, int], Rule] = field(default_factory=dict)
    nodes: list[tuple[tuple[type, ...], Rule]] = field(default_factory=list)
    first: list[Rule] = field(default_factory=list)

    def call(self, *names: str) -> Callable[[_R], _R]:
        """Decorator for calls with as many arguments as the function takes."""

        def register(rule: _R) -> _R:
            parameters = inspect.signature(rule).parameters.values()
            fewest = sum(each.default is each.empty for each in parameters)
            for count in range(fewest, len(parameters) + 1):
                self.calls.update(((name, count), rule) for name in names)
            return rule

        return register

    def node(self, *kinds: type) -> Callable[[_R], _R]:
        """Decorator for nodes of sqlglot's."""

        def register(rule: _R) -> _R:
            self.nodes.append((kinds, rule))
            return rule

        return register

    def define(self, meanings: Mapping[str, str]) -> None:
        """Calls such as `log1p(a)`, or `any|some(a)` for two names, and the SQL for each."""
        for call, text in meanings.items():
            names, _, listed = call.removesuffix(")").partition("(")
            parameters = listed.split(", ")
            rule = functools.partial(_with_arguments, text, parameters)
            self.calls.update(((name, len(parameters)), rule) for name in names.split("|"))

    def of_node(self, node: Term) -> Iterator[Rule]:
        """The rules for its kind, in order."""
        return (rule for kinds, rule in self.nodes if type(node) in kinds)

    def __or__(self, other: "Rules") -> "Rules":
        return Rules(
            other.calls | self.calls, [*self.nodes, *other.nodes], [*self.first, *other.first]
        )


def _with_arguments(text: str, parameters: list[str], *arguments: Term) -> Term:
    return native(text, **dict(zip(parameters, arguments, strict=True)))


def native(text: str, /, **parts: Term) -> Term:
    """DuckDB's SQL, with these parts in place of the columns of their names."""

    def filled(node: Term) -> Term:
        if not isinstance(node, exp.Column):
            return node
        if not parts[node.name]:
            raise ConfigError("This call lacks an argument.")
        return operand(parts[node.name].copy())

    return _template(text).transform(filled)


@functools.lru_cache(maxsize=1024)
def _template(text: str) -> Term:
    """`by_type` gets its value once, or nested rules would multiply it."""
    tree = parse(text).tree.copy()
    for node in tree.walk():
        node.meta.pop("start", None)  # or a problem would be placed by it
    for call in [each for each in tree.walk() if function_name(each) == "by_type"]:
        subject, *results = call.expressions
        for use in [each for result in results for each in result.walk() if each == subject]:
            use.replace(SUBJECT.copy())
    return tree


def operand(node: Term) -> Term:
    """The node, in parentheses if an operator beside it could take it apart."""
    is_open = isinstance(node, exp.Binary | exp.Unary | exp.Predicate | exp.AtTimeZone)
    return exp.Paren(this=node) if is_open and not isinstance(node, exp.Paren) else node


def of_subject(node: Term) -> Term:
    """A copy whose first argument is the value of the `by_type` that it will be a result of."""
    copy = node.copy()
    copy.set("this", SUBJECT.copy())
    return copy


def _with_modifiers(call: Term) -> Term:
    """An aggregate call together with its FILTER, OVER and the like."""
    while isinstance(call.parent, _MODIFIERS) and call.arg_key == "this":
        call = call.parent
    return call


def around(call: Term, text: str, /, **others: Term) -> None:
    """Puts SQL in place of an aggregate, `it` there. Other aggregates get its modifiers."""
    whole = _with_modifiers(call)

    def modified(other: Term) -> Term:
        if not isinstance(other, exp.AggFunc):
            return other
        copy = inner = whole.copy()
        while isinstance(inner, _MODIFIERS):
            inner = inner.this
        inner.replace(other)
        return other if inner is copy else copy

    parts = {name: modified(each) for name, each in others.items()}
    whole.replace(operand(native(text, it=whole, **parts)))
