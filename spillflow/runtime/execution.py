"""One run of a plan: from its nodes to tasks on the workers."""

import copy
import dataclasses
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from spillflow.engine import Executor, Table
from spillflow.engine.derived import PersistedTable, materialize
from spillflow.engine.overlap import Step, run_overlapping
from spillflow.engine.read_ahead import read_ahead
from spillflow.engine.shuffle import in_equal_parts, shuffle_rows
from spillflow.ops.base import Job
from spillflow.plan.nodes import (
    MAIN,
    Alias,
    Apply,
    Branch,
    Call,
    Gate,
    Node,
    Project,
    Relational,
    Scan,
    Scope,
    Shared,
    StateKey,
    Values,
    Write,
    by_id,
    walk,
)
from spillflow.plan.plan import Plan
from spillflow.quality.base import Steps
from spillflow.quality.gate import GateRunner
from spillflow.runtime import fitting
from spillflow.runtime.prefetch import simple_joins, worth_reading_ahead
from spillflow.runtime.recursion import is_recursion, loop_invariants, run_rounds
from spillflow.runtime.relation import Relation
from spillflow.runtime.state import FittedState
from spillflow.sinks.write import WriteOptions, WriteResult, write_table
from spillflow.sources import OpenedSource, Source
from spillflow.sources.frames.arrow import ArrowSource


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
        self._scanned: dict[str, Table] = {}
        self._unrestricted: Table
        self._branch: Relation | None = None
        self._found_by_gate: dict[StateKey, dict[str, Any]] = {}
        self._relations: dict[int, Relation] = {}
        self._prefetched: dict[str, PersistedTable] = {}
        self._given: Mapping[Node, Relation] = {}

    def scan(
        self,
        replan: Callable[[Mapping[str, pa.Schema]], Plan] | None = None,
        *,
        malformed: str | None = None,
        only_fitting: bool = False,
        beside: "Execution | None" = None,
    ) -> None:
        """Opens the sources, and persists as much of the main one as is worth it.

        Where a guessed type has widened, `replan` gives the plan for the final schemas. Rows that
        cannot be read go to the folder `malformed`. `beside` is another output's run, which has
        opened the same source with all the columns that this one reads.
        """
        for name, scan in self.plan.scans.items():
            source = self._sources[name]
            if beside is not None and name == MAIN:
                self.opened[name] = beside.opened[name]
                continue
            # A guessed schema may yet gain columns, so it is narrowed only once it is confirmed.
            columns = None if source.provisional else _present(scan, source.schema)
            quarantine = malformed if name == MAIN else None
            with self.executor.regrouping(self.plan.aggregates):
                self.opened[name] = source.open(self.executor, columns, quarantine, scan.predicates)
        schemas = {name: each.source_schema for name, each in self.opened.items()}
        if replan and any(schemas[name] != self._sources[name].schema for name in schemas):
            self.plan = replan(schemas)
        for name, scan in self.plan.scans.items():
            table = self.opened[name].table
            fields = map(table.schema.field, _present(scan, table.schema))
            self._scanned[name] = dataclasses.replace(table, schema=pa.schema(fields))
        if beside is not None:
            self._scanned[MAIN] = beside._unrestricted
            return
        main = self._scanned.get(MAIN)
        passes = self.plan.fits if only_fitting else self.plan.nodes
        caches = type(main) is Table and self.plan.reads_of_source(passes) > 1
        early = {} if only_fitting else worth_reading_ahead(self.plan, self._scanned, self.executor)
        if caches:
            early.pop(MAIN, None)
        early, reads = read_ahead(self.executor, early)
        self._scanned |= early
        self._prefetch(self.executor.cache_size - (main.nbytes if main else 0))
        self.executor.start(reads)
        if main and caches:
            self._scanned[MAIN] = main.cached(self.executor, "Reading")
        if self.plan.branch is not None:
            self._unrestricted = self._scanned[MAIN]

    def borrow(self, other: "Execution") -> None:
        """Takes the rows at the plan's `Branch` from another output's run, which has made them."""
        own, theirs = self.plan.branch, other._branch
        if own and theirs and by_id(own.columns).keys() <= theirs.names.keys():
            self._branch = theirs

    def state_before_branch(self) -> FittedState:
        """What the steps that several outputs share have learned."""
        step, state = self.plan.branch.step if self.plan.branch else 0, self.state
        params = {key: each for key, each in state.params.items() if key.step < step}
        return FittedState(params, {key: state.tables[key] for key in params.keys() & state.tables})

    def _prefetch(self, room: int) -> None:
        """Has the workers read side sources while the steps before their joins run."""
        simple = simple_joins(self.plan) if self.executor.client else []
        sides = [[self._relation(each) for each in node.inputs[1:]] for node in simple]
        with self.executor.one_graph():
            for node, own in zip(simple, sides, strict=True):
                size = sum(each.table.nbytes for each in own)
                if size <= room and (begun := self._begin(node, own)):
                    self._prefetched[node.id] = begun
                    room -= size

    def _begin(self, node: Relational, sides: Sequence[Relation]) -> PersistedTable | None:
        """A side that is much larger than the rows that it is joined with waits for their keys."""
        is_large = sum(each.table.nbytes for each in sides) > self.executor.part_size
        if is_large and node.inputs[1].rows > 2 * node.input.rows:
            return None
        return node.operator.prefetch(self._job(node, sides))

    def table(self, node: Node) -> Table:
        """The rows of a scan, a gate or a projection, with the user's names for the columns."""
        return self._relation(node).table

    @functools.cached_property
    def output(self) -> Table:
        """The plan's rows. Table-wide steps run now, and the others in the result's tasks."""
        return self._relation(self.plan.root, last=True).table

    def _relation(self, top: Node, last: bool = False) -> Relation:
        """In the `last` call, a result is let go of once its readers have what they need."""

        @functools.cache
        def tables(node: Node) -> Sequence[Node]:
            if node in self._given or (isinstance(node, Branch) and borrowed):
                return ()
            return (node.input, *loop_invariants(node)) if is_recursion(node) else node.tables

        borrowed = self._branch is not None
        nodes = walk(top, tables)
        readers = Counter(each for node in nodes for each in tables(node))
        unread, earlier = readers.copy(), self._relations
        self._relations = {} if last else earlier
        made: dict[Node, Relation] = {}
        begun: dict[Node, PersistedTable | None] = {}
        keys = _keys(nodes, tables)

        def make(node: Node) -> None:
            inputs = [made[each] for each in tables(node)]
            if node in self._given:
                made[node] = self._given[node]
            elif isinstance(node, Apply | Project | Gate | Write):
                made[node] = self._row_wise(node, inputs[0])
            else:
                known = earlier.pop(keys[node], None) if last else earlier.get(keys[node])
                made[node] = known or self._run(node, inputs, readers[node], begun.pop(node, None))
                if not last:
                    earlier[keys[node]] = made[node]
            for each in tables(node):
                unread[each] -= 1
                if not unread[each]:
                    del made[each]

        def begin(node: Relational) -> None:
            if keys[node] not in earlier and node.id not in self._prefetched:
                begun[node] = self._begin(node, [made[each] for each in node.inputs[1:]])

        if not self._overlaps(nodes):
            for node in nodes:
                make(node)
            return made[top]
        steps: dict[Node, Step] = {}
        beginnings: list[Step] = []
        for node in nodes:
            after = [steps[each] for each in tables(node)]
            if isinstance(node, Relational) and after[1:] and not is_recursion(node):
                beginnings.append(Step(functools.partial(begin, node), after[1:]))
                after.append(beginnings[-1])
            steps[node] = Step(functools.partial(make, node), after)
        run_overlapping([*beginnings, *steps.values()])
        return made[top]

    def _overlaps(self, nodes: Sequence[Node]) -> bool:
        """Whether there are branches to run side by side, and the workers have room for that."""
        if self.executor.client is None or all(len(node.tables) < 2 for node in nodes):
            return False
        return sum(table.nbytes for table in self._scanned.values()) <= self.executor.cache_size

    def _row_wise(self, node: Node, rows: Relation) -> Relation:
        if isinstance(node, Apply):
            return rows.applying(node.calls)
        return rows.projected(node.outputs, self.state) if isinstance(node, Project) else rows

    def _run(
        self, node: Node, inputs: Sequence[Relation], readers: int, begun: PersistedTable | None
    ) -> Relation:
        match node:
            case Scan():
                return Relation.of_source(self._scanned[node.name], node.read)
            case Values():
                table = ArrowSource(node.table).table(self.executor, None)
                return Relation(table, {ref.id: ref.id for ref in node.refs}, {})
            case Alias():
                return inputs[0].aliased(node.sources, self.state)
            case Shared() if readers > 1 and node.is_computed:
                return self._persisted(node, inputs[0])
            case Branch():
                self._branch = self._branch or self._persisted(node, inputs[0], coalesce=False)
                return self._branch
            case Relational() if is_recursion(node):
                return self._recursion(node, inputs[0], inputs[1:])
            case Relational():
                columns, carried = _columns_of(node)
                table = inputs[0].projected({**columns, **carried}, self.state).table
                names = {ref.id: name for name, ref in carried.items()}
                names.update((ref.id, ref.column.name) for ref in node.adds)
                job = self._job(node, inputs[1:], begun or self._prefetched.pop(node.id, None))
                result = node.operator.run(table, job)
                return Relation(result, names, inputs[0].metadata)
        return inputs[0]

    def _recursion(self, node: Relational, first: Relation, fixed: Sequence[Relation]) -> Relation:
        pairs = zip(loop_invariants(node), fixed, strict=True)
        held = {**self._given, **{each: self._persisted(each, rows) for each, rows in pairs}}
        (columns,) = node.sides.values()

        def next_round(recurring: Mapping[Node, Relation]) -> Table:
            inner = copy.copy(self)
            inner._given, inner._relations, inner._prefetched = {**held, **recurring}, {}, {}
            return inner._relation(node.inputs[1], last=True).projected(columns, self.state).table

        start = first.projected({ref.column.name: ref for ref in node.reads}, self.state).table
        table = run_rounds(node, self.executor, start, next_round)
        return Relation(table, {ref.id: ref.column.name for ref in node.adds}, {})

    def _persisted(self, node: Node, rows: Relation, coalesce: bool = True) -> Relation:
        if rows.table.is_persisted and not rows.calls:
            return rows
        rows = rows.projected(by_id(node.columns), self.state)
        table = materialize(self.executor, rows.table, "Computing", True, coalesce)
        return dataclasses.replace(rows, table=table)

    def _job(
        self, node: Relational, sides: Sequence[Relation], begun: PersistedTable | None = None
    ) -> Job:
        """A side table has all of its columns, of which tasks compute those that they ask for."""
        columns, carried = _columns_of(node)
        scopes = zip(node.sides.items(), sides, strict=True)
        return Job(
            self.executor,
            node.selection,
            list(columns),
            _schema(carried),
            _schema({ref.column.name: ref for ref in node.adds}),
            {name: rows.projected(scope, self.state).table for (name, scope), rows in scopes},
            node.one_to_one,
            begun,
            node.ordered,
            _schema(columns),
        )

    def restrict(self, change: Callable[[Table], Table], source: str = MAIN) -> None:
        """From now on, the steps start from `change` of that source's rows."""
        self._scanned = self._scanned | {source: change(self._scanned[source])}
        self._relations, self._branch = {}, None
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


