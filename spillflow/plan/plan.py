"""A plan: the nodes that a front end built from the user's steps, and those that run."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import pyarrow as pa

from spillflow.engine.table import row_width
from spillflow.ops.schema import Schema
from spillflow.plan import rewrites
from spillflow.plan.nodes import (
    MAIN,
    Apply,
    Branch,
    Call,
    Fit,
    Gate,
    Node,
    Project,
    Relational,
    Scan,
    SourceInfo,
    by_id,
    lineage,
    walk,
)
from spillflow.quality.profile import demands_every_row

_FEW_KEYS = 1 / 4  # of a row's bytes

Sources = Mapping[str, SourceInfo]
"""A plan's inputs: `MAIN`, and `side(name)` for each side source."""

Params = Mapping[Any, Mapping[str, Any]]
"""What fitting has found for each call, by its `StateKey` or else by its id."""


class Recipe(Protocol):
    """A front end: the user's steps or graph, not yet bound to a schema."""

    def plan(self, sources: Sources, params: Params, fitting: bool = True) -> "Plan":
        """The plan for those sources. Without `fitting`, what only fitting reads may be absent."""

    def to_json(self) -> dict[str, Any]:
        """The recipe as saved state holds it."""


@dataclass(frozen=True)
class StepSummary:
    """A step's number, operator, and the columns that it makes or else reads."""

    step: int
    op: str
    columns: Sequence[str]


