"""The four kinds of operator, and their registry."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib import metadata
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

import pyarrow as pa
from pydantic import ConfigDict, PrivateAttr, model_validator

from spillflow.backend import Backend, BackendName, Column, Frame
from spillflow.config.base import StrictModel
from spillflow.core.errors import ConfigError, suggest
from spillflow.core.user_code import describe, user_code
from spillflow.engine import Executor, Table
from spillflow.engine.derived import PersistedTable
from spillflow.engine.state import State
from spillflow.engine.table import Estimate
from spillflow.expr import Expression
from spillflow.ops.graph import Node
from spillflow.ops.options import to_plain_value
from spillflow.ops.schema import ColumnSchema, Schema

Group = tuple[str, ...]
"""The columns that one piece of an operator's work reads."""

Selection = Sequence[str | Group]
"""The columns given to an operator. A tuple marks columns that belong together."""

EXTRA = "__spillflow_extra__"
"""Starts the names under which an operator sees the columns of its `dependency_option`."""

ENTRY_POINT_GROUP = "spillflow.operators"

_SHARE_OF_ROWS = {"filter": 0.9, "aggregate": 0.1, "distinct": 0.9, "unnest": 4.0}


def flatten_selection(selection: Selection) -> list[str]:
    """Each selected column once, whatever group it is in."""
    names: Iterable[Any] = selection
    if set(map(type, selection)) != {str}:  # a step without `columns` has all, and no groups
        names = (n for entry in selection for n in ((entry,) if isinstance(entry, str) else entry))
    return list(dict.fromkeys(names))


def selection_groups(selection: Selection) -> list[Group]:
    """The selection's groups, in which a column on its own counts as one."""
    return list(dict.fromkeys((e,) if isinstance(e, str) else e for e in selection))


def single_column(frame: Frame) -> Column:
    """The column of a group of one."""
    (column,) = frame.columns.values()
    return column


def operator_errors(operator: "BaseOperator") -> AbstractContextManager[None]:
    """Spans a call of an operator. If it is a user's own and fails, the error says where."""
    if type(operator).__module__.startswith("spillflow."):
        return nullcontext()
    return user_code(f"The operator `{getattr(operator, 'op', type(operator).__name__)}`")


