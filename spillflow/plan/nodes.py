"""The nodes of a plan. Each is immutable, and knows its columns and about how large it is."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import pyarrow as pa

from spillflow.config.validate import ValidateConfig
from spillflow.expr import Expression
from spillflow.ops.base import Operator, Selection, TableOperator
from spillflow.ops.schema import ColumnSchema, Schema
from spillflow.quality.drift import Drift
from spillflow.quality.suite import CompiledExpectation
from spillflow.sources import Predicate, Source

MAIN = "source"
"""The name of the input that the steps start from. The others are named by `side`."""

_TEXT_BYTES = 24
_SHARE_OF_ROWS = {"filter": 0.5, "aggregate": 0.1, "distinct": 0.9, "unnest": 4.0}


@dataclass(frozen=True, eq=False)
class ColumnRef:
    """One version of a column: as a source gives it, or as one step leaves it.

    `id` is a hash of the user's steps that made it, so no rewrite changes it.
    """

    column: ColumnSchema
    id: str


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

    @classmethod
    def of(cls, source: Source, schema: Schema | pa.Schema | None = None) -> Self:
        """`schema` stands in for the source's own, which has no tags and may be a guess."""
        columns = Schema(source.schema if schema is None else schema)
        size = source.rows, source.decoded_bytes
        return cls(columns, *size, source.can_push_filters, source.describe())


@dataclass(frozen=True, eq=False)
class Node:
    """A table. Its rows come from the first of `inputs`; the others are states and side sources.

    `rows` is an estimate, and `scale` corrects the usual widths of columns by the source's size.
    """

    inputs: tuple["Node", ...] = field(repr=False)
    rows: float = field(init=False)
    scale: float = field(init=False, repr=False)

    def __post_init__(self) -> None:
        for name, value in zip(("rows", "scale"), self._estimate(), strict=True):
            object.__setattr__(self, name, value)

    def _estimate(self) -> tuple[float, float]:
        return self.input.rows, self.input.scale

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

    def _estimate(self) -> tuple[float, float]:
        info, width = self.info, _width(self.info.schema)
        if not info.rows:
            return (info.nbytes / width if info.rows is None else 0), 1.0
        return info.rows, info.nbytes / info.rows / width or 1.0

    @property
    def kept(self) -> Iterable[ColumnRef]:
        return self.read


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

    `carried` go along with their rows; `None` stands for all. Further inputs are side sources.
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
    one_to_one: bool = False

    def _estimate(self) -> tuple[float, float]:
        rows = self.input.rows * _SHARE_OF_ROWS.get(self.operator.relation, 1.0)
        return min(rows, self.operator.row_limit or math.inf), self.input.scale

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
    def side_scans(self) -> dict[str, Scan]:
        """Its side sources, by the names that its options have for them."""
        scans = (scan for scan in self.inputs[1:] if isinstance(scan, Scan))
        return {scan.name.partition(".")[2]: scan for scan in scans}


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


def lineage(node: Node) -> Iterator[Node]:
    """The node, the one that its rows come from, and so on down to the scan."""
    yield node
    while node.inputs:
        yield (node := node.input)


def walk(root: Node) -> list[Node]:
    """Each node once, after its inputs. A plan may be deeper than Python's stack."""
    done: dict[Node, None] = {}
    pending = [root]
    while pending:
        if missing := [each for each in reversed(pending[-1].inputs) if each not in done]:
            pending += missing
        else:
            done[pending.pop()] = None
    return list(done)


def transform(root: Node, change: Callable[[Node, tuple[Node, ...]], Node]) -> Node:
    """The plan with `change(node, its changed inputs)` in place of each node."""
    new: dict[Node, Node] = {}
    for node in walk(root):
        new[node] = change(node, tuple(new[each] for each in node.inputs))
    return new[root]


def _width(columns: Iterable[ColumnSchema]) -> float:
    kinds = (column.type for column in columns)
    fixed = (pa.types.is_primitive, pa.types.is_decimal)
    return sum(k.bit_width / 8 if any(f(k) for f in fixed) else _TEXT_BYTES for k in kinds) or 1
