"""One run of a plan: from its nodes to tasks on the workers."""

import copy
import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from spillflow.engine import Executor, Table
from spillflow.engine.derived import PersistedTable
from spillflow.engine.shuffle import in_equal_parts, shuffle_rows
from spillflow.ops.base import Job
from spillflow.plan.nodes import (
    MAIN,
    Apply,
    Call,
    Gate,
    Node,
    Project,
    Relational,
    Scan,
    StateKey,
    Write,
    lineage,
)
from spillflow.plan.plan import Plan
from spillflow.quality.base import Steps
from spillflow.quality.gate import GateRunner
from spillflow.runtime import fitting
from spillflow.runtime.relation import Relation
from spillflow.runtime.state import FittedState
from spillflow.sinks.write import WriteOptions, WriteResult, write_table
from spillflow.sources import OpenedSource, Source


class Execution:
    """Each node's result is made when first asked for, and once. Rows stay on the workers.

    `scan` comes first. `fit` may replace `plan` with a refined one.
    """

    def __init__(
        self,
        plan: Plan,
        executor: Executor,
        sources: Mapping[str, Source],
        state: FittedState | None = None,
    ) -> None:
        self.plan, self.executor, self.state = plan, executor, state or FittedState()
        self.opened: dict[str, OpenedSource] = {}
        self._sources = sources
        self._source: Table
        self._found_by_gate: dict[StateKey, dict[str, Any]] = {}
        self._relations: dict[int, Relation] = {}
        self._prefetched: dict[str, PersistedTable] = {}

    def scan(
        self,
        replan: Callable[[Mapping[str, pa.Schema]], Plan] | None = None,
        *,
        malformed: str | None = None,
        only_fitting: bool = False,
    ) -> None:
        """Opens the sources, and persists as much of the main one as is worth it.

        Where a guessed type has widened, `replan` gives the plan for the final schemas. Rows that
        cannot be read go to the folder `malformed`.
        """
        for name, scan in self.plan.scans.items():
            source = self._sources[name]
            # A guessed schema may yet gain columns, so it is narrowed only once it is confirmed.
            columns = None if source.provisional else _present(scan, source.schema)
            quarantine = malformed if name == MAIN else None
            self.opened[name] = source.open(self.executor, columns, quarantine, scan.predicates)
        schemas = {name: each.source_schema for name, each in self.opened.items()}
        if replan and any(schemas[name] != self._sources[name].schema for name in schemas):
            self.plan = replan(schemas)
        main = self.opened[MAIN].table
        fields = map(main.schema.field, _present(self.plan.scans[MAIN], main.schema))
        self._source = main = dataclasses.replace(main, schema=pa.schema(fields))
        self._prefetch(self.executor.cache_size - main.nbytes)
        passes = self.plan.fits if only_fitting else self.plan.nodes
        if type(main) is Table and self.plan.reads_of_source(passes) > 1:
            self._source = main.cached(self.executor, "Reading")

    def _prefetch(self, room: int) -> None:
        """Has the workers read side sources while the steps before their joins run."""
        for node in self.plan.relational if self.executor.client else ():
            tables = self._side_tables(node)
            size = sum(table.nbytes for table in tables.values())
            adds = [ref.column.name for ref in node.adds]
            if (
                tables
                and size <= room
                and (begun := node.operator.prefetch(self.executor, tables, adds))
            ):
                self._prefetched[node.id] = begun
                room -= size

    def _side_tables(self, node: Relational) -> dict[str, Table]:
        """Each has all of its source's columns, of which tasks read those that they ask for."""
        return {
            name: dataclasses.replace(self.opened[scan.name].table, schema=self._side_schema(scan))
            for name, scan in node.side_scans.items()
        }

    def _side_schema(self, scan: Scan) -> pa.Schema:
        opened = self.opened[scan.name]
        read = {field.name: field for field in opened.table.schema}
        return pa.schema([read.get(field.name, field) for field in opened.source_schema])

    def table(self, node: Node) -> Table:
        """The rows of a scan, a gate or a projection, with the user's names for the columns."""
        return self._relation(node).table

    @functools.cached_property
    def output(self) -> Table:
        """The plan's rows. Table-wide steps run now, and the others in the result's tasks."""
        table = self.table(self.plan.root)
        self._relations = {}  # The result holds on to what it needs of them.
        return table

    def _relation(self, node: Node) -> Relation:
        relation, identity = None, 0
        for each in reversed(list(lineage(node))):
            if relation is not None and isinstance(each, Apply):
                relation = relation.applying(each.calls)
            elif relation is not None and isinstance(each, Project):
                relation = relation.projected(each.outputs, self.state)
            elif isinstance(each, Scan | Relational):
                # A refined plan has new nodes, of which these stand for the same rows as before.
                identity = hash((identity, each.id if isinstance(each, Relational) else each.name))
                if identity not in self._relations:
                    self._relations[identity] = self._run(each, relation)
                relation = self._relations[identity]
        assert relation is not None
        return relation

    def _run(self, node: Scan | Relational, rows: Relation | None) -> Relation:
        if isinstance(node, Scan):
            return Relation.of_source(self._source, node.read)
        assert rows is not None
        columns = {ref.column.name: ref for ref in node.reads}
        reads, made = list(columns), node.made_names
        # A column that is both read and carried is moved only once.
        shared = {ref.id: name for name, ref in columns.items() if name not in made}
        refs = node.input.columns if node.carried is None else node.carried
        carried = {shared.get(ref.id, ref.id): ref for ref in refs}
        job = Job(
            self.executor,
            node.selection,
            reads,
            pa.schema([(name, ref.column.type) for name, ref in carried.items()]),
            pa.schema([(ref.column.name, ref.column.type) for ref in node.adds]),
            self._side_tables(node),
            node.one_to_one,
            self._prefetched.pop(node.id, None),
        )
        table = rows.projected(columns | carried, self.state).table
        names = {ref.id: name for name, ref in carried.items()}
        names.update((ref.id, ref.column.name) for ref in node.adds)
        return Relation(node.operator.run(table, job), names, rows.metadata)

    def restrict(self, change: Callable[[Table], Table]) -> None:
        """From now on, the steps start from `change` of the source's rows."""
        self._source = change(self._source)
        self._relations = {}
        vars(self).pop("output", None)

    def restricted(self, change: Callable[[Table], Table]) -> "Execution":
        """Another run with the same state, on `change` of the source's rows."""
        other = copy.copy(self)
        other._prefetched = {}
        other.restrict(change)
        return other

    def use_state(self, plan: Plan, state: FittedState) -> None:
        """Starts over with that state, and with the plan as the state has refined it."""
        self.plan, self.state = plan, state
        self.restrict(lambda table: table)

    def runner(self, gate: Gate, name: str) -> GateRunner:
        """What evaluates a gate of the pipeline of that name."""
        return GateRunner(name, gate.config, gate.rules, gate.drifts, self.executor)

    def fitting_in(self, gate: Gate) -> list[Steps[None]]:
        """The fitting that shares the gate's first pass."""
        rows = self._relation(gate).applying(gate.preparing)
        return (
            [fitting.fit_in_gate(gate.fitting, rows, self._found_by_gate)] if gate.fitting else []
        )

    def fit(self) -> None:
        """Learns the state that is lacking, with one pass for each level of dependency."""
        state, by_step = self.state, defaultdict[int, list[Call]](list)
        for number in itertools.count(1):
            fits = [f for f in self.plan.fits if any(c.key not in state.params for c in f.calls)]
            if not fits:
                return
            calls = [call for call in fits[0].calls if call.key not in state.params]
            if all(call.key in self._found_by_gate for call in calls):
                state.params.update((call.key, self._found_by_gate[call.key]) for call in calls)
            else:
                total = number + len(fits) - 1
                label = "Fitting" if total == 1 else f"Fitting, pass {number} of {total}"
                fitting.fit_calls(calls, self._relation(fits[0].input), state, self.executor, label)
            for call in calls:
                by_step[call.key.step].append(call)
            for step in dict.fromkeys(call.key.step for call in calls):
                fitting.link(by_step[step], state)
            if any(map(fitting.refines, calls)):
                self.plan = self.plan.refined(state.params)

    def write(self, folder: str, prefix: str, layout: WriteOptions) -> WriteResult:
        """Carries out the plan's `Write`."""
        node, table = self.plan.root, self.output
        assert isinstance(node, Write)
        if node.shuffle_seed is not None:
            table = shuffle_rows(table, self.executor, node.shuffle_seed)
        if node.file_count is not None:
            table = in_equal_parts(table, self.executor, node.file_count)
        return write_table(table, self.executor, folder, prefix, layout)


def _present(scan: Scan, schema: pa.Schema) -> list[str]:
    names = set(schema.names)
    return [ref.column.name for ref in scan.read if ref.column.name in names] or schema.names[:1]
