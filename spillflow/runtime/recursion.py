"""Running a recursive CTE, round by round."""

from collections.abc import Callable, Mapping

from spillflow.core.errors import InputError
from spillflow.engine import Executor, Table
from spillflow.engine.concat import concatenated
from spillflow.engine.derived import materialize
from spillflow.ops.algebra import Recursion
from spillflow.plan.nodes import Node, Recurring, Relational, walk
from spillflow.runtime.relation import Relation

MOST_ROUNDS = 10_000
_ROUNDS_IN_ONE_TABLE = 32


def is_recursion(node: Node) -> bool:
    """Whether its second input is what each round computes."""
    return isinstance(node, Relational) and isinstance(node.operator, Recursion)


def _operator(node: Node) -> Recursion:
    assert isinstance(node, Relational)
    assert isinstance(node.operator, Recursion)
    return node.operator


def loop_body(recursion: Node) -> list[Node]:
    """The nodes that run in each round, since they read the rows of a recursion around them."""
    needs: dict[Node, set[str]] = {}
    for node in walk(step := recursion.inputs[1]):
        own = {node.key} if isinstance(node, Recurring) else set()
        needs[node] = own.union(*(needs[each] for each in node.inputs))
        if is_recursion(node):
            needs[node].discard(_operator(node).key)
    return walk(step, lambda node: [each for each in node.inputs if needs[each]])


def loop_invariants(recursion: Node) -> list[Node]:
    """The tables that each round reads, and that are the same in all of them."""
    inner = dict.fromkeys(loop_body(recursion))
    read = dict.fromkeys(each for node in inner for each in node.tables)
    return [each for each in read if each not in inner]


def run_rounds(
    recursion: Node,
    executor: Executor,
    first: Table,
    next_round: Callable[[Mapping[Node, Relation]], Table],
) -> Table:
    """The rows of all rounds. `next_round` is given those of the `Recurring` nodes."""
    key, name, schema = _operator(recursion).key, _operator(recursion).name, first.schema
    leaves = [n for n in loop_body(recursion) if isinstance(n, Recurring) and n.key == key]
    older: list[Table] = []
    recent = [last := materialize(executor, first, f"Computing {name}")]
    for _ in range(MOST_ROUNDS):
        if len(recent) == _ROUNDS_IN_ONE_TABLE:  # or there would be a partition for each round
            older.append(materialize(executor, concatenated(schema, recent), ""))
            recent = []
        everything = concatenated(schema, [*older, *recent])
        if not last.rows:
            return everything
        given: dict[Node, Relation] = {
            leaf: _rows_of(leaf, everything if leaf.all_rounds else last) for leaf in leaves
        }
        recent.append(last := materialize(executor, next_round(given), ""))
    raise InputError(
        f"The recursive CTE `{name}` still gives rows after {MOST_ROUNDS:,} rounds. End it with a "
        "condition, or write UNION for UNION ALL if its rows may form a cycle."
    )


def _rows_of(leaf: Recurring, table: Table) -> Relation:
    pairs = zip(leaf.refs, table.schema.names, strict=True)
    return Relation(table, {ref.id: name for ref, name in pairs}, {})