@dataclass(frozen=True)
class Plan:
    """`steps` is what the front end built. `complete` adds the gates and the write to that.

    `calls` are all row-wise calls of the steps, whether or not an output needs them.

    A few operators learn their output's type, or whether it stays, by fitting. Until then the
    schema is provisional, and `refined` gives the final one.
    """

    recipe: Recipe
    sources: Sources
    steps: Project
    calls: Sequence[Call]
    summaries: Sequence[StepSummary]
    fitting: bool = True
    is_ordered: bool = True
    """False if a query has left the order of the rows open."""
    complete: Callable[[Project], Node] = lambda steps: steps
    rules: Sequence[rewrites.Rewrite] = rewrites.ALL

    @cached_property
    def root(self) -> Node:
        """The last node of the plan that runs."""
        root = self.complete(self.steps)
        for rewrite in self.rules:
            root = rewrite(root)
        return root

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes that run, each after its inputs."""
        return walk(self.root)

    @cached_property
    def scans(self) -> dict[str, Scan]:
        """By the name of their source."""
        return {node.name: node for node in self.nodes if isinstance(node, Scan)}

    @property
    def uses_rows(self) -> bool:
        """Whether some result depends on which rows were fitted on."""
        return any(call.operator.uses_rows for call in self.calls)

    @cached_property
    def fitted_calls(self) -> list[Call]:
        """The calls that run, and need state."""
        calls = (call for node in self.nodes if isinstance(node, Apply) for call in node.calls)
        return list({call.id: call for call in calls if call.operator.is_fitted}.values())

    @property
    def fits(self) -> list[Fit]:
        """In an order in which they can run."""
        return [node for node in self.nodes if isinstance(node, Fit)]

    @property
    def relational(self) -> list[Relational]:
        """The table-wide steps, in the order in which they run."""
        return [node for node in self.nodes if isinstance(node, Relational)]

    @property
    def aggregates(self) -> bool:
        """Whether its output is of groups, whose partitions do not follow the sources'."""
        last = (node for node in lineage(self.root) if isinstance(node, Relational))
        return any(node.operator.relation == "aggregate" for node in last)

    def gate(self, of_output: bool) -> Gate | None:
        """The gate of the source or of the output, if there is one."""
        gates = (node for node in self.nodes if isinstance(node, Gate) and node.source == MAIN)
        return next((gate for gate in gates if gate.of_output == of_output), None)

    @property
    def side_gates(self) -> list[Gate]:
        """Those of the side sources that are read."""
        return [node for node in self.nodes if isinstance(node, Gate) and node.source != MAIN]

    @property
    def branch(self) -> Branch | None:
        """Where it parts from other outputs' plans, if it does."""
        return next((node for node in self.nodes if isinstance(node, Branch)), None)

    @property
    def over_source(self) -> list[Node]:
        """The nodes whose rows come, in some way, from the source's."""
        found: dict[Node, None] = {self.scans[MAIN]: None}
        for node in self.nodes:
            if any(each in found for each in node.tables):
                found[node] = None
        return list(found)

    @cached_property
    def passes(self) -> dict[Node, int]:
        """The number of the pass over the data in which each node gathers its result.

        Other nodes have no pass of their own: they run in the tasks of those that read them.
        """
        numbers: dict[Node, int] = {}
        sharing: dict[str, int] = {}
        count = 0
        for node in self.nodes:
            if isinstance(node, Fit) and node.calls[0].id in sharing:
                numbers[node] = sharing[node.calls[0].id]
            elif _gathers(node) or node is self.root:
                numbers[node] = count = count + 1
                if isinstance(node, Gate):
                    sharing.update((call.id, count) for call in node.fitting)
        return numbers

    def reads_of_source(self, until: Collection[Node]) -> int:
        """How many of the passes of these nodes read the source, and not a persisted result.

        One that takes just a few keys from columnar files is cheaper than keeping all columns.
        """
        reading: set[Node] = {self.scans[MAIN]}
        for node in self.nodes:
            if any(each in reading and not _persists(each) for each in node.tables):
                reading.add(node)
        passing = (node for node in until if node in reading and node in self.passes)
        return len({self.passes[node] for node in passing if not self._reads_few_keys(node)})

    def _reads_few_keys(self, node: Node) -> bool:
        scan = self.scans[MAIN]
        if not isinstance(node, Relational) or _persists(node) or not scan.info.can_push_filters:
            return False
        is_direct = not any(isinstance(each, Relational) for each in lineage(node.input))
        keys, whole = (row_width(r.column.type for r in refs) for refs in (node.reads, scan.read))
        are_stored = by_id(node.reads).keys() <= by_id(scan.read).keys()
        return is_direct and are_stored and keys <= whole * _FEW_KEYS

    @cached_property
    def schema(self) -> pa.Schema:
        """The output's columns."""
        return pa.schema([(name, ref.column.type) for name, ref in self.steps.outputs.items()])

    @property
    def output_schema(self) -> Schema:
        """The output's columns, with their tags."""
        return Schema(ref.column for ref in self.steps.outputs.values())

    @property
    def input_schema(self) -> Schema:
        """The source's columns, with their tags."""
        return self.sources[MAIN].schema

    @property
    def source_columns(self) -> list[str]:
        """The source's columns that are read."""
        return [ref.column.name for ref in self.scans[MAIN].read]

    def selecting(self, names: Collection[str]) -> "Plan":
        """The plan for only those of the output's columns."""
        outputs = {name: ref for name, ref in self.steps.outputs.items() if name in names}
        return dataclasses.replace(self, steps=Project(self.steps.inputs, outputs))

    def refined(self, params: Params) -> "Plan":
        """The plan, given what fitting has found so far."""
        built = self.recipe.plan(self.sources, params, self.fitting)
        return dataclasses.replace(built, complete=self.complete, rules=self.rules)


def _persists(node: Node) -> bool:
    """Deduplication only persists which rows stay, and then reads them again."""
    if isinstance(node, Relational):
        return _gathers(node) and node.operator.relation != "distinct"
    return isinstance(node, Branch)


def _gathers(node: Node) -> bool:
    if isinstance(node, Gate):
        return node.has_checks or bool(node.fitting) or demands_every_row(node.config)
    return isinstance(node, Fit | Branch) or (
        isinstance(node, Relational) and node.operator.reads_other_rows
    )
