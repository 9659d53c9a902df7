"""Merlin's tags and schemas."""

import builtins
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from spillflow.core.errors import ConfigError
from spillflow.ops import schema as core

_COMPOUND = {f"{owner}_id": (owner, "id") for owner in ("user", "item", "session")}
_MORE = (*_COMPOUND, "binary_classification", "multi_class_classification")

Tags: Any = core.Tag(  # type: ignore[call-arg]
    "Tags",
    {str(tag).upper(): str(tag) for tag in (*core.Tags, *_MORE)},
    module=__name__,
)
"""The standard tags. `USER_ID`, `ITEM_ID` and `SESSION_ID` each stand for two others."""


def listed(values: Any) -> list[Any]:
    """A list, where one name, tag or `None` may stand for it."""
    return [] if values is None else [values] if isinstance(values, str) else list(values)


def standard_tags(tags: Any) -> list[str]:
    """Text that spells a standard tag becomes the member, and a compound tag its parts."""
    found: list[str] = []
    for tag in listed(tags):
        member = Tags.__members__.get(str(tag).upper())
        found += [tag] if member is None else map(Tags, _COMPOUND.get(member, [member]))
    return list(dict.fromkeys(found))


def needs_all(tags: Any) -> bool:
    """Whether this selection is one compound tag, which a column has only with both its parts."""
    return len(listed(tags)) == 1 and len(standard_tags(tags)) > 1


def arrow_type(dtype: Any) -> pa.DataType:
    """The Arrow type for NumPy's, Python's or Arrow's own. The null type stands for none."""
    if dtype is None or isinstance(dtype, pa.DataType):
        return pa.null() if dtype is None else dtype
    kind = np.dtype(str if isinstance(dtype, str) and dtype == "string" else dtype)
    return pa.string() if kind.kind in "OUT" else pa.from_numpy_dtype(kind)


class Domain(NamedTuple):
    """The least and the most, of a column's values or of its lists' lengths."""

    min: Any = None
    max: Any = None
    name: str | None = None


class ColumnSchema(core.ColumnSchema):
    """A column's name, tags, properties and type."""

    def __init__(
        self,
        name: str,
        tags: Any = None,
        properties: Mapping[str, Any] | None = None,
        dtype: Any = None,
        is_list: bool | None = None,
        is_ragged: bool | None = None,
        *,
        type: pa.DataType | None = None,
    ) -> None:
        properties = dict(properties or {})
        if type is None:
            listy = (is_ragged or "value_count" in properties) if is_list is None else is_list
            type = pa.list_(arrow_type(dtype)) if listy else arrow_type(dtype)
        super().__init__(name, type, frozenset(standard_tags(tags)), properties)

    @classmethod
    def of(cls, column: Any) -> "ColumnSchema":
        """From a name, or from Spillflow's own column."""
        if isinstance(column, str):
            return cls(column)
        return cls(column.name, column.tags, column.properties, type=column.type)

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type for the values, inside any lists."""
        kind = self.leaf_type
        if pa.types.is_timestamp(kind):
            return np.dtype(f"datetime64[{kind.unit}]")
        is_plain = pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()
        return np.dtype(kind.to_pandas_dtype() if is_plain else object)

    def _range(self, key: str, kind: str = "") -> Domain | None:
        found = self.properties.get(key)
        return Domain(**found) if found and self.dtype.kind in (kind or self.dtype.kind) else None

    @property
    def int_domain(self) -> Domain | None:
        """The range of an integer column's values, if it is known."""
        return self._range("domain", "iu")

    @property
    def float_domain(self) -> Domain | None:
        """The range of a float column's values, if it is known."""
        return self._range("domain", "f")

    @property
    def value_count(self) -> Domain | None:
        """The range of the lists' lengths, if it is known."""
        return self._range("value_count")

    def with_name(self, name: str) -> "ColumnSchema":
        """This column under another name."""
        return dataclasses.replace(self, name=name)

    def with_tags(self, tags: Any) -> "ColumnSchema":
        """This column with more tags."""
        return self.of(self.tagged(*standard_tags(tags)))

    def with_dtype(
        self, dtype: Any, is_list: bool | None = None, is_ragged: bool | None = None
    ) -> "ColumnSchema":
        """This column with another type."""
        is_list = self.is_list if is_list is None else is_list
        return builtins.type(self)(self.name, self.tags, self.properties, dtype, is_list, is_ragged)


class Schema(core.Schema):
    """Columns in order, from columns, names, or a mapping of names to columns."""

    def __init__(self, column_schemas: Any = ()) -> None:
        columns = column_schemas or ()
        if isinstance(columns, pa.Schema):
            columns = core.Schema(columns)
        if isinstance(columns, Mapping):
            columns = columns.values()
        super().__init__(map(ColumnSchema.of, columns))

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, str):
            return super().__getitem__(name)
        return Schema(self[each] for each in name)

    def __setitem__(self, name: str, column: core.ColumnSchema) -> None:
        self.column_schemas[name] = ColumnSchema.of(column.named(name))

    def __add__(self, other: core.Schema | None) -> "Schema":
        merged = Schema(self)
        for column in other or ():
            if (own := merged.get(column.name)) is not None:
                column = own.with_tags(column.tags).with_properties(column.properties)
            merged[column.name] = column
        return merged

    __radd__ = __add__

    def __sub__(self, other: core.Schema | None) -> "Schema":
        return self.excluding_by_name([column.name for column in other or ()])

    def get(self, name: str, default: Any = None) -> Any:
        """The column of that name, or else `default`."""
        return self.column_schemas.get(name, default)

    @property
    def first(self) -> Any:
        """The first column."""
        if not self:
            raise ConfigError("The schema has no columns, and so no first one.")
        return next(iter(self))

    def select_by_name(self, names: str | Iterable[str]) -> "Schema":
        """Those of these columns that it has, in that order."""
        return Schema(self[name] for name in listed(names) if name in self)

    def select_by_tag(self, tags: str | Iterable[str]) -> "Schema":
        """The columns that have any of these tags, or both parts of a lone compound one."""
        tags = listed(tags)
        wanted, has = standard_tags(tags), all if needs_all(tags) else any
        return Schema(column for column in self if has(tag in column.tags for tag in wanted))

    def excluding_by_name(self, names: str | Iterable[str]) -> "Schema":
        """The other columns."""
        return Schema(super().excluding_by_name(names))

    def excluding_by_tag(self, tags: str | Iterable[str]) -> "Schema":
        """The columns that `select_by_tag` leaves."""
        return self - self.select_by_tag(tags)

    without = remove_col = excluding_by_name
    remove_by_tag = excluding_by_tag

    def to_pandas(self) -> pd.DataFrame:
        """A row for each column."""
        fields = ("name", "tags", "dtype", "is_list", "is_ragged", "properties")
        rows = [{field: getattr(column, field) for field in fields} for column in self]
        return pd.json_normalize([{**row, "tags": tuple(sorted(row["tags"]))} for row in rows])

    def _repr_html_(self) -> str:
        return str(self.to_pandas().to_html())
