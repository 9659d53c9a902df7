"""Join ordering: of the tables that inner joins connect, the pair with the smallest result first.

A key is taken to have as many values as the smallest table that has it has rows, which is exact
for a foreign key. It has fewer if samples show that it repeats in every table.
"""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from spillflow.ops.algebra import ConditionJoin
from spillflow.ops.conditions import (
    all_of,
    any_of,
    cannot_fail,
    conjuncts,
    disjuncts,
    selectivity,
)
from spillflow.plan.algebra import condition_of, filtered, joined, rejoined
from spillflow.plan.nodes import (
    Alias,
    ColumnRef,
    Node,
    Relational,
    Scan,
    by_id,
    lineage,
    reader_counts,
    walk,
)
from spillflow.plan.terms import Term, fingerprint, ref_of, refs_in, type_of

_WORTH_SAMPLING = 1000  # rows

_Key = list[tuple[int, Term]]
"""Terms that are all equal, each with the number of its table."""


@dataclass
class _Cluster:
    """Tables that are joined on `terms`, and the joins, outermost first, that can wait for that."""

    top: Relational
    tables: list[Node] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    waiting: list[Relational] = field(default_factory=list)


def order_joins(root: Node) -> Node:
    """The plan with each tree of joins in its cheapest order, the smaller table on the right."""
    readers, nodes = reader_counts(root), walk(root)
    clusters: dict[Node, _Cluster] = {}
    inside: set[Node] = set()
    for node in reversed(nodes):
        if isinstance(node, Relational) and _kind(node) and node not in inside:
            clusters[node] = _flatten(node, readers, inside)
    new: dict[Node, Node] = {}
    for node in nodes:
        if node in clusters:
            new[node] = _Search(clusters[node], new).run()
        elif node not in inside:
            new[node] = node.on(*(new[each] for each in node.inputs))
    return new[root]


def _kind(node: Relational) -> str | None:
    operator = node.operator
    movable = isinstance(operator, ConditionJoin) and not (
        operator.as_of or operator.reads_other_rows
    )
    return operator.how if isinstance(operator, ConditionJoin) and movable else None


def _flatten(top: Relational, readers: Counter[Node], inside: set[Node]) -> _Cluster:
    cluster, pending = _Cluster(top), list[Node]([top])
    while pending:
        node = pending.pop()
        if not (
            isinstance(node, Relational) and _kind(node) and (node is top or readers[node] == 1)
        ):
            cluster.tables.append(node)
        elif _kind(node) == "inner":
            cluster.terms += condition_of(node)
            pending += reversed(node.inputs)
            inside.add(node)
        elif refs_in(*cluster.terms).keys().isdisjoint(ref.id for ref in node.adds):
            cluster.waiting.append(node)
            pending.append(node.input)
            inside.add(node)
        else:
            cluster.tables.append(node)
    return cluster


@dataclass(frozen=True, eq=False)
class _Joined:
    """Some of the tables, by their numbers, and the node that has joined them."""

    members: frozenset[int]
    node: Node


@dataclass(frozen=True, eq=False)
class _Condition:
    """A term, the tables that it reads, and if it equates two, the key that both then have."""

    term: Term
    members: frozenset[int]
    key: _Key | None = None


