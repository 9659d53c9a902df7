"""One SELECT while it is lowered: its rows so far, and what its names mean."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
from sqlglot import exp

from spillflow.core.errors import ConfigError, suggest
from spillflow.expr.dialect import display_sql
from spillflow.ops.aggregate import GroupingSets
from spillflow.ops.aggregation.calls import is_aggregate
from spillflow.ops.base import TableOperator
from spillflow.ops.columns import Derive
from spillflow.ops.schema import ColumnSchema
from spillflow.plan.algebra import relational
from spillflow.plan.nodes import (
    Alias,
    Apply,
    Call,
    ColumnRef,
    Node,
    Shared,
    StateKey,
    by_id,
    content_id,
)
from spillflow.plan.sql.errors import error_at, errors_at
from spillflow.plan.terms import (
    Names,
    Term,
    column,
    enclosed,
    field_of,
    fingerprint,
    ref_of,
    replaced,
    type_of,
)


@dataclass(frozen=True)
class Field:
    """A column as a query names it. A `hidden` one needs its table's name, as after USING.

    It also answers to its `synonym`, if no column has that name.
    """

    name: str
    ref: ColumnRef
    table: str | None = None
    hidden: bool = False
    synonym: str | None = None


@dataclass(frozen=True)
class Rows:
    """A lowered query. `keys` say which outer values each row is for, if it is correlated."""

    node: Node
    fields: Sequence[Field]
    ordered: bool = False
    keys: Sequence[ColumnRef] = ()


@dataclass(frozen=True)
class Context:
    """What all parts of a query share. `tables` gives each table by name, when first asked.

    Queries, tables and expressions nest in each other, so `lower` and `read_tables` are here.
    """

    seed: str
    step: int
    tables: Mapping[str, Callable[[], Rows]]
    lower: Callable[[Term, "Context", "Correlation | None"], Rows]
    read_tables: Callable[["Scope", Term], None]
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def new_id(self) -> str:
        """One that nothing else in the plan has."""
        return content_id(self.seed, next(self._numbers))

    def new_ref(self, name: str, kind: pa.DataType) -> ColumnRef:
        """A column that is yet to be made."""
        return ColumnRef(ColumnSchema(name, kind), self.new_id())

    def aliased(self, rows: Rows) -> Rows:
        """Another use of the rows, with columns of its own."""
        old = by_id([*(each.ref for each in rows.fields), *rows.keys])
        new = {key: ColumnRef(ref.column, self.new_id()) for key, ref in old.items()}
        node = Alias((rows.node,), self.new_id(), {new[key]: ref for key, ref in old.items()})
        fields = [dataclasses.replace(each, ref=new[each.ref.id]) for each in rows.fields]
        return Rows(node, fields, rows.ordered, [new[ref.id] for ref in rows.keys])

    def distinct(self, node: Node, refs: Sequence[ColumnRef]) -> Node:
        """Each combination of those columns once."""
        names = Names()
        keys = list(map(names.of, by_id(refs).values()))
        operator = GroupingSets(by=[ref.column.name for ref in keys], aggregates={})
        operator.shape([], names.schema, {})
        return relational([node], self.step, operator, keys, keys)


class Correlation:
    """How a subquery sees the SELECT around it, of whose columns it reads `refs`.

    It is computed once for all rows: its tables are joined with the `domain`, the distinct values
    of those columns. Then `rows` replaces the outer SELECT's node, so that this is computed once.
    """

    def __init__(self, scope: "Scope", refs: Sequence[ColumnRef] = ()) -> None:
        self.scope, self.refs, self.rows = scope, refs, scope.node
        self._domain: Rows | None = None
        if refs and scope.node is not None:
            self.rows = Shared((scope.node,))
            own = scope.context.aliased(Rows(self.rows, [], keys=refs))
            node = Shared((scope.context.distinct(own.node, own.keys),))
            self._domain = Rows(node, [], keys=own.keys)

    def domain(self) -> Rows | None:
        """A use of the domain, if the subquery reads any outer column."""
        return self._domain and self.scope.context.aliased(self._domain)


class OuterReference(Exception):
    """A subquery reads an outer column that its domain lacks, and must be lowered again."""

    def __init__(self, correlation: Correlation, ref: ColumnRef, node: Term) -> None:
        self.correlation, self.ref, self.node = correlation, ref, node


def named(names: Collection[str], wanted: str) -> list[str]:
    """The name that is exactly that, or else those that differ only in case."""
    return [wanted] if wanted in names else [n for n in names if n.casefold() == wanted.casefold()]


class Scope:
    """`node` is `None` until there is a table. `aliases` are the terms that SELECT has named.

    With `reads_outer_rows`, an outer column stands for itself, for a term of the outer join.
    """

    def __init__(self, context: Context, outer: Correlation | None = None) -> None:
        self.context, self.outer = context, outer
        self.fields: list[Field] = []
        self.aliases: dict[str, Term] = {}
        self.ordered = self.reads_outer_rows = False
        domain = outer.domain() if outer else None
        self.node: Node | None = domain.node if domain else None
        self.keys: Sequence[ColumnRef] = domain.keys if domain else ()

    @classmethod
    def over(cls, rows: Rows, context: Context) -> "Scope":
        """One that goes on from a lowered query."""
        scope = cls(context)
        scope.node, scope.fields = rows.node, list(rows.fields)
        scope.ordered, scope.keys = rows.ordered, rows.keys
        return scope

    @property
    def rows(self) -> Node:
        """`node`, once there is one."""
        assert self.node is not None
        return self.node

    # Names

    def bind(self, tree: Term, grouped_by: Collection[str] | None = None) -> Term:
        """The tree as a term, but for its subqueries.

        After a GROUP BY of the columns with the ids `grouped_by`, another column's name may be
        meant as an alias, unless it is inside an aggregate.
        """

        def change(node: Term) -> Term | None:
            if isinstance(node, exp.Column) and ref_of(node) is None:
                return self._resolve(node, grouped_by)
            return self.bind(node) if grouped_by is not None and is_aggregate(node) else None

        return replaced(tree, change)

    def _resolve(self, node: Term, grouped_by: Collection[str] | None) -> Term:
        parts = [part.name for part in node.parts]
        found, alias = self._own(node, parts), named(self.aliases, parts[0])
        if alias and len(parts) == 1 and found and grouped_by is not None:
            found = found if found[0].id in grouped_by else None
        if alias and not found:
            return field_of(enclosed(self.aliases[alias[0]]), parts[1:])
        if (found := found or self._outer(node, parts)) is None:
            if len(parts) == 1 and (fields := self.of_table(parts[0])):
                return _row_of(fields)
            raise self._unknown(node, parts)
        term = column(found[0])
        term.meta.update({key: at for key, at in node.parts[0].meta.items() if key == "start"})
        return field_of(term, parts[found[1] :])

    def _own(self, node: Term, parts: Sequence[str]) -> tuple[ColumnRef, int] | None:
        """The column, and how many of the parts name it. The others name its fields."""
        if len(parts) > 1 and (found := self.find(node, parts[1], self.of_table(parts[0]))):
            return found.ref, 2
        found = self.find(node, parts[0], [each for each in self.fields if not each.hidden])
        is_meant = found and (len(parts) == 1 or pa.types.is_nested(found.ref.column.type))
        return (found.ref, 1) if found and is_meant else None

    def _outer(self, node: Term, parts: Sequence[str]) -> tuple[ColumnRef, int] | None:
        if self.outer is None:
            return None
        around = self.outer.scope
        found = around._own(node, parts) or around._outer(node, parts)
        if found is None or self.reads_outer_rows:
            return found
        for outer, own in zip(self.outer.refs, self.keys, strict=True):
            if outer.id == found[0].id:
                return own, found[1]
        raise OuterReference(self.outer, found[0], node)

    def of_table(self, table: str) -> list[Field]:
        """The columns of the table of that name."""
        return [each for each in self.fields if (each.table or "").casefold() == table.casefold()]

    @staticmethod
    def find(node: Term, name: str, fields: Sequence[Field]) -> Field | None:
        """The one of those fields that has the name."""
        spellings = named({each.name for each in fields}, name)
        found = [each for each in fields if each.name in spellings]
        found = found or [each for each in fields if each.synonym == name.casefold()]
        if len({each.ref.id for each in found}) > 1:
            choices = " or ".join(f"`{'.'.join(filter(None, [e.table, e.name]))}`" for e in found)
            raise error_at(node, f"`{name}` is ambiguous. Write {choices}.")
        return found[0] if found else None

    def _unknown(self, node: Term, parts: Sequence[str]) -> ConfigError:
        if len(parts) == 1:
            names = dict.fromkeys([*(each.name for each in self.fields), *self.aliases])
            return error_at(node, f"No column is named `{parts[0]}`. {suggest(parts[0], names)}")
        if fields := self.of_table(parts[0]):
            hint = suggest(parts[1], (each.name for each in fields))
            return error_at(node, f"`{parts[0]}` has no column `{parts[1]}`. {hint}")
        return self.unknown_table(node, parts[0])

    def unknown_table(self, node: Term, name: str) -> ConfigError:
        """The error for a name that none of FROM's tables has."""
        tables = dict.fromkeys(filter(None, (each.table for each in self.fields)))
        return error_at(node, f"No table in FROM is named `{name}`. {suggest(name, tables)}")

    # Nodes

    def checked_type(self, term: Term) -> pa.DataType:
        """The term's type. An error is placed at the innermost part that has it."""
        available = {ref.id for ref in self.rows.columns}
        for node in term.find_all(exp.Column):
            if (ref := ref_of(node)) is not None and ref.id not in available:
                checked_type(term)  # It may be inside an aggregate that does not exist.
                problem = f"`{ref.column.name}` should be in GROUP BY, or inside an aggregate."
                raise error_at(node, problem)
        return checked_type(term)

    def computed(self, terms: Sequence[Term], names: Sequence[str] = ()) -> list[ColumnRef]:
        """A column for each term, which is added to the rows unless it is one already."""
        refs, calls = [], dict[object, Call]()
        for term, name in itertools.zip_longest(terms, names):
            kind, mark = self.checked_type(term), fingerprint(term)
            if (ref := ref_of(term)) is None:
                if mark not in calls:
                    calls[mark] = self._call(term, name, kind)
                ref = calls[mark].outputs[0]
            refs.append(ref)
        if calls:
            self.node = Apply((self.rows,), tuple(calls.values()))
        return refs

    def apart(self, refs: Sequence[ColumnRef]) -> list[ColumnRef]:
        """The columns, with a copy for each repeat: a grouping set may null just one of them."""
        firsts = {ref.id: place for place, ref in reversed(list(enumerate(refs)))}
        calls = {
            place: self._call(column(ref), None, ref.column.type)
            for place, ref in enumerate(refs)
            if firsts[ref.id] != place
        }
        if calls:
            self.node = Apply((self.rows,), tuple(calls.values()))
        return [
            calls[place].outputs[0] if place in calls else ref for place, ref in enumerate(refs)
        ]

    def _call(self, term: Term, name: str | None, kind: pa.DataType) -> Call:
        names = Names()
        text = names.spell(term)
        made, inputs = self.context.new_ref(name or label(term), kind), tuple(names.refs.values())
        key = StateKey(self.context.step, Derive.op, tuple(ref.column.name for ref in inputs))
        return Call(made.id, key, Derive(expressions={made.column.name: text}), inputs, (made,))

    def apply(self, operator: TableOperator, names: Names, node: Term) -> list[ColumnRef]:
        """Runs an operator whose options have these names for columns. Gives the new columns."""
        available = {ref.column.name: ref for ref in names.refs.values()}
        with errors_at(node):
            shape = operator.shape(list(available), names.schema, {})
        reads = [available[name] for name in shape.reads]
        adds = [ColumnRef(each, self.context.new_id()) for each in shape.adds]
        self.node = relational([self.rows], self.context.step, operator, reads, adds)
        return adds


def _row_of(fields: Sequence[Field]) -> Term:
    """A table's name stands for a struct of its columns."""
    return exp.Struct(
        expressions=[
            exp.PropertyEQ(this=exp.Identifier(this=f.name, quoted=True), expression=column(f.ref))
            for f in fields
        ]
    )


def checked_type(term: Term) -> pa.DataType:
    """`type_of`, with an error placed at the innermost part that has it."""
    try:
        return type_of(term)
    except ConfigError as error:
        problem, node = error.problem, term
    while inner := next((each for each in node.iter_expressions() if _fails(each, problem)), None):
        node = inner
    raise error_at(node, problem)


def _fails(term: Term, problem: str) -> bool:
    try:
        type_of(term)
    except ConfigError as error:
        return error.problem == problem
    return False


def label(term: Term) -> str:
    """A name for a term's column: the term, as the user might have written it."""

    def plain(node: Term) -> Term | None:
        ref = ref_of(node) if isinstance(node, exp.Column) else None
        return exp.column(exp.Identifier(this=ref.column.name, quoted=False)) if ref else None

    return display_sql(replaced(term, plain), normalize_functions="lower", comments=False)
