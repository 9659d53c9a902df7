"""The nodes of a plan. Each is immutable, and knows its columns and about how large it is."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Self

import pyarrow as pa

from spillflow.config.validate import ValidateConfig
from spillflow.engine.table import Estimate, row_width
from spillflow.expr import Expression
from spillflow.ops.base import Operator, Selection, TableOperator
from spillflow.ops.schema import ColumnSchema, Schema
from spillflow.quality.drift import Drift
from spillflow.quality.suite import CompiledExpectation
from spillflow.sources import Predicate, Source
from spillflow.sources.cardinality import ColumnStatistics

MAIN = "source"
"""The name of the input that the steps start from. The others are named by `side`."""


@dataclass(frozen=True, eq=False)
class ColumnRef:
    """One version of a column: as a source gives it, or as one step leaves it.

    `id` is a hash of the user's steps that made it, so no rewrite changes it.
    """

    column: ColumnSchema
    id: str

    def named(self, name: str) -> "ColumnRef":
        """The same values under another name."""
        return ColumnRef(
            self.column if name == self.column.name else self.column.named(name), self.id
        )

    def __deepcopy__(self, _: object) -> Self:
        return self


Scope = Mapping[str, ColumnRef]
"""Columns by name."""


def content_id(*parts: object) -> str:
    """Format 1 of the fitted state was keyed by these hashes, so its migration needs them."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


class StateKey(NamedTuple):
    """What fitted state is stored under: the step's number, its operator and its columns."""

    step: int
    op: str
    columns: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Call:
    """A row-wise operator's work on one group of columns.

    `fit_only` are inputs that only fitting reads. `split` is the column that marks training rows.
    """

    id: str
    key: StateKey
    operator: Operator
    inputs: tuple[ColumnRef, ...]
    outputs: tuple[ColumnRef, ...]
    fit_only: tuple[ColumnRef, ...] = ()
    split: ColumnRef | None = None

    def reads(self, fitting: bool) -> list[ColumnRef]:
        """The columns that it needs, to be applied or to be fitted."""
        refs = [*self.inputs, *self.fit_only] if fitting else list(self.inputs)
        if self.split is not None and (fitting or self.operator.uses_rows):
            refs.append(self.split)
        return refs


def needed_calls(calls: Sequence[Call], wanted: dict[str, ColumnRef]) -> tuple[Call, ...]:
    """Those of the calls that the `wanted` columns need. What they read takes their place there."""
    needed = []
    for call in reversed(calls):
        if [wanted.pop(ref.id) for ref in call.outputs if ref.id in wanted]:
            wanted.update(by_id(call.reads(fitting=False)))
            needed.append(call)
    return tuple(reversed(needed))


def by_id(refs: Iterable[ColumnRef]) -> dict[str, ColumnRef]:
    """The columns, each once."""
    return {ref.id: ref for ref in refs}


@dataclass(frozen=True)
class SourceInfo:
    """What planning knows of a source. `rows` is `None` where counting them means reading them."""

    schema: Schema
    rows: int | None = None
    nbytes: int = 0
    can_push_filters: bool = False
    description: str = ""
    statistics: ColumnStatistics = field(default_factory=ColumnStatistics, compare=False)

    @classmethod
    def of(cls, source: Source, schema: Schema | pa.Schema | None = None) -> Self:
        """`schema` stands in for the source's own, which has no tags and may be a guess."""
        columns = Schema(source.schema if schema is None else schema)
        size = source.rows, source.decoded_bytes
        return cls(
            columns, *size, source.can_push_filters, source.describe(), ColumnStatistics(source)
        )


