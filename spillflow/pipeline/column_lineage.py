"""Which columns of the sources each column of an output comes from, by the plan."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from spillflow.plan.nodes import Alias, Apply, ColumnRef, Project, Relational, Scan, lineage
from spillflow.plan.plan import Plan

_ROLES = {
    "filter": "FILTER",
    "distinct": "FILTER",
    "join": "JOIN",
    "aggregate": "GROUP_BY",
    "window": "WINDOW",
    "sort": "SORT",
}


class Origin(NamedTuple):
    """A column of one of the plan's sources. `how` and the roles are in OpenLineage's terms."""

    source: str
    column: str
    how: str = "IDENTITY"


@dataclass(frozen=True)
class ColumnLineage:
    """`of_rows` are the columns that decide which rows there are, or their order."""

    columns: Mapping[str, list[Origin]]
    of_rows: list[Origin]


def column_lineage(plan: Plan) -> ColumnLineage:
    """A step that does not say which input gives which output counts as using all that it reads."""
    found: dict[str, set[Origin]] = {}
    of_rows: set[Origin] = set()

    def through(refs: Iterable[ColumnRef], how: str | None = None) -> set[Origin]:
        origins = {origin for ref in refs for origin in found.get(ref.id, ())}
        return {origin._replace(how=how) for origin in origins} if how else origins

    for node in plan.nodes:
        if isinstance(node, Scan):
            found |= {ref.id: {Origin(node.name, ref.column.name)} for ref in node.read}
        elif isinstance(node, Alias):
            found |= {new.id: through([old]) for new, old in node.sources.items()}
        elif isinstance(node, Apply):
            for call in node.calls:
                origins = through(call.reads(fitting=True), "TRANSFORMATION")
                found |= {ref.id: origins for ref in call.outputs}
        elif isinstance(node, Relational):
            relation, deciding = node.operator.relation, _needed(node, ())
            if relation in _ROLES:
                of_rows |= through(deciding, _ROLES[relation])
            for ref in node.adds:
                name = ref.column.name
                if copied := _copied(node, name):
                    found[ref.id] = through(copied)
                    continue
                needed = _needed(node, [name])
                own = [each for each in needed if each not in deciding] or needed
                how = "AGGREGATION" if relation in ("aggregate", "window") else "TRANSFORMATION"
                found[ref.id] = through(own, how)
    top = next(node for node in lineage(plan.root) if isinstance(node, Project))
    columns = {name: sorted(through([ref])) for name, ref in top.outputs.items()}
    return ColumnLineage(columns, sorted(of_rows))


def _needed(node: Relational, adds: Iterable[str]) -> list[ColumnRef]:
    """What the step reads, of its input and its side tables, to make only those columns."""
    wanted, reads = set(adds), {ref.column.name: ref for ref in node.reads}
    own = [reads[name] for name in node.operator.needed_reads(list(reads), wanted) if name in reads]
    sides = node.operator.side_columns(node.side_schemas, wanted)
    return own + [node.sides[side][name] for side, names in sides.items() for name in names]


def _copied(node: Relational, name: str) -> list[ColumnRef]:
    """The columns whose values an added one has unchanged: a join's, a union's, a group's key."""
    relation = node.operator.relation
    same_name = [ref for ref in node.reads if ref.column.name == name]
    if relation == "aggregate":
        return [ref for ref in same_name if ref in _needed(node, ())]
    if relation not in ("join", "union"):
        return []
    for side, scope in node.sides.items():
        theirs = node.operator.joined_columns(node.side_schemas[side]).get(name, name)
        same_name += [scope[theirs]] if theirs in scope else []
    return same_name
