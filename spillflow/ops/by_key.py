"""Operators that attach what the fitted rows tell of each row's key."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import BeforeValidator, Field, NonNegativeFloat

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.rows import POSITION, positions
from spillflow.config.source_types import parse_type
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.types import type_name
from spillflow.engine import ROW
from spillflow.engine.shards import Shards, map_shards, merge_sharded, shards_of
from spillflow.engine.shuffle import seeded_random
from spillflow.engine.state import State, Tables
from spillflow.memory.spillable import make_spillable
from spillflow.ops import partial_aggregates, vocabulary
from spillflow.ops.base import (
    FittedOperator,
    Group,
    Selection,
    register,
    selection_groups,
    split_extra,
)
from spillflow.ops.options import FloatName, Names, one_or_more
from spillflow.ops.schema import ColumnSchema
from spillflow.ops.vocabulary import VOCABULARY

_FLOAT = pa.float64()
VALUES, _FOLDS = "values", "folds"
_FOLD = "__fold__"


class _ByKey(FittedOperator):
    """Each column or nested group is a key. Null is a key like any other."""

    ignored = vocabulary.STORAGE_ARGUMENTS

    def groups(self, selection: Selection) -> list[Group]:
        return selection_groups(selection)

    def merge(self, partials: Sequence[Any]) -> Frame | Shards | None:
        return (
            None
            if partials[0] is None
            else merge_sharded(partials, partial_aggregates.merge, _is_key)
        )


def _is_key(name: str) -> bool:
    return " of " not in name and name != _FOLD


def _tables(merged: Frame | Shards, make: Callable[[Frame], Mapping[str, Frame]]) -> Tables:
    """The tables that `make` gives of a summary, or of each of its shards."""
    if isinstance(merged, Frame):
        return Tables(make(merged))
    return Tables.joined(
        map_shards(
            merged.held, lambda shard: {n: make_spillable(f) for n, f in make(shard).items()}
        )
    )


def _rows_of(tables: Tables, name: str, rows: Column) -> Frame:
    return tables[name].take(rows) if len(tables.pieces(name)) == 1 else tables.take(name, rows)


def _planned(columns: Sequence[ColumnSchema]) -> tuple[list[str], list[ColumnSchema]]:
    """The names of the key's columns, and the columns to take statistics of."""
    by_name = {column.name: column for column in columns}
    keys, extra = split_extra(list(by_name))
    values = [by_name[alias].named(name) for name, alias in extra.items()]
    for column in (*(by_name[key] for key in keys), *values):
        column.require_flat()
    for column in values:
        column.require_numbers()
    return keys, values


def _parts(frame: Frame) -> tuple[list[Column], dict[str, Column]]:
    keys, extra = split_extra([name for name in frame.names if name != ROW])
    values = {name: frame[alias].nan_to_null() for name, alias in extra.items()}
    return [vocabulary.as_key(frame[key]) for key in keys], values


def _in_key_order(summary: Frame) -> tuple[Frame, Frame]:
    names = [name for name in summary.names if " of " not in name]
    summary = summary.take(summary.backend.sort_order([summary[name] for name in names]))
    return summary.select(names), summary


def _find(frame: Frame, state: State) -> Column:
    return vocabulary.find(state.tables, state.params["name"], _parts(frame)[0])