def split_extra(names: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """A group's own columns, and by its real name, what each extra column is called."""
    extra = {name.removeprefix(EXTRA): name for name in names if name.startswith(EXTRA)}
    return [name for name in names if not name.startswith(EXTRA)], extra


class BaseOperator(StrictModel):
    """A step: its options, its output schema and its logic. Its options never change.

    The class docstring is the operator's entry in the reference.
    """

    model_config = ConfigDict(ser_json_inf_nan="constants")

    op: ClassVar[str]
    """The name in YAML."""
    takes_columns: ClassVar[Literal["required", "optional", "none"]] = "required"
    """Whether a step in YAML has `columns`. Without them it is given all."""
    positional: ClassVar[tuple[str, ...] | None] = None
    """The options that Python may give by position; by default all, in order."""
    ignored: ClassVar[tuple[str, ...]] = ()
    """NVTabular's arguments that are accepted and have no effect."""
    dependency_option: ClassVar[str | None] = None
    """The option that names columns to read beside the selected ones. Python may give a node."""
    source_options: ClassVar[tuple[str, ...]] = ()
    """The options that name side sources."""
    extends: ClassVar[bool] = False
    """Whether, in a Python graph, the selected columns flow on beside the outputs."""

    _dependency_node: Node | None = PrivateAttr(None)

    if not TYPE_CHECKING:

        def __init__(self, /, *args, **options):
            names = self.positional or tuple(type(self).model_fields)
            if len(args) > len(names) or options.keys() & set(names[: len(args)]):
                raise TypeError(f"{type(self).__name__} takes ({', '.join(names)}) by position.")
            options.update(zip(names, args, strict=False))
            node = options.get(self.dependency_option)
            if isinstance(node, list) and any(isinstance(each, Node) for each in node):
                node = Node.of(node)
            if isinstance(node, Node):
                options[self.dependency_option] = []
            super().__init__(
                **{
                    k: v if k in self.source_options else to_plain_value(v)
                    for k, v in options.items()
                }
            )
            self._dependency_node = node if isinstance(node, Node) else None

        # Otherwise Pydantic would validate YAML through this method, and lose the context.
        __init__.__pydantic_base_init__ = True

    @model_validator(mode="before")
    @classmethod
    def _without_ignored(cls, options: Any) -> Any:
        if not isinstance(options, dict):
            return options
        return {name: value for name, value in options.items() if name not in cls.ignored}

    def __rrshift__(self, columns: Any) -> Node:
        return Node.of(columns) >> self

    def applied_to(self, columns: Node) -> Node:
        """The node for `columns >> self`."""
        parents = [columns, *filter(None, [self._dependency_node])]
        bare = self if self._dependency_node is None else self.model_copy()
        bare._dependency_node = None
        return Node("apply", tuple(parents), operator=bare)

    def options(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def expression(self) -> Expression | None:
        """The SQL that it evaluates, as a tree that the planner can read."""
        return None

    def in_sequence(self) -> Sequence["BaseOperator"]:
        """The operators that do this one's work, each seeing the outputs of those before it."""
        return [self]

    def require_installed(self, backend: BackendName) -> None:
        """Raises `ConfigError` if this machine lacks a library that it needs on that backend."""

    def files(self) -> list[str]:
        """The files that the options name. A change to one is a change to the pipeline."""
        return []


class Operator(BaseOperator):
    """A row-wise step.

    The planner splits a step's columns into groups, and works on a group only if some output
    needs it.
    """

    overwrites: ClassVar[bool] = False
    """Whether an output may replace a column outside its group."""
    uses_rows: ClassVar[bool] = False
    """Whether its frames have `ROW`, which is null in the rows that were not fitted on."""

    @property
    def is_fitted(self) -> bool:
        """Whether it needs state."""
        return False

    def groups(self, selection: Selection) -> list[Group]:
        """Splits the selection into independent pieces of work: by default, one a column."""
        return [(name,) for name in flatten_selection(selection)]

    @abstractmethod
    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        """What `apply` gives for one group. Raises `ConfigError` for columns it cannot take."""

    @abstractmethod
    def apply(self, frame: Frame, state: State) -> list[Column]:
        """The outputs for one partition of one group. `state` is empty unless fitted."""


class FittedOperator(Operator):
    """An operator that first learns a `State` for each group from all the rows."""

    applies_dependencies: ClassVar[bool] = False
    """Whether `apply` needs the columns of `dependency_option`, and not only fitting."""
    learns_from_values: ClassVar[bool] = True
    """False if it only learns a type or a description, which leaks nothing into its output."""
    has_small_state: ClassVar[bool] = False
    """Whether it learns a few numbers and no table, so that it can share the gate's pass."""

    @property
    def is_fitted(self) -> bool:
        return True

    @abstractmethod
    def partial(self, frame: Frame) -> Any:
        """What one partition contributes: a small host value, or a `FrameContainer`."""

    def partials(self, frames: Sequence[Frame]) -> Iterable[Any]:
        """`partial` for each of several groups. Override it where they cost less together."""
        return map(self.partial, frames)

    @abstractmethod
    def merge(self, partials: Sequence[Any]) -> Any:
        """One contribution from several."""

    @abstractmethod
    def finish(self, backend: Backend, columns: Sequence[ColumnSchema], merged: Any) -> State:
        """The group's state, from the contribution of all rows."""

    def link(self, params: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """A last word on the params of all of a step's groups, for what depends on several."""
        return params

    def refine(self, output: ColumnSchema, params: Mapping[str, Any]) -> ColumnSchema:
        """An output column, with what fitting has told of its type or properties."""
        return output


class SchemaOperator(BaseOperator):
    """A step that keeps, drops, renames or tags columns, and touches no value."""

    replaces_all: ClassVar[bool] = False
    """Whether, in YAML, the columns that it is not given are dropped."""

    @abstractmethod
    def relabel(self, columns: Schema) -> dict[str, ColumnSchema]:
        """The columns that stay, by their old names."""


@dataclass(frozen=True)
class Shape:
    """The columns that a table-wide step reads, and those that it makes."""

    reads: Sequence[str]
    adds: Sequence[ColumnSchema] = ()


@dataclass(frozen=True)
class Job:
    """A table-wide step's task: a table of the `carried` columns and those of `adds`.

    `adds` holds only what later steps use. `one_to_one` says that another branch of a graph is
    aligned with the result, so that no row may be repeated. `prefetched` is what `prefetch` began.
    Unless `ordered`, nothing depends on the order of the result's rows.
    """

    executor: Executor
    selection: Selection
    reads: Sequence[str]
    carried: pa.Schema
    adds: pa.Schema
    side_sources: Mapping[str, Table]
    one_to_one: bool = False
    prefetched: PersistedTable | None = None
    ordered: bool = True
    read_schema: pa.Schema = field(default_factory=lambda: pa.schema([]))

    @property
    def further(self) -> Mapping[str, Table]:
        """`side_sources`, under the name that the first release had for them."""
        return self.side_sources

    @property
    def schema(self) -> pa.Schema:
        """The result's columns."""
        return pa.schema([*self.carried, *self.adds])


class TableOperator(BaseOperator):
    """A step that changes which rows there are, or that looks at other rows or tables."""

    carries: ClassVar[bool] = True
    """Whether the columns that it does not make go along with their rows."""
    overwrites: ClassVar[bool] = False
    """Whether an output may replace a column."""
    whole_table: ClassVar[bool] = False
    """Whether its result for a row depends on other rows."""
    relation: ClassVar[str] = "step"
    """What the planner may take it for: `filter`, `join`, `aggregate`, `window`, `sort`,
    `distinct`, `unnest`, `limit`, `union` or `recursion`."""

    def estimate(self, rows: Estimate, sides: Sequence[Estimate]) -> Estimate:
        """A guess at the size of its result, from those of its input and its side sources."""
        guess = rows.scaled(_SHARE_OF_ROWS.get(self.relation, 1.0))
        return Estimate.of(guess.rows) if self.relation in ("aggregate", "unnest") else guess

    @property
    def carries_columns(self) -> bool:
        """`carries`, for an operator whose options decide that."""
        return self.carries

    @property
    def reads_other_rows(self) -> bool:
        """`whole_table`, for an operator whose options decide that."""
        return self.whole_table

    @property
    def keeps_rows(self) -> bool:
        """Whether it can give each row once, in order, so that other branches may be aligned."""
        return False

    @property
    def uses_order(self) -> Literal["no", "ties", "yes"]:
        """Whether its values or its choice of rows depend on the order of the rows that it reads.

        With `ties`, that order only decides among rows that it otherwise holds equal.
        """
        return "ties"

    @property
    def replaced_columns(self) -> Sequence[str]:
        """The columns that its outputs may replace, even without `overwrites`."""
        return ()

    @abstractmethod
    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        """Plans the step among `columns`. Raises `ConfigError` for what it cannot take."""

    def side_columns(
        self, side_sources: Mapping[str, Schema], adds: Collection[str]
    ) -> Mapping[str, Sequence[str]]:
        """The columns that it reads of each of its side sources, to make `adds`."""
        return {name: schema.column_names for name, schema in side_sources.items()}

    def needed_reads(self, reads: Sequence[str], adds: Collection[str]) -> Collection[str]:
        """Those of `Shape.reads` that it takes to make `adds`."""
        return reads

    def joined_columns(self, right: Schema) -> Mapping[str, str]:
        """For a join: the other table's column behind each that it adds."""
        return {}

    def prefetch(self, job: Job) -> PersistedTable | None:
        """Begins to read what `run` needs of a side source. It is not called in every run."""
        return None

    @abstractmethod
    def run(self, table: Table, job: Job) -> Table:
        """The result, for a table that has the columns of `job.reads` and `job.carried`."""


REGISTRY: dict[str, type[BaseOperator]] = {}
"""Every operator, by its name in YAML."""

_OperatorClass = TypeVar("_OperatorClass", bound=type[BaseOperator])


def register(operator: _OperatorClass) -> _OperatorClass:
    """Class decorator that makes an operator known to YAML and to the reference."""
    if REGISTRY.setdefault(operator.op, operator) is not operator:
        raise ValueError(f"An operator named `{operator.op}` is registered already.")
    return operator


def find_operator(name: str) -> type[BaseOperator]:
    """The operator of that name, which may be another package's."""
    if name not in REGISTRY and (entry := _entry_points().get(name)):
        try:
            found = entry.load()
        except Exception as error:
            raise ConfigError(
                f"`{entry.value}`, the operator `{name}`, failed to load: {describe(error)}"
            ) from error
        if not (isinstance(found, type) and issubclass(found, BaseOperator)):
            raise ConfigError(f"`{entry.value}` is offered as the operator `{name}`, and is none.")
        if getattr(found, "op", None) != name:
            raise ConfigError(
                f"`{entry.value}` should have `op = {name!r}`, as its entry point has."
            )
        register(found)
    if name not in REGISTRY:
        known = [*REGISTRY, *_entry_points()]
        raise ConfigError(f"There is no operator `{name}`. {suggest(name, known)}")
    return REGISTRY[name]


def _entry_points() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}