def _keys(nodes: Sequence[Node], tables: Callable[[Node], Sequence[Node]]) -> dict[Node, int]:
    """A refined plan has new nodes, of which those with equal keys stand for the same rows."""
    keys: dict[Node, int] = {}
    for node in nodes:
        below = [] if isinstance(node, Branch) else [keys[each] for each in tables(node)]
        is_row_wise = below and isinstance(node, Apply | Project | Gate | Write)
        keys[node] = below[0] if is_row_wise else hash((_identity(node), *below))
    return keys


def _identity(node: Node) -> object:
    if isinstance(node, Values):
        return node.table.num_rows, *by_id(node.refs)
    return node.name if isinstance(node, Scan) else getattr(node, "id", None)


def _columns_of(node: Relational) -> tuple[Scope, Scope]:
    """Those that it reads and those that it carries, under their names in its input's table."""
    columns = {ref.column.name: ref for ref in node.reads}
    # A column that is both read and carried is moved only once.
    shared = {ref.id: name for name, ref in columns.items() if name not in node.made_names}
    refs = node.input.columns if node.carried is None else node.carried
    return columns, {shared.get(ref.id, ref.id): ref for ref in refs}


def _schema(columns: Scope) -> pa.Schema:
    return pa.schema([(name, ref.column.type) for name, ref in columns.items()])