@register
class JoinGroupby(_ByKey):
    """Attaches statistics of the fitted rows that have the same key. An unseen key gives null.

    `count` gives `<key>_count` as int32, and the others `<key>_<column>_<stat>`. `mean`, `std`
    and `var` (sample) are float32, `min` and `max` keep the type, and the sum of integers has 64
    bits. Null and NaN values are skipped; a null key is a key like any other.
    """

    op = "join_groupby"
    positional = ("cont_cols", "stats")
    dependency_option = "cont_cols"

    cont_cols: Names | None = None
    """The columns to take statistics of, or in Python a node. Only fitting reads them."""
    stats: Annotated[
        list[Literal["count", "sum", "mean", "std", "var", "min", "max"]],
        BeforeValidator(one_or_more),
        Field(min_length=1),
    ] = ["count"]  # noqa: RUF012
    """Any of `count`, `sum`, `mean`, `std`, `var`, `min` and `max`."""
    name_sep: str = "_"
    """Joins the parts of the new names."""

    @property
    def _of_values(self) -> list[str]:
        return [which for which in dict.fromkeys(self.stats) if which != "count"]

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        keys, values = _planned(columns)
        if self._of_values and not values:
            raise ConfigError(f"`{self._of_values[0]}` needs `cont_cols`.", ("stats",))
        outputs = [((*keys, "count"), pa.int32())] if "count" in self.stats else []
        for column in values:
            outputs += [
                ((*keys, column.name, s), _type_of(s, column.type)) for s in self._of_values
            ]
        return [ColumnSchema(self.name_sep.join(parts), kind) for parts, kind in outputs]

    def partial(self, frame: Frame) -> Frame:
        keys, values = _parts(frame)
        wanted = {name: (column, self._of_values) for name, column in values.items()}
        return partial_aggregates.summarize(vocabulary.key_frame(keys), wanted)

    def finish(
        self, backend: Backend, columns: Sequence[ColumnSchema], merged: Frame | Shards
    ) -> State:
        names, values = _planned(columns)
        outputs = self.output_columns(columns)

        def tables_of(shard: Frame) -> dict[str, Frame]:
            keys, summary = _in_key_order(shard)
            found = [summary[partial_aggregates.SIZE]] if "count" in self.stats else []
            for column in values:
                for which in self._of_values:
                    result = partial_aggregates.statistic(summary, column.name, which)
                    found.append(result.fill_null(0) if which == "sum" else result)
            pairs = zip(outputs, found, strict=True)
            table = Frame(backend, {output.name: each.cast(output.type) for output, each in pairs})
            return {VOCABULARY: keys, VALUES: table}

        tables = _tables(merged, tables_of)
        types = {name: type_name(each.type) for name, each in tables[VALUES].columns.items()}
        return State({"name": self.name_sep.join(names), "types": types}, tables)

    def refine(self, output: ColumnSchema, params: Mapping[str, Any]) -> ColumnSchema:
        return ColumnSchema(output.name, parse_type(params["types"][output.name]))

    def apply(self, frame: Frame, state: State) -> list[Column]:
        return list(_rows_of(state.tables, VALUES, _find(frame, state)).columns.values())


def _type_of(statistic: str, kind: pa.DataType) -> pa.DataType:
    if statistic in ("mean", "std", "var"):
        return pa.float32()
    if pa.types.is_null(kind):
        return _FLOAT
    if statistic != "sum" or pa.types.is_floating(kind):
        return kind
    if pa.types.is_decimal(kind):
        return pa.decimal128(38, kind.scale)
    return pa.uint64() if pa.types.is_unsigned_integer(kind) else pa.int64()