@dataclass(frozen=True, eq=False)
class Node:
    """A table. Its rows come from the first of `inputs`; the others are states and side tables.

    `scale` corrects the usual widths of columns by the source's size.
    """

    inputs: tuple["Node", ...] = field(repr=False)
    estimate: Estimate = field(init=False)
    scale: float = field(init=False, repr=False)

    def __post_init__(self) -> None:
        for name, value in zip(("estimate", "scale"), self._estimate(), strict=True):
            object.__setattr__(self, name, value)

    def _estimate(self) -> tuple[Estimate, float]:
        return self.input.estimate, self.input.scale

    @property
    def rows(self) -> float:
        """About how many rows it has."""
        return self.estimate.rows

    @property
    def tables(self) -> tuple["Node", ...]:
        """Its inputs that are rows, and not fitted state."""
        return tuple(each for each in self.inputs if not isinstance(each, Fit))

    @property
    def input(self) -> "Node":
        """The node that its rows come from."""
        return self.inputs[0]

    @property
    def kept(self) -> Iterable[ColumnRef] | None:
        """The columns that it passes on, or `None` for all of its input's."""
        return None

    @property
    def added(self) -> Iterable[ColumnRef]:
        """The columns that it makes."""
        return ()

    @cached_property
    def columns(self) -> tuple[ColumnRef, ...]:
        """Its schema."""
        layers = []
        for node in lineage(self):
            layers.append(node.added)
            if node.kept is not None:
                layers.append(node.kept)
                break
        return tuple(ref for layer in reversed(layers) for ref in layer)

    @property
    def nbytes(self) -> int:
        """About how large it is when decoded."""
        return round(self.rows * self.scale * _width(ref.column for ref in self.columns))

    def on(self, *inputs: "Node") -> Self:
        """The same node with other inputs."""
        return self if inputs == self.inputs else dataclasses.replace(self, inputs=inputs)


@dataclass(frozen=True, eq=False)
class Scan(Node):
    """Reads some columns of a source. It may leave out rows that fail one of `predicates`."""

    name: str
    info: SourceInfo
    read: tuple[ColumnRef, ...]
    predicates: tuple[Predicate, ...] = ()

    def _estimate(self) -> tuple[Estimate, float]:
        info, width = self.info, _width(self.info.schema)
        if not info.rows:
            return Estimate.of(info.nbytes / width if info.rows is None else 0), 1.0
        return Estimate.of(info.rows), info.nbytes / info.rows / width or 1.0

    @property
    def kept(self) -> Iterable[ColumnRef]:
        return self.read


@dataclass(frozen=True, eq=False)
class Values(Node):
    """Rows that a query spells out. `table` names each column by its id."""

    table: pa.Table
    refs: tuple[ColumnRef, ...]

    def _estimate(self) -> tuple[Estimate, float]:
        return Estimate.of(self.table.num_rows), 1.0

    @property
    def kept(self) -> Iterable[ColumnRef]:
        return self.refs


@dataclass(frozen=True, eq=False)
class Recurring(Node):
    """What the `Recursion` with this `key` has made: in its last round, or in `all_rounds`."""

    key: str
    refs: tuple[ColumnRef, ...]
    all_rounds: bool
    expected_rows: float

    def _estimate(self) -> tuple[Estimate, float]:
        return Estimate.of(self.expected_rows), 1.0

    @property
    def kept(self) -> Iterable[ColumnRef]:
        return self.refs


@dataclass(frozen=True, eq=False)
class Shared(Node):
    """Rows that several nodes may read, such as a CTE's. Then they are computed once."""

    carried: tuple[ColumnRef, ...] | None = None

    @property
    def is_computed(self) -> bool:
        """False if its rows are a source's, which each reader can as well read itself."""
        return any(isinstance(node, Relational) for node in lineage(self))

    @property
    def kept(self) -> Iterable[ColumnRef] | None:
        return self.carried


@dataclass(frozen=True, eq=False)
class Branch(Node):
    """Where the steps that several outputs share end. Their plans are the same up to here.

    So no rewrite passes it, and it carries the columns with the ids `pinned`, for the others.
    """

    step: int
    pinned: frozenset[str]
    carried: tuple[ColumnRef, ...] | None = None

    @property
    def kept(self) -> Iterable[ColumnRef] | None:
        return self.carried


@dataclass(frozen=True, eq=False)
class Alias(Node):
    """One use of a table: its columns as new ones, so that two uses can meet in a join.

    `sources` has the column behind each. With `any_order`, the rows' order is not part of a result.
    """

    id: str
    sources: Mapping[ColumnRef, ColumnRef]
    any_order: bool = False

    @property
    def kept(self) -> Iterable[ColumnRef]:
        return self.sources


@dataclass(frozen=True, eq=False)
class Gate(Node):
    """Checks every row, and fails the run, or sets rows aside, or warns.

    The statistics of `fitting` are gathered in its pass, from what `preparing` makes.
    """

    config: ValidateConfig
    rules: tuple[CompiledExpectation, ...]
    drifts: tuple[Drift, ...] = ()
    of_output: bool = False
    preparing: tuple[Call, ...] = ()
    fitting: tuple[Call, ...] = ()
    source: str = MAIN

    @property
    def has_checks(self) -> bool:
        """False if it only profiles the columns that are read anyway."""
        return bool(self.rules or self.drifts)

    @property
    def quarantines(self) -> bool:
        """Whether it may take rows out."""
        chosen = not self.of_output and self.config.on_failure == "quarantine"
        return chosen and any(rule.quarantines for rule in self.rules)


