"""The rows of a node: a table, and the row-wise calls that its tasks have yet to make."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from spillflow.backend import Frame
from spillflow.engine import ROW, Partition, Table
from spillflow.engine.derived import Derivation, DerivedTable, MappedTable
from spillflow.engine.state import State
from spillflow.plan.nodes import Call, ColumnRef
from spillflow.runtime.evaluate import Evaluator, renamed
from spillflow.runtime.state import FittedState


@dataclass(frozen=True)
class Relation:
    """`names` gives the table's column for each id.

    `metadata` is what the source says of its columns, which holds until a step changes one.
    """

    table: Table
    names: Mapping[str, str]
    metadata: Mapping[str, Mapping[bytes, bytes]]
    calls: tuple[Call, ...] = ()

    @classmethod
    def of_source(cls, table: Table, refs: Sequence[ColumnRef]) -> "Relation":
        """A column of only nulls, as one row for serving often has, takes its planned type."""
        found = {each.name: each for each in table.schema}
        planned = {ref.column.name: ref for ref in refs if ref.column.name in found}
        nulls = (name for name in planned if found[name].type == pa.null())
        if kinds := {n: kind for n in nulls if (kind := planned[n].column.type) != pa.null()}:
            fields = [each.with_type(kinds.get(each.name, each.type)) for each in table.schema]
            table = MappedTable(pa.schema(fields), table.parts, table, partial(_cast, kinds), [])
        metadata = {ref.id: found[n].metadata for n, ref in planned.items() if found[n].metadata}
        return cls(table, {ref.id: name for name, ref in planned.items()}, metadata)

    def applying(self, calls: tuple[Call, ...]) -> "Relation":
        """With the columns of these calls too."""
        return dataclasses.replace(self, calls=self.calls + calls)

    def evaluator(
        self, wanted: Sequence[ColumnRef], state: FittedState, with_rows: bool
    ) -> Evaluator:
        """What computes `wanted` from a partition of `table`."""
        return Evaluator(self.calls, wanted, self.names, state, with_rows)

    def projected(self, columns: Mapping[str, ColumnRef], state: FittedState) -> "Relation":
        """A table of just those columns, under those names. Nothing runs until its tasks do."""
        fields = [
            pa.field(name, ref.column.type, metadata=self.metadata.get(ref.id))
            for name, ref in columns.items()
        ]
        table = _Computed(pa.schema(fields), self.table.parts, self.table, self, columns, state)
        return Relation(table, {ref.id: name for name, ref in columns.items()}, self.metadata)

    def aliased(self, sources: Mapping[ColumnRef, ColumnRef], state: FittedState) -> "Relation":
        """The rows with each of these columns in place of the one that it maps to."""
        table = self.projected({new.id: old for new, old in sources.items()}, state).table
        known = self.metadata
        metadata = {new.id: known[old.id] for new, old in sources.items() if old.id in known}
        return Relation(table, {new.id: new.id for new in sources}, metadata)


def _cast(kinds: Mapping[str, pa.DataType], frame: Frame, _: Sequence[str]) -> Frame:
    return frame.assign({n: frame[n].cast(kind) for n, kind in kinds.items() if n in frame.columns})


@dataclass(frozen=True)
class _Computed(DerivedTable):
    """A table whose tasks make the calls that their columns need."""

    rows_in: Relation = field(repr=False)
    columns: Mapping[str, ColumnRef]
    state: FittedState
    _derivations: dict[tuple[str, ...], Derivation] = field(default_factory=dict)

    def derivation(self, part: Partition, columns: Sequence[str]) -> Derivation:
        if (key := tuple(columns)) not in self._derivations:
            wanted = [self.columns[name] for name in columns if name != ROW]
            evaluator = self.rows_in.evaluator(wanted, self.state, ROW in columns)
            ids = {name: ROW if name == ROW else self.columns[name].id for name in columns}
            tables = [self.state.tables[each] for each in evaluator.resident]
            make = partial(_compute, evaluator, ids)
            self._derivations[key] = Derivation(make, evaluator.columns, tables)
        return self._derivations[key]


def _compute(evaluator: Evaluator, ids: Mapping[str, str], frame: Frame, *states: State) -> Frame:
    return renamed(evaluator(frame, states), ids)