@register
class TargetEncoding(_ByKey):
    """Gives `TE_<key>_<target>`: the key's mean target, drawn toward the overall mean.

    The value is `(sum + p_smooth * mean) / (count + p_smooth)`, over targets that are not null.
    A row that was fitted on leaves out its own fold, so that it never sees its own target. Any
    other row uses all folds, and needs no target column. An unseen key gives the overall mean.
    """

    op = "target_encoding"
    dependency_option = "target"
    uses_rows = True
    positional = ("target", "target_mean", "kfold", "fold_seed", "p_smooth", "out_col", "out_dtype")

    target: Names
    """The target columns, or in Python a node."""
    target_mean: float | dict[str, float] | None = None
    """The overall mean, or one for each target, in place of the fitted one."""
    kfold: Annotated[int, Field(ge=1, le=256)] | None = None
    """The number of folds; 3 by default, and 1 turns them off."""
    fold_seed: int | None = 42
    """Folds come from a hash of this and the row's number; with null, rows take turns."""
    p_smooth: NonNegativeFloat = 20
    """How many rows' weight the overall mean has."""
    out_col: Names | None = None
    """Other output names, one for each target, where there is one key."""
    out_dtype: FloatName | None = None
    """The output type; `float32` by default."""
    drop_folds: bool = True
    """If false, also give the uint8 `__fold__`, which is null in rows that were not fitted on."""
    name_sep: str = "_"
    """Joins the column names of a compound key."""

    @property
    def _folds(self) -> int:
        return self.kfold or 3

    def groups(self, selection: Selection) -> list[Group]:
        groups = selection_groups(selection)
        if self.out_col and len(groups) > 1:
            raise ConfigError("Needs a single key. Use one step for each.", ("out_col",))
        return groups if self.drop_folds or self._folds == 1 else [*groups, ()]

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        keys, targets = _planned(columns)
        if not keys:
            return [ColumnSchema(_FOLD, pa.uint8())]
        if not targets:
            raise ConfigError("Should name a column.", ("target",))
        if self.out_col and len(self.out_col) != len(targets):
            raise ConfigError("Should have one name for each target.", ("out_col",))
        if isinstance(self.target_mean, dict):
            for name in self.target_mean.keys() - {target.name for target in targets}:
                raise ConfigError(f"`{name}` is not a target.", ("target_mean",))
        names = self.out_col or [f"TE_{self.name_sep.join(keys)}_{t.name}" for t in targets]
        kind = pa.type_for_alias(self.out_dtype or "float32")
        return [ColumnSchema(name, kind).tagged("continuous") for name in names]

    def _fold(self, rows: Column) -> Column:
        numbers = rows if self.fold_seed is None else seeded_random(rows, self.fold_seed, "fold")
        return numbers.arithmetic("%", self._folds).cast_unchecked(POSITION)

    def partial(self, frame: Frame) -> Frame | None:
        keys, targets = _parts(frame)
        if not keys:
            return None
        by_fold = vocabulary.key_frame(keys).assign({_FOLD: self._fold(frame[ROW])})
        return partial_aggregates.summarize(by_fold, {n: (c, ["mean"]) for n, c in targets.items()})

    def finish(
        self, backend: Backend, columns: Sequence[ColumnSchema], merged: Frame | Shards | None
    ) -> State:
        if merged is None:
            return State({})
        names, targets = _planned(columns)
        pairs = list(zip(targets, self.output_columns(columns), strict=True))
        means = {output.name: self._mean(target.name, merged) for target, output in pairs}

        def tables_of(shard: Frame) -> dict[str, Frame]:
            keys, whole = _in_key_order(
                partial_aggregates.merge([shard.select(_but(shard, _FOLD))])
            )
            whole_by_fold, own = self._by_fold(keys, whole, shard)
            values, folds = {}, {}
            for target, output in pairs:
                labels, mean = _labels(target.name), means[output.name]
                total, count = (whole[label].cast(_FLOAT).fill_null(0) for label in labels)
                values[output.name] = self._smoothed(total, count, mean).cast(output.type)
                others = (
                    whole_by_fold[label].fill_null(0).arithmetic("-", own[label].fill_null(0))
                    for label in labels
                )
                total, count = (each.cast(_FLOAT) for each in others)
                folds[output.name] = self._smoothed(total, count, mean).cast(output.type)
            tables = {VOCABULARY: keys, VALUES: Frame(backend, values)}
            return tables | ({_FOLDS: Frame(backend, folds)} if self._folds > 1 else {})

        params = {"name": self.name_sep.join(names), "means": means}
        return State(params, _tables(merged, tables_of))

    def _by_fold(self, keys: Frame, whole: Frame, by_fold: Frame) -> tuple[Frame, Frame]:
        """A row for each key and fold: the key's summary, and that of the fold alone."""
        backend = keys.backend
        place = positions(backend, keys.rows * self._folds)
        key_of = place.arithmetic("//", self._folds)
        if not keys.rows:
            return whole, by_fold
        index = backend.lookup([by_fold[name] for name in (*keys.names, _FOLD)])
        wanted = [*keys.take(key_of).columns.values(), place.arithmetic("%", self._folds)]
        return whole.take(key_of), by_fold.take(index.find(wanted))

    def _mean(self, target: str, merged: Frame | Shards) -> float:
        given = self.target_mean
        mean = given.get(target) if isinstance(given, dict) else given
        if mean is not None:
            return float(mean)

        def sums(shard: Frame) -> list[float]:
            return [shard[label].cast(_FLOAT).fill_null(0).sum() for label in _labels(target)]

        total, count = map(sum, zip(*map_shards(shards_of(merged), sums), strict=True))
        if not count:
            raise InputError(f"The target `{target}` has no values to take a mean of.")
        return float(total / count)

    def _smoothed(self, total: Column, count: Column, mean: float) -> Column:
        weight = count.arithmetic("+", self.p_smooth)
        smoothed = total.arithmetic("+", self.p_smooth * mean).arithmetic("/", weight)
        return smoothed.where(count.compare(">", 0), mean)

    def apply(self, frame: Frame, state: State) -> list[Column]:
        if "means" not in state.params:
            return [self._fold(frame[ROW]).cast_unchecked(pa.uint8())]
        found = _find(frame, state)
        values = _rows_of(state.tables, VALUES, found).columns
        if self._folds > 1 and frame[ROW].null_count < frame.rows:
            # All pieces together may have more rows than an int32 counts.
            found = found.cast(pa.int64()) if len(state.tables.pieces(_FOLDS)) > 1 else found
            folds = self._fold(frame[ROW]).cast(found.type)
            places = found.arithmetic("*", self._folds).arithmetic("+", folds)
            out_of_fold = _rows_of(state.tables, _FOLDS, places)
            fitted_on = frame[ROW].is_valid()
            values = {name: out_of_fold[name].where(fitted_on, c) for name, c in values.items()}
        return [column.fill_null(state.params["means"][name]) for name, column in values.items()]


def _labels(target: str) -> tuple[str, str]:
    return f"total of {target}", f"count of {target}"


def _but(frame: Frame, name: str) -> list[str]:
    return [each for each in frame.names if each != name]
