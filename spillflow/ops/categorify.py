"""Categories to consecutive integer ids."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import pyarrow as pa
from pydantic import NonNegativeInt, PositiveInt, model_validator

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.notes import task_counts
from spillflow.config.base import Location
from spillflow.core.errors import ConfigError, InputError, suggest
from spillflow.core.types import integer_range, type_name
from spillflow.engine.shards import Shards, merge_sharded
from spillflow.engine.state import State, Tables
from spillflow.engine.statistics import COUNT, count_values
from spillflow.ops import vocabulary
from spillflow.ops.base import FittedOperator, Group, Selection, register, selection_groups
from spillflow.ops.options import IntegerName
from spillflow.ops.schema import ColumnSchema

NULL_ID = 1
FIRST_BUCKET = 2


@register
class Categorify(FittedOperator):
    """Gives each value an integer id. Each element of a list is encoded on its own.

    0 is left free for padding, and 1 is null or NaN. The next `num_buckets` ids are for values
    that were unseen or pruned. Then come the kept values, by falling count and, among equal
    counts, by rising value. Nested columns, as in `columns: [[a, b]]`, form a group named `a_b`.
    """

    op = "categorify"
    positional = ("freq_threshold",)
    ignored = (*vocabulary.STORAGE_ARGUMENTS, "search_sorted", "cardinality_memory_limit")

    freq_threshold: NonNegativeInt | dict[str, NonNegativeInt] = 0
    """Keep only values seen this often. A mapping must name every column or group."""
    max_size: NonNegativeInt | dict[str, NonNegativeInt] = 0
    """The most ids, reserved ones included; 0 is no limit. Excludes `freq_threshold`."""
    num_buckets: PositiveInt | dict[str, PositiveInt] | None = None
    """Ids for unseen and pruned values, which share them by hash; 1 by default."""
    encode_type: Literal["joint", "combo"] = "joint"
    """`joint`: a group's columns share a vocabulary. `combo`: one new column encodes the tuple."""
    vocabs: dict[str, Location | list[Any]] | None = None
    """Ready vocabularies by column: a list, or a Parquet file's first column. Order is kept."""
    dtype: IntegerName | None = None
    """The output type; `int64` by default."""
    name_sep: str = "_"
    """Joins the column names in a group's name."""
    single_table: bool = False
    """Shift each vocabulary's ids past the one before, for one shared embedding table."""
    grow: bool = False
    """Where a run reuses its output's state, give new values the next free ids. The limits apply
    to them too: `freq_threshold` to their counts in that run, and `max_size` to all ids."""

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.freq_threshold and self.max_size:
            raise ValueError("takes `freq_threshold` or `max_size`, not both")
        if self.vocabs and self.encode_type == "combo":
            raise ValueError("cannot take `vocabs` with `encode_type: combo`")
        if self.grow and (self.vocabs or self.single_table):
            raise ValueError("cannot `grow` with `vocabs` or `single_table`, which fix the sizes")
        return self

    def files(self) -> list[str]:
        return [path for path in (self.vocabs or {}).values() if isinstance(path, str)]

    def groups(self, selection: Selection) -> list[Group]:
        groups = selection_groups(selection)
        names = [self.name_sep.join(group) for group in groups]
        for option in ("freq_threshold", "max_size", "num_buckets", "vocabs"):
            if isinstance(mapping := getattr(self, option), dict):
                for name in mapping.keys() - set(names):
                    problem = f"`{name}` is not among this step's columns. {suggest(name, names)}"
                    raise ConfigError(problem, (option,))
        for name in names:
            if isinstance(self.freq_threshold, dict) and name not in self.freq_threshold:
                raise ConfigError(f"Has no entry for `{name}`. Add one.", ("freq_threshold",))
            if (self._most_kept(name) or 0) < 0:
                least = FIRST_BUCKET + self._buckets(name)
                raise ConfigError(f"Should be at least {least} for `{name}`.", ("max_size",))
        return groups

    def _buckets(self, name: str) -> int:
        return _for_column(self.num_buckets, name) or 1

    def _most_kept(self, name: str) -> int | None:
        size = _for_column(self.max_size, name)
        return size - FIRST_BUCKET - self._buckets(name) if size else None

    def _is_combo(self, size: int) -> bool:
        return self.encode_type == "combo" and size > 1

    @property
    def _type(self) -> pa.DataType:
        return pa.type_for_alias(self.dtype or "int64")

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        combo = self._is_combo(len(columns))
        for column in columns:
            if pa.types.is_nested(column.type if combo else column.leaf_type):
                raise ConfigError(
                    f"Column `{column.name}` is {type_name(column.type)}, which has no categories"
                    f"{' in a combo' if combo else ''}. Leave it out of `columns`."
                )
        if combo:
            name = self.name_sep.join(column.name for column in columns)
            return [ColumnSchema(name, self._type, frozenset({"categorical"}))]
        if vocabulary.common_type([column.leaf_type for column in columns]) is None:
            kinds = ", ".join(f"`{c.name}` is {type_name(c.type)}" for c in columns)
            raise ConfigError(f"Columns that share a vocabulary need one type, but {kinds}.")
        return [column.holding(self._type, "categorical") for column in columns]

    def partial(self, frame: Frame) -> Frame | None:
        (counts,) = self.partials([frame])
        return counts

    def partials(self, frames: Sequence[Frame]) -> Iterator[Frame | None]:
        groups = [self._keys_to_count(frame) for frame in frames]
        counted = frames[0].backend.count_each([keys[0] for keys in groups if len(keys) == 1])
        for keys in groups:
            if len(keys) == 1:
                distinct, counts = next(counted)
                yield vocabulary.key_frame([distinct]).assign({COUNT: counts})
            else:
                yield count_values(vocabulary.key_frame(keys)) if keys else None

    def _keys_to_count(self, frame: Frame) -> list[Column]:
        if self.name_sep.join(frame.names) in (self.vocabs or {}):
            return []
        columns = [column.leaves() for column in frame.columns.values()]
        if self._is_combo(len(columns)):
            return [vocabulary.as_key(column) for column in columns]
        kind = vocabulary.common_type([column.type for column in columns])
        keys = [column.cast(kind).as_key() for column in columns]
        return keys if len(keys) == 1 else [frame.backend.concat_columns(keys)]

    def merge(self, partials: Sequence[Any]) -> Frame | Shards | None:
        return None if partials[0] is None else merge_sharded(partials)

    def finish(
        self, backend: Backend, columns: Sequence[ColumnSchema], merged: Frame | Shards | None
    ) -> State:
        name = self.name_sep.join(column.name for column in columns)
        if merged is None:
            kind = vocabulary.common_type([column.leaf_type for column in columns])
            kept = vocabulary.load_vocabulary(backend, name, (self.vocabs or {})[name], kind)
            tables, size = Tables({vocabulary.VOCABULARY: kept}), kept.rows
        else:
            least = _for_column(self.freq_threshold, name)
            tables, size = vocabulary.rank(merged, least, self._most_kept(name))
        first_id = FIRST_BUCKET + self._buckets(name)
        params = {"name": name, "first_id": first_id, "cardinality": first_id + size}
        return State(params, tables)

    def link(self, params: list[dict[str, Any]]) -> list[dict[str, Any]]:
        linked, offset = [], 0
        for group in params:
            highest = offset + group["cardinality"] - 1
            if highest > integer_range(self._type)[1]:
                raise InputError(
                    f"`{group['name']}` needs ids up to {highest}, which {self.dtype} cannot "
                    "hold. Choose a wider `dtype`, or set `max_size`."
                )
            linked.append({**group, "offset": offset})
            offset = highest + 1 if self.single_table else 0
        return linked

    def grown(self, old: State, fresh: Tables) -> State:
        """`old`, with the values that only the vocabulary of some new rows has."""
        name, size = old.params["name"], old.params["cardinality"]
        limit = _for_column(self.max_size, name)
        tables, added = vocabulary.extended(
            old.tables, name, fresh, limit - size if limit else None
        )
        (params,) = self.link([{**old.params, "cardinality": size + added}])
        return State(params, tables.spillable())

    def refine(self, output: ColumnSchema, params: Mapping[str, Any]) -> ColumnSchema:
        return output.with_ids(params["offset"], params["cardinality"], params["name"])

    def invert(self, ids: Column, state: State) -> list[Column]:
        """The value that each id stands for, or a combo's values; null for a reserved id."""
        rows = ids.leaves().cast(pa.int64())
        rows = rows.arithmetic("-", state.params["offset"] + state.params["first_id"])
        values = vocabulary.values_at(state.tables, rows)
        return values if len(values) > 1 else [ids.map_leaves(lambda _: values[0])]

    def apply(self, frame: Frame, state: State) -> list[Column]:
        columns = list(frame.columns.values())
        if self._is_combo(len(columns)):
            return [self._encode(columns, state)]
        return [c.map_leaves(lambda values: self._encode([values], state)) for c in columns]

    def _encode(self, columns: Sequence[Column], state: State) -> Column:
        keys = [vocabulary.as_key(column) for column in columns]
        name, first_id, offset = (state.params[key] for key in ("name", "first_id", "offset"))
        rows = vocabulary.find(state.tables, name, keys)
        if len(keys) == 1:
            rows = rows.with_nulls_of(keys[0])
        else:
            rows = rows.where(vocabulary.any_valid(keys))
        if state.params.get("reused"):
            task_counts()["values", name] += len(rows) - rows.null_count
            task_counts()["unseen", name] += rows.compare("<", 0).sum()

        # `link` saw to it that every id fits the output type. An absent key's row is -1, which
        # is the last bucket's id once shifted, and so already right where there is one bucket.
        wide = pa.int32() if offset + state.params["cardinality"] < 2**31 else pa.int64()
        ids = rows.cast_unchecked(wide).arithmetic("+", offset + first_id)
        if (buckets := first_id - FIRST_BUCKET) > 1:
            bucket = rows.backend.hash_rows(keys).arithmetic("%", buckets).cast_unchecked(wide)
            bucket_ids = bucket.arithmetic("+", offset + FIRST_BUCKET)
            ids = bucket_ids.where(rows.compare("<", 0), ids)
        return ids.fill_null(offset + NULL_ID).cast_unchecked(self._type)


def _for_column(option: int | dict[str, int] | None, name: str) -> int:
    return (option.get(name) if isinstance(option, dict) else option) or 0
