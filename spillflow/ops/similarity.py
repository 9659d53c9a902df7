"""The similarity of two rows of sparse matrices."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.rows import POSITION, positions, repeat_rows
from spillflow.core.errors import ConfigError, InputError, under_config_key
from spillflow.engine import Table
from spillflow.engine.derived import MappedTable, gather
from spillflow.engine.state import State, Tables
from spillflow.ops.base import (
    Job,
    Selection,
    Shape,
    TableOperator,
    flatten_selection,
    register,
    selection_groups,
)
from spillflow.ops.options import Source
from spillflow.ops.schema import ColumnSchema, Schema

ENTRY_COLUMNS = ("row", "col", "value")
_INT, _FLOAT = pa.int64(), pa.float64()


@register
class ColumnSimilarity(TableOperator):
    """For each pair `[a, b]` of columns of row numbers, gives the rows' dot product as `a_b_sim`.

    A null gives null, and a number outside the matrix is an error.
    """

    op = "column_similarity"
    source_options = ("left_features", "right_features")
    ignored = ("on_device",)

    left_features: Source
    """The matrix for `a`: a name under `sources`, with the columns `row`, `col` and `value`. In
    Python, a SciPy or CuPy sparse matrix too."""
    right_features: Source = None
    """The matrix for `b`; by default the same."""
    metric: Literal["tfidf", "cosine", "inner"] = "tfidf"
    """`cosine` scales rows to unit length. `tfidf` first weights each feature by
    `ln(rows / rows that have it)`."""

    @property
    def keeps_rows(self) -> bool:
        return True

    @property
    def _matrices(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.left_features, self.right_features])))

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        if any(len(pair) != 2 for pair in selection_groups(selection)):
            raise ConfigError("Should be pairs of columns, as in `[[a, b]]`.", ("columns",))
        checked = list(columns.select_by_name(flatten_selection(selection)))
        for name in self._matrices:
            with under_config_key(
                "left_features" if name == self.left_features else "right_features"
            ):
                checked += side_sources[name].select_by_name(ENTRY_COLUMNS)
        for column in checked:
            column.require_flat()
            column.require_numbers()
        adds = [ColumnSchema(name, _FLOAT).tagged("continuous") for name in _outputs(selection)]
        return Shape(flatten_selection(selection), adds)

    def run(self, table: Table, job: Job) -> Table:
        executor, outputs = job.executor, _outputs(job.selection)
        entries = [
            gather(executor, job.side_sources[name], ENTRY_COLUMNS) for name in self._matrices
        ]
        weighted = [executor.task("matrix", self._weighted, each) for each in entries]
        held = executor.persist(weighted, "Reading the features")
        add = partial(_add_similarities, outputs)
        return MappedTable(
            job.schema, table.parts, table, add, job.reads, list(outputs), lambda _: held
        )

    def _weighted(self, backend: Backend, given: Frame) -> State:
        """The entries in row order, with their final weights."""
        if any(column.null_count for column in given.columns.values()):
            raise InputError("A feature matrix has nulls.")
        places = Frame(backend, {name: given[name].cast(_INT) for name in ("row", "col")})
        highest = places["row"].min_max()[1]
        rows = 0 if highest is None else highest + 1
        entries = backend.aggregate(places, {"value": (given["value"].cast(_FLOAT), "sum")})
        entries = entries.filter(entries["value"].compare("!=", 0))
        entries = entries.take(backend.sort_order([entries["row"], entries["col"]]))
        values = entries["value"]
        if self.metric == "tfidf":
            having = _total_by(
                entries["col"], backend.full(1, entries.rows, _FLOAT), entries["col"]
            )
            rarity = backend.full(rows, entries.rows, _FLOAT).arithmetic("/", having)
            values = values.arithmetic("*", rarity.function("log"))
        if self.metric != "inner":
            squares = _total_by(entries["row"], values.arithmetic("*", values), entries["row"])
            values = values.arithmetic(
                "/", squares.function("sqrt").where(squares.compare(">", 0), 1)
            )
        return State({"rows": rows}, Tables({"entries": entries.assign({"value": values})}))


def _outputs(selection: Selection) -> dict[str, Sequence[str]]:
    return {f"{'_'.join(pair)}_sim": pair for pair in selection_groups(selection)}


def _total_by(keys: Column, values: Column, wanted: Column) -> Column:
    """For each of `wanted`, the sum of the values that have that key."""
    backend = keys.backend
    if not len(keys):
        return backend.full(0, len(wanted), _FLOAT)
    totals = backend.aggregate(Frame(backend, {"key": keys}), {"total": (values, "sum")})
    return totals["total"].take(backend.lookup([totals["key"]]).find([wanted])).fill_null(0)


def _row_numbers(frame: Frame, name: str, matrix: State) -> Column:
    numbers = frame[name].nan_to_null().cast(_INT)
    for end in numbers.min_max():
        if end is not None and not 0 <= end < matrix.params["rows"]:
            raise InputError(
                f"`{name}` holds {end}, and the matrix has {matrix.params['rows']} rows."
            )
    return numbers


def _add_similarities(
    outputs: Mapping[str, Sequence[str]], frame: Frame, columns: Sequence[str], *matrices: State
) -> Frame:
    backend, made = frame.backend, {}
    left, right = matrices[0].tables["entries"], matrices[-1].tables["entries"]
    for label in outputs.keys() & set(columns):
        one = _row_numbers(frame, outputs[label][0], matrices[0])
        other = _row_numbers(frame, outputs[label][1], matrices[-1])
        starts = backend.numbers.count_up_to(left["row"], one.arithmetic("-", 1))
        counts = backend.numbers.count_up_to(left["row"], one).arithmetic("-", starts)
        owners, offsets = repeat_rows(counts.fill_null(0))
        own = left.take(starts.take(owners).arithmetic("+", offsets))
        found = backend.full(-1, own.rows, POSITION)
        if right.rows:
            index = matrices[-1].tables.derived(
                "index", lambda: backend.lookup([right["row"], right["col"]])
            )
            found = index.find([other.take(owners), own["col"]])
        products = own["value"].arithmetic("*", right["value"].take(found))
        totals = _total_by(owners, products, positions(backend, frame.rows))
        made[label] = totals.with_nulls_of(one).with_nulls_of(other)
    return frame.assign(made)
