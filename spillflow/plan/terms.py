"""Terms: SQL expressions whose columns are the plan's own, and so mean the same in any node.

A term is a tree of sqlglot's. Each column in it carries a `ColumnRef`, and gets a name only when
the term is spelled for an operator.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from sqlglot import exp

from spillflow.expr import Expression, parse
from spillflow.expr.depth import deep_stack
from spillflow.expr.dialect import generate_sql
from spillflow.expr.evaluator import resolve_fields
from spillflow.ops.conditions import without_parentheses
from spillflow.ops.schema import Schema
from spillflow.plan.nodes import ColumnRef, by_id

Term = Any
Fingerprint = Any

_MOST_CACHED = 4096


def column(ref: ColumnRef) -> Term:
    """The term that is just that column."""
    node = exp.Column(this=exp.Identifier(this=ref.id, quoted=True))
    node.meta["ref"] = ref
    return node


def ref_of(term: Term) -> ColumnRef | None:
    """The column, if the term is just one."""
    node = without_parentheses(term)
    return node.meta.get("ref") if isinstance(node, exp.Column) else None


def refs_in(*terms: Term) -> dict[str, ColumnRef]:
    """The columns that the terms read, by id."""
    found = (ref_of(node) for term in terms for node in term.find_all(exp.Column, bfs=False))
    return by_id(filter(None, found))


def field_of(term: Term, path: Iterable[str]) -> Term:
    """A field of a struct, or of one inside it."""
    for name in path:
        term = exp.Bracket(this=enclosed(term), expressions=[exp.Literal.string(name)])
    return term


def enclosed(term: Term) -> Term:
    """A copy that may stand as any operator's operand."""
    copy = term.copy()
    return copy if isinstance(copy, exp.Column | exp.Paren) else exp.Paren(this=copy)


def template(text: str, **parts: Term) -> Term:
    """The SQL with these terms in place of the columns of their names."""
    return replaced(
        parse(text).tree, lambda n: enclosed(parts[n.name]) if isinstance(n, exp.Column) else None
    )


def is_query(node: Term) -> bool:
    """Whether a node is a subquery, whose names are its own."""
    return isinstance(node, exp.Query | exp.Values)


def outside_subqueries(term: Term) -> Iterator[Term]:
    """The nodes of a term, with each subquery as one."""
    yield from term.walk(bfs=False, prune=is_query)


def replaced(term: Term, change: Callable[[Term], Term | None]) -> Term:
    """A copy with `change` of each outermost node for which that is not `None`."""
    holder = exp.Paren(this=term.copy())
    pending = [holder.this]
    while pending:
        if (new := change(node := pending.pop())) is not None:
            node.replace(new)
        elif not is_query(node):
            pending += node.iter_expressions(reverse=True)
    return holder.this.pop()


def substituted(term: Term, refs: Mapping[str, ColumnRef]) -> Term:
    """The term with another column in place of each of those ids."""

    def change(node: Term) -> Term | None:
        ref = ref_of(node) if isinstance(node, exp.Column) else None
        return column(refs[ref.id]) if ref and ref.id in refs else None

    return replaced(term, change)


def bound(expression: Expression, refs: Sequence[ColumnRef]) -> Term:
    """An operator's expression as a term, given the columns under its names for them."""
    scope = {ref.column.name: ref for ref in refs}

    def change(node: Term) -> Term | None:
        if not isinstance(node, exp.Column):
            return None
        name, path = resolve_fields(node, scope)
        return field_of(column(scope[name]), path)

    return replaced(expression.tree, change)


def fingerprint(term: Any) -> Fingerprint:
    """The same for terms that differ at most in their parentheses."""
    if isinstance(term, list):
        return tuple(map(fingerprint, term))
    if not isinstance(term, exp.Expr):
        return term
    node = without_parentheses(term)
    given = ((key, part) for key, part in node.args.items() if part not in (None, False, []))
    return type(node), frozenset((key, fingerprint(part)) for key, part in given)


def with_columns(
    terms: Iterable[Term], kind: type, made: Mapping[Hashable, ColumnRef]
) -> list[Term]:
    """The terms with a column in place of each node of that kind whose fingerprint has one."""

    def change(node: Term) -> Term | None:
        ref = made.get(fingerprint(node)) if isinstance(node, kind) else None
        return ref and column(ref)

    return [replaced(term, change) for term in terms]


class Names:
    """Gives each column that one operator sees a name: its own, unless another has that."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.refs: dict[str, ColumnRef] = {}
        self._taken = set(taken)

    def unused(self, name: str) -> str:
        """A name that no column has or will be given."""
        free, number = name, 1
        while free in self._taken:
            free = f"{name} #{(number := number + 1)}"
        self._taken.add(free)
        return free

    def of(self, ref: ColumnRef) -> ColumnRef:
        """The column under its name."""
        if ref.id not in self.refs:
            self.refs[ref.id] = ref.named(self.unused(ref.column.name))
        return self.refs[ref.id]

    def spell(self, term: Term) -> str:
        """The term as SQL."""
        return _spelled(_Named(without_parentheses(term), self))

    @property
    def schema(self) -> Schema:
        """The columns that have a name so far."""
        return Schema(ref.column for ref in self.refs.values())


class _Named:
    """A term with names for its columns, equal to any other that is spelled the same way."""

    def __init__(self, term: Term, names: Names) -> None:
        self.term, self.names = term, names
        parts: list[object] = []
        pending = [term]
        while pending:
            node = pending.pop()
            if isinstance(node, list):
                parts.append((list, len(node)))
                pending += reversed(node)
            elif not isinstance(node, exp.Expr):
                parts.append((type(node), repr(node)))
            elif isinstance(node, exp.Column) and (ref := ref_of(node)):
                parts.append(names.of(ref).column.name)
            else:
                parts.append((type(node), tuple(node.comments or ()), *node.args))
                pending += reversed(node.args.values())
        self._parts = tuple(parts)

    def __hash__(self) -> int:
        return hash(self._parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Named) and self._parts == other._parts


@functools.lru_cache(_MOST_CACHED)
def _spelled(named: _Named) -> str:
    """Each rewrite spells the conditions anew, and most have not changed."""

    def change(node: Term) -> Term | None:
        ref = ref_of(node) if isinstance(node, exp.Column) else None
        return exp.column(named.names.of(ref).column.name, quoted=True) if ref else None

    tree = replaced(named.term, change)
    del named.term, named.names  # the cache would keep the whole query
    with deep_stack():
        text = generate_sql(tree)
    parse(text)  # what sqlglot writes and cannot read is refused here, with its place
    return text


def type_of(term: Term) -> pa.DataType:
    """Raises `ConfigError` for a term that cannot be evaluated."""
    if (ref := ref_of(term)) is not None:
        return ref.column.type
    names = Names()
    text = names.spell(term)
    return _type(text, *((ref.column.name, ref.column.type) for ref in names.refs.values()))


@functools.lru_cache(_MOST_CACHED)
def _type(text: str, *columns: tuple[str, pa.DataType]) -> pa.DataType:
    return parse(text).type(pa.schema(columns))
