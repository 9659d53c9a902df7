"""Binding operators to columns and making nodes of them, for pipeline steps and graphs alike."""

import bisect
import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa

from spillflow.config.base import expand_columns
from spillflow.core.errors import ConfigError, suggest, under_config_key
from spillflow.ops.base import (
    EXTRA,
    BaseOperator,
    FittedOperator,
    Operator,
    SchemaOperator,
    Selection,
    TableOperator,
    flatten_selection,
)
from spillflow.ops.rows import TrainValidSplit
from spillflow.ops.schema import ColumnSchema, Schema
from spillflow.ops.sql import Sql
from spillflow.plan.nodes import (
    MAIN,
    Alias,
    Apply,
    Branch,
    Call,
    ColumnRef,
    Fit,
    Node,
    Project,
    Relational,
    Scan,
    Scope,
    SourceInfo,
    StateKey,
    content_id,
    schema_of,
    transform,
    walk,
)
from spillflow.plan.plan import Params, Plan, Recipe, Sources, StepSummary
from spillflow.plan.sql.query import lower_statement
from spillflow.plan.sql.statement import parse_statement

SideTable = tuple[Node, Scope]
"""A table that steps can name: its node, and its columns."""


def _ids_after(*first: object) -> Callable[..., str]:
    """`partial(content_id, *first)` that hashes those parts once. Options can name every column."""
    begun = hashlib.sha256(json.dumps(first, sort_keys=True).removesuffix("]").encode())

    def finish(*rest: object) -> str:
        whole = begun.copy()
        whole.update(json.dumps(rest, sort_keys=True).replace("[", ", ", 1).encode())
        return whole.hexdigest()[:16]

    return finish


def _source_ref(column: ColumnSchema, source: str = MAIN) -> ColumnRef:
    return ColumnRef(column, content_id(source, column.name))


def scan_of(name: str, info: SourceInfo) -> Scan:
    """The node that reads all of a source."""
    return Scan((), name, info, tuple(_source_ref(each, name) for each in info.schema))


def side_tables(sources: Sources) -> dict[str, SideTable]:
    """The side sources as they are read, by name."""
    scans = (scan_of(name, info) for name, info in sources.items() if name != MAIN)
    return {scan.name.partition(".")[2]: (scan, by_name(scan.read)) for scan in scans}


def _second_column(name: str) -> ConfigError:
    return ConfigError(
        f"This step would make a second column named `{name}`. "
        "Select each column once, or rename the first."
    )


def by_name(refs: Iterable[ColumnRef]) -> dict[str, ColumnRef]:
    """A scope of these columns, whose names must differ."""
    scope: dict[str, ColumnRef] = {}
    for ref in refs:
        if scope.setdefault(ref.column.name, ref) is not ref:
            raise _second_column(ref.column.name)
    return scope


@dataclasses.dataclass(frozen=True)
class _Query:
    """A lowered `sql` step, in which `placeholder` stands for the rows so far."""

    operator: Sql
    result: Alias
    placeholder: Node

    @property
    def id(self) -> str:
        return self.result.id

    def over(self, rows: Node) -> Node:
        return transform(
            self.result, lambda n, inputs: rows if n is self.placeholder else n.on(*inputs)
        )