class _Search:
    def __init__(self, cluster: _Cluster, new: Mapping[Node, Node]) -> None:
        self._top, self._new = cluster.top, new
        self._tables = [new[each] for each in cluster.tables]
        self._owners = {r.id: i for i, table in enumerate(self._tables) for r in table.columns}
        self._waiting = cluster.waiting[::-1]
        self._keys: list[_Key] = []
        self._open = self._conditions(cluster.terms)
        self._values = {id(key): self._count_values(key) for key in self._keys}

    def _members(self, term: Term) -> frozenset[int]:
        return frozenset(self._owners[each] for each in refs_in(term))

    def _conditions(self, terms: Sequence[Term]) -> list[_Condition]:
        """Equalities are transitive, so all the terms that are equal to each other are one key."""
        groups: dict[Hashable, dict[Hashable, tuple[int, Term]]] = {}
        equated: dict[int, Hashable] = {}
        for number, term in enumerate(terms):
            sides = (
                [term.this, term.expression] if isinstance(term, exp.EQ | exp.NullSafeEQ) else []
            )
            owners = [self._members(each) for each in sides if not each.find(exp.Tuple)]
            if [len(each) for each in owners] == [1, 1] and owners[0] != owners[1]:
                merged = {fingerprint(s): (min(o), s) for s, o in zip(sides, owners, strict=True)}
                equated[number] = next(iter(merged))
                if isinstance(term, exp.NullSafeEQ) or type_of(sides[0]) != type_of(sides[1]):
                    equated[number] = number
                    groups[number] = merged
                    continue
                for mark in list(merged):
                    merged |= groups.get(mark, {})
                groups.update(dict.fromkeys(merged, merged))
        keys = {id(group): list(group.values()) for group in groups.values()}
        self._keys = list(keys.values())
        return [
            _Condition(
                term, self._members(term), keys[id(groups[equated[n]])] if n in equated else None
            )
            for n, term in enumerate(terms)
        ]

    def _count_values(self, key: _Key) -> float:
        """The smallest table is sampled first, since the key is most often unique there."""
        uses = [(self._tables[number], ref_of(term)) for number, term in key]
        uses.sort(key=lambda use: use[0].estimate.unfiltered)
        most, found = max(1.0, uses[0][0].estimate.unfiltered), 1.0
        if len(self._tables) < 3 or most < _WORTH_SAMPLING:
            return most
        for table, ref in uses:
            found = max(found, (ref and _distinct_values(table, ref)) or most)
            if found >= most:
                return most
        return found

    def run(self) -> Node:
        parts = [self._start(number) for number in range(len(self._tables))]
        costs: dict[tuple[_Joined, _Joined], tuple[bool, float]] = {}
        while len(parts) > 1:
            pairs = list(itertools.combinations(parts, 2))
            costs = {pair: costs.get(pair) or self._cost(*pair) for pair in pairs}
            pair = min(pairs, key=costs.__getitem__)
            parts = [each for each in parts if each not in pair] + [self._join(*pair)]
        node = parts[0].node
        for join in self._waiting:
            node = rejoined(join, node, self._new[join.inputs[1]], condition_of(join))
        return node

    def _start(self, number: int) -> _Joined:
        own = self._take(frozenset([number]))
        implied = [each for c in self._open for each in self._implied_for(number, c.term)]
        node = filtered(self._tables[number], self._top.step, [*(c.term for c in own), *implied])
        return self._reduced(_Joined(frozenset([number]), node))

    def _implied_for(self, number: int, term: Term) -> Iterator[Term]:
        """`(a AND b) OR (c AND d)` implies `a OR c`, which may be about one table alone."""
        if isinstance(term, exp.Or):
            branches = [
                [c for c in conjuncts(each) if self._members(c) == {number} and cannot_fail(c)]
                for each in disjuncts(term)
            ]
            if all(branches):
                yield any_of(map(all_of, branches))

    def _take(self, members: frozenset[int]) -> list[_Condition]:
        taken = [each for each in self._open if each.members <= members]
        self._open = [each for each in self._open if each not in taken]
        return taken

    def _reduced(self, part: _Joined) -> _Joined:
        """After the semi-joins that it can take, and whose other table is at most half as large."""
        node = part.node
        for join in [each for each in self._waiting if _kind(each) == "semi"]:
            right = self._new[join.inputs[1]]
            if 2 * right.rows <= node.rows and all(
                self._owners.get(r.id) in part.members for r in join.reads
            ):
                node = rejoined(join, node, right, condition_of(join))
                self._waiting.remove(join)
        return _Joined(part.members, node)

    def _shared_keys(self, one: _Joined, other: _Joined) -> list[_Key]:
        return [
            key
            for key in self._keys
            if all(any(number in part.members for number, _ in key) for part in (one, other))
        ]

    def _pairs(self, one: _Joined, other: _Joined) -> float:
        """How many pairs of rows have equal keys."""
        keys, sizes = self._shared_keys(one, other), [t.estimate.unfiltered for t in self._tables]
        values = [self._values[id(key)] for key in keys]
        largest = (
            max((sizes[n] for key in keys for n, _ in key if n in part.members), default=1.0)
            for part in (one, other)
        )
        # A compound key has no more values than either table has rows.
        distinct = min(math.prod(values), max([*values, min(largest), 1.0]))
        return max(1.0, one.node.rows) * max(1.0, other.node.rows) / distinct

    def _cost(self, one: _Joined, other: _Joined) -> tuple[bool, float]:
        members = one.members | other.members
        connected = self._shared_keys(one, other) or any(c.members <= members for c in self._open)
        return not connected, self._pairs(one, other)

    def _join(self, one: _Joined, other: _Joined) -> _Joined:
        taken = self._take(members := one.members | other.members)
        terms: list[Term] = []
        for key in self._shared_keys(one, other):
            terms += _equating(key, [each.term for each in taken if each.key is key], one, other)
        others = [each.term for each in taken if each.key is None]
        share = math.prod(map(selectivity, others))
        left, right = sorted((one.node, other.node), key=lambda node: -node.rows)
        top, rows = self._top, self._pairs(one, other) * share
        node = joined(
            left, right, top.step, "inner", terms + others, ordered=top.ordered, expected_rows=rows
        )
        return self._reduced(_Joined(members, node))


def _equating(key: _Key, written: list[Term], one: _Joined, other: _Joined) -> list[Term]:
    """One equality will do, unless a table has the key twice: each side has equated its own."""
    if not written:
        a, b = (next(t for n, t in key if n in part.members) for part in (one, other))
        return [exp.EQ(this=a.copy(), expression=b.copy())]
    return written[:1] if len(dict(key)) == len(key) else written


def _distinct_values(node: Node, ref: ColumnRef) -> int | None:
    """About how many the column has in its source, if it is a source's and that can tell."""
    column_id = ref.id
    for each in lineage(node):
        if isinstance(each, Alias):
            behind = {new.id: old.id for new, old in each.sources.items()}
            column_id = behind.get(column_id, column_id)
        elif isinstance(each, Scan) and (stored := by_id(each.read).get(column_id)):
            return each.info.statistics.distinct_values(stored.column.name)
    return None
