"""Categories to ids by hash, with nothing to fit."""

from collections.abc import Sequence
from typing import Annotated, Any

import pyarrow as pa
from pydantic import Field, field_validator

from spillflow.backend import Column, Frame
from spillflow.core.errors import ConfigError
from spillflow.engine.state import State
from spillflow.ops import vocabulary
from spillflow.ops.base import Group, Operator, Selection, register, single_column
from spillflow.ops.schema import ColumnSchema

_Buckets = Annotated[int, Field(gt=0, le=2**31)]
_CROSS = "_X_"


def _count(option: int | dict[str, int], name: str) -> int:
    if isinstance(option, int):
        return option
    if name not in option:
        raise ConfigError(f"Has no entry for `{name}`. Add one.", ("num_buckets",))
    return option[name]


def _bucket(keys: Sequence[Column], count: int) -> Column:
    hashes = keys[0].backend.hash_rows([vocabulary.as_key(key) for key in keys])
    return hashes.arithmetic("%", count).cast_unchecked(pa.int32())


@register
class HashBucket(Operator):
    """Gives XXH64 of each value modulo `num_buckets`, as int32. Null and NaN go to bucket 0.

    The width of an integer type makes no difference. Each element of a list is hashed on its own.
    """

    op = "hash_bucket"

    num_buckets: _Buckets | dict[str, _Buckets]
    """How many ids there are: for all columns, or by column."""

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        (column,) = columns
        ColumnSchema(column.name, column.leaf_type).require_flat()
        count = _count(self.num_buckets, column.name)
        return [column.holding(pa.int32(), "categorical").with_ids(0, count)]

    def apply(self, frame: Frame, state: State) -> list[Column]:
        count = _count(self.num_buckets, frame.names[0])
        return [single_column(frame).map_leaves(lambda values: _bucket([values], count))]


@register
class HashedCross(Operator):
    """Hashes several columns together into the int32 column `a_X_b`. Their order matters.

    Each nested group is a cross of its own, and the columns outside any group form one more.
    """

    op = "hashed_cross"

    num_buckets: _Buckets | dict[str, _Buckets]
    """How many ids there are: for all crosses, or by a cross's name or tuple of columns."""

    @field_validator("num_buckets", mode="before")
    @classmethod
    def _name_tuples(cls, option: Any) -> Any:
        if not isinstance(option, dict):
            return option
        return {_CROSS.join(k) if isinstance(k, tuple) else k: v for k, v in option.items()}

    def groups(self, selection: Selection) -> list[Group]:
        loose = tuple(entry for entry in selection if isinstance(entry, str))
        return [group for group in (loose, *selection) if group and not isinstance(group, str)]

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        if len(columns) < 2:
            raise ConfigError(f"`{columns[0].name}` needs another column to be crossed with.")
        for column in columns:
            column.require_flat()
        name = _CROSS.join(column.name for column in columns)
        crossed = ColumnSchema(name, pa.int32()).tagged("categorical")
        return [crossed.with_ids(0, _count(self.num_buckets, name))]

    def apply(self, frame: Frame, state: State) -> list[Column]:
        count = _count(self.num_buckets, _CROSS.join(frame.names))
        return [_bucket(list(frame.columns.values()), count)]