@dataclass(frozen=True, eq=False)
class Fit(Node):
    """Learns the state of some calls, in one pass over its input."""

    calls: tuple[Call, ...]


@dataclass(frozen=True, eq=False)
class Apply(Node):
    """Adds the columns of row-wise calls, in one task for each partition.

    Its further inputs are the `Fit` nodes whose state it needs.
    """

    calls: tuple[Call, ...]

    @property
    def added(self) -> Iterable[ColumnRef]:
        return (ref for call in self.calls for ref in call.outputs)


@dataclass(frozen=True, eq=False)
class Relational(Node):
    """A step that changes which rows there are, or that looks at other rows or tables.

    `carried` go along with their rows; `None` stands for all. `sides` has the columns of each
    further input, under the operator's name for that table. Unless `ordered`, nothing depends on
    the order of its rows. `expected_rows` is a better estimate than the operator's own.
    `made_names` are those of all that it can add, whether or not `adds` asks for them.
    `one_to_one` says that another branch of a graph is aligned with it, so no row may be repeated.
    """

    id: str
    step: int
    operator: TableOperator
    selection: Selection
    reads: tuple[ColumnRef, ...]
    adds: tuple[ColumnRef, ...]
    carried: tuple[ColumnRef, ...] | None
    made_names: frozenset[str]
    sides: Mapping[str, Scope] = field(default_factory=dict)
    one_to_one: bool = False
    ordered: bool = True
    expected_rows: float | None = None

    def _estimate(self) -> tuple[Estimate, float]:
        own, *sides = (each.estimate for each in self.inputs)
        guess = self.operator.estimate(own, sides)
        rows = guess.rows if self.expected_rows is None else self.expected_rows
        return Estimate(rows, max(rows, guess.unfiltered)), self.input.scale

    @property
    def kept(self) -> Iterable[ColumnRef] | None:
        return self.carried

    @property
    def added(self) -> Iterable[ColumnRef]:
        return self.adds

    @property
    def predicate(self) -> Expression | None:
        """The condition, if this is a filter in SQL."""
        return self.operator.expression if self.operator.relation == "filter" else None

    @property
    def side_inputs(self) -> dict[str, Node]:
        """Its further inputs, by the names in `sides`."""
        return dict(zip(self.sides, self.inputs[1:], strict=True))

    @property
    def side_schemas(self) -> dict[str, Schema]:
        """`sides`, as its operator takes them."""
        return {name: schema_of(scope) for name, scope in self.sides.items()}


@dataclass(frozen=True, eq=False)
class Project(Node):
    """Chooses columns, and gives them their final names and order."""

    outputs: Mapping[str, ColumnRef]

    @property
    def kept(self) -> Iterable[ColumnRef]:
        return self.outputs.values()


@dataclass(frozen=True, eq=False)
class Write(Node):
    """Has the workers write files: shuffled with a seed, or `file_count` of them, if asked."""

    description: str
    shuffle_seed: int | None = None
    file_count: int | None = None


def side(name: str) -> str:
    """The name of the input for a side source."""
    return f"sources.{name}"


def schema_of(scope: Scope) -> Schema:
    """The columns of a scope."""
    return Schema(ref.column for ref in scope.values())


def lineage(node: Node) -> Iterator[Node]:
    """The node, the one that its rows come from, and so on down to the scan."""
    yield node
    while node.inputs:
        yield (node := node.input)


def walk(root: Node, inputs: Callable[[Node], Sequence[Node]] = attrgetter("inputs")) -> list[Node]:
    """Each node once, after its inputs. A plan may be deeper than Python's stack."""
    done: dict[Node, None] = {}
    pending = [root]
    while pending:
        if missing := [each for each in reversed(inputs(pending[-1])) if each not in done]:
            pending += missing
        else:
            done[pending.pop()] = None
    return list(done)


def reader_counts(root: Node) -> Counter[Node]:
    """How many times each node is some other's input."""
    return Counter(each for node in walk(root) for each in node.inputs)


def transform(root: Node, change: Callable[[Node, tuple[Node, ...]], Node]) -> Node:
    """The plan with `change(node, its changed inputs)` in place of each node."""
    new: dict[Node, Node] = {}
    for node in walk(root):
        new[node] = change(node, tuple(new[each] for each in node.inputs))
    return new[root]


def _width(columns: Iterable[ColumnSchema]) -> float:
    return row_width(column.type for column in columns)