class Builder:
    """Collects a plan's steps, and then makes a node of each.

    A row-wise step has a `depth`: how many table-wide steps its rows have passed. A branch of a
    graph may add one at any depth, which is why no node is made before the end.

    The steps start from the input `main`. `sides` has the side sources by name, if not all of
    `sources` as they are read.
    """

    def __init__(
        self,
        sources: Sources,
        params: Params,
        fitting: bool,
        main: str = MAIN,
        sides: Mapping[str, SideTable] | None = None,
    ) -> None:
        self.sources, self.params, self.fitting = sources, params, fitting
        self._sides = dict(side_tables(sources) if sides is None else sides)
        self._scan = scan_of(main, sources[main])
        self.source_columns = by_name(self._scan.read)
        self._schemas = {name: schema_of(scope) for name, (_, scope) in self._sides.items()}
        self._branch: tuple[int, int, int, frozenset[str]] | None = None
        self.relational: list[Relational | _Query] = []
        self._unordered_since: int | None = None  # the step of a query without ORDER BY
        self.calls: dict[str, Call] = {}
        self._row_wise: list[list[tuple[Call, ...]]] = [[]]
        self._depths: dict[str, int] = {}
        self._summaries: dict[int, tuple[str, dict[str, None]]] = {}
        self._splits: list[ColumnRef | None] = [None]
        self._split_depth: int | None = None
        self._regroupings: list[int] = []  # the table-wide steps that carry no columns

    def dependencies(self, operator: BaseOperator, scope: Scope) -> list[ColumnRef]:
        """The columns that the operator's `dependency_option` names."""
        if operator.dependency_option is None:
            return []
        refs = []
        for pattern in getattr(operator, operator.dependency_option) or ():
            try:
                with under_config_key(operator.dependency_option):
                    refs += [scope[name] for name in expand_columns([pattern], scope)]
            except ConfigError:
                if self.fitting or not _only_fits_on_dependencies(operator):
                    raise
                refs.append(_source_ref(ColumnSchema(pattern, pa.null())))
        return refs

    def relabel(
        self, step: int, operator: SchemaOperator, selection: Selection, scope: Scope
    ) -> dict[str, ColumnRef]:
        """The selected columns that stay, by their old names."""
        kept = operator.relabel(Schema(scope[name].column for name in flatten_selection(selection)))
        changed = [c.name for name, c in kept.items() if c is not scope[name].column]
        dropped = [name for name in flatten_selection(selection) if name not in kept]
        self._describe(step, operator, changed or dropped or list(kept))
        return {name: dataclasses.replace(scope[name], column=c) for name, c in kept.items()}

    def add_row_wise(
        self,
        step: int,
        operator: Operator,
        selection: Selection,
        scope: Scope,
        dependencies: Sequence[ColumnRef],
        depth: int,
    ) -> dict[str, ColumnRef]:
        """Adds the calls in which `operator` works on the selection, and gives their outputs."""
        if operator.uses_rows:
            self._require_order(operator)
        options = operator.options()
        if operator.dependency_option is not None:
            # The id has the dependencies' own ids, whether names or a node chose them.
            options.pop(operator.dependency_option, None)
        extra = tuple(
            dataclasses.replace(ref, column=ref.column.named(EXTRA + ref.column.name))
            for ref in dependencies
        )
        fit_only = extra if _only_fits_on_dependencies(operator) else ()
        made: dict[str, ColumnRef] = {}
        added, id_of = [], _ids_after(operator.op, options)
        for group in operator.groups(selection):
            members, own = set(group), tuple(scope[name] for name in group)
            refs = (*own, *extra)
            self._require_carried(refs, depth)
            call_id = id_of([ref.id for ref in refs], *self._after(depth))
            same = self.calls.get(call_id)
            key = same.key if same else StateKey(step, operator.op, tuple(group))
            columns = operator.output_columns([ref.column for ref in refs])
            params = self.params.get(key, self.params.get(call_id))
            if isinstance(operator, FittedOperator) and params is not None:
                columns = [operator.refine(column, params) for column in columns]
            outputs = tuple(
                ColumnRef(column, content_id(call_id, column.name)) for column in columns
            )
            for ref in outputs:
                name = ref.column.name
                if name in made or (
                    name in scope and name not in members and not operator.overwrites
                ):
                    raise _second_column(name)
                made[name], self._depths[ref.id] = ref, depth
            inputs, split = own if fit_only else refs, self._split_for(operator, depth)
            if same is None:
                added.append(Call(call_id, key, operator, inputs, outputs, fit_only, split))
                self.calls[call_id] = added[-1]
        self._row_wise[depth].append(tuple(added))
        self._describe(step, operator, list(made))
        return made

    def add_relational(
        self, step: int, operator: TableOperator, selection: Selection, scope: Scope
    ) -> dict[str, ColumnRef]:
        """Adds a table-wide step, and gives the columns that it makes."""
        if operator.uses_order == "yes":
            self._require_order(operator)
        if operator.relation in ("sort", "aggregate"):
            self._unordered_since = None
        tables: dict[str, SideTable] = {}
        for option in operator.source_options:
            given = getattr(operator, option)
            for name in given if isinstance(given, list) else [given]:
                if isinstance(name, str) and name in self._sides:
                    tables[name] = self._sides[name]
                elif name is not None or type(operator).model_fields[option].is_required():
                    problem = f"`{name}` is not under `sources`. {suggest(str(name), self._sides)}"
                    raise ConfigError(problem, (option,))
        depth = len(self.relational)
        shape = operator.shape(selection, schema_of(scope), self._schemas)
        reads = tuple(scope[name] for name in shape.reads)
        self._require_carried(reads, depth)
        # Sources are left out, so that a file and a graph may name the same one differently.
        options = {k: v for k, v in operator.options().items() if k not in operator.source_options}
        node_id = content_id(operator.op, options, [ref.id for ref in reads], *self._after(depth))
        made = by_name(ColumnRef(column, content_id(node_id, column.name)) for column in shape.adds)
        self._depths.update((ref.id, depth + 1) for ref in made.values())
        inputs = self._scan, *(node for node, _ in tables.values())
        adds, carried = tuple(made.values()), None if operator.carries_columns else ()
        sides = {name: columns for name, (_, columns) in tables.items()}
        node = Relational(
            inputs, node_id, step, operator, selection, reads, adds, carried, frozenset(made), sides
        )
        self._add_level(node, self._split_after(operator, reads, made), operator.carries_columns)
        self._describe(step, operator, list(made or shape.reads))
        return made

    def add_query(self, step: int, operator: Sql, scope: Scope) -> dict[str, ColumnRef]:
        """Adds a query over these columns and the side sources, and gives its result's columns."""
        depth, refs = len(self.relational), tuple(scope.values())
        self._require_carried(refs, depth)
        placeholder = Scan((), operator.input, self._scan.info, refs)
        seed = content_id(
            operator.op, operator.options(), [r.id for r in refs], *self._after(depth)
        )
        with under_config_key("query"):
            statement = parse_statement(operator.query or "", operator.dialect)
            result = lower_statement(
                statement, {**self._sides, operator.input: (placeholder, scope)}, seed, step
            )
            if placeholder not in walk(result):
                raise ConfigError(
                    f"The query does not read `{operator.input}`, so the rows before it would be "
                    "lost. If it is the first step and reads only `sources`, leave out `source`."
                )
        made, split = by_name(result.sources), self._splits[-1]
        self._depths.update((ref.id, depth + 1) for ref in made.values())
        kept = made.get(split.column.name) if split else None
        self._add_level(_Query(operator, result, placeholder), kept, carries=False)
        self._unordered_since = step if result.any_order else None
        self._describe(step, operator, list(made))
        return made

    def add_branch(self, step: int, pinned: frozenset[str]) -> None:
        """Marks the end of the steps that several outputs share, before the step of that number."""
        self._branch = len(self.relational), len(self._row_wise[-1]), step, pinned

    def _add_level(self, node: Relational | _Query, split: ColumnRef | None, carries: bool) -> None:
        if not carries:
            self._regroupings.append(len(self.relational))
        self.relational.append(node)
        self._row_wise.append([])
        self._splits.append(split)

    def _require_order(self, operator: BaseOperator) -> None:
        if self._unordered_since is not None:
            raise ConfigError(
                f"`{operator.op}` depends on the order of the rows, which the query of step "
                f"{self._unordered_since} leaves open. Give that query an ORDER BY."
            )

    def align_with(self, index: int) -> None:
        """Has a table-wide step fail, rather than repeat a row that another branch has once."""
        node = self.relational[index]
        if not (isinstance(node, Relational) and node.operator.keeps_rows):
            raise ConfigError(
                f"One branch of the graph goes through {type(node.operator).__name__} and another "
                "does not, so their rows differ. Start both from that operator's output."
            )
        self.relational[index] = dataclasses.replace(node, one_to_one=True)

    def plan(self, recipe: Recipe, outputs: Scope) -> Plan:
        """The plan that gives these outputs, with a node for each step."""
        if not outputs:
            raise ConfigError("No column is left to output.")
        node: Node = self._scan
        levels = zip(self._row_wise, [*self.relational, None], strict=True)
        for depth, (steps, relational) in enumerate(levels):
            for place, calls in enumerate([*steps, ()]):
                if self._branch and self._branch[:2] == (depth, place):
                    node = Branch((node,), *self._branch[2:])
                if calls:
                    fits = self.fitting and calls[0].operator.is_fitted
                    node = Apply((node, Fit((node,), calls)) if fits else (node,), calls)
            if isinstance(relational, _Query):
                node = relational.over(node)
            elif relational is not None:
                node = relational.on(node, *relational.inputs[1:])
        summaries = [StepSummary(n, op, [*names]) for n, (op, names) in self._summaries.items()]
        plan = Plan(
            recipe,
            self.sources,
            Project((node,), outputs),
            [*self.calls.values()],
            summaries,
            self.fitting,
            self._unordered_since is None,
        )
        for call in () if self._split_depth is None else plan.fitted_calls:
            if call.split is None and _learns_from_values(call.operator):
                raise ConfigError(
                    f"`{call.operator.op}` comes before `train_valid_split`, so it would learn "
                    "from the validation rows. Move it after the split."
                )
        return plan

    def _split_after(
        self, operator: TableOperator, reads: Sequence[ColumnRef], made: Scope
    ) -> ColumnRef | None:
        current = self._splits[-1]
        if isinstance(operator, TrainValidSplit):
            if self._split_depth is not None:
                raise ConfigError("The rows are split already.")
            self._split_depth = len(self._splits)
            return made[operator.name]
        if operator.carries_columns or current is None:
            return current
        keys = {ref.column.name: ref.column for ref in reads if ref.id == current.id}
        return next(
            (made[name] for name in keys if name in made and made[name].column == keys[name]), None
        )

    def _split_for(self, operator: Operator, depth: int) -> ColumnRef | None:
        if not _learns_from_values(operator):
            return None
        if self._splits[depth] is None and (self._split_depth or depth) < depth:
            raise ConfigError(
                "The rows were split, and then grouped without the split's column, so there are "
                "no training rows to fit on. Add that column to the keys."
            )
        return self._splits[depth]

    def _after(self, depth: int) -> list[str]:
        return [self.relational[depth - 1].id] if depth else []

    def _require_carried(self, refs: Iterable[ColumnRef], depth: int) -> None:
        for ref in refs:
            place = bisect.bisect_left(self._regroupings, self._depths.get(ref.id, 0))
            if place < len(self._regroupings) and (index := self._regroupings[place]) < depth:
                raise ConfigError(
                    f"`{ref.column.name.removeprefix(EXTRA)}` is from before "
                    f"`{self.relational[index].operator.op}`, which has other rows. Take it from "
                    "that step."
                )

    def _describe(self, step: int, operator: BaseOperator, names: list[str]) -> None:
        self._summaries.setdefault(step, (operator.op, {}))[1].update(dict.fromkeys(names))


def refuse_overwriting(operator: TableOperator, made: Scope, scope: Scope) -> None:
    """Raises if a table-wide step's outputs would displace columns that go along with them."""
    if operator.carries_columns and not operator.overwrites:
        for name in (n for n in made if n in scope and n not in operator.replaced_columns):
            raise _second_column(name)


def _only_fits_on_dependencies(operator: BaseOperator) -> bool:
    return isinstance(operator, FittedOperator) and not operator.applies_dependencies


def _learns_from_values(operator: Operator) -> bool:
    return isinstance(operator, FittedOperator) and operator.learns_from_values
