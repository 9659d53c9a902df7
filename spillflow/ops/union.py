"""The step that adds other tables' rows."""

from collections.abc import Mapping
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from spillflow.core.errors import ConfigError
from spillflow.core.types import type_name
from spillflow.expr.types import common_type
from spillflow.ops.algebra import UnionAll
from spillflow.ops.base import Selection, Shape, flatten_selection, register
from spillflow.ops.options import Names
from spillflow.ops.schema import ColumnSchema, Schema


@register
class Union(UnionAll):
    """Adds the rows of side sources after the rows so far, with columns matched by name.

    A column that a table lacks is null in its rows, and one of two types gets the wider. In
    Python, write `UNION ALL BY NAME` in `spillflow.query`.
    """

    op = "union"
    source_options = ("sources",)

    sources: Annotated[Names, Field(min_length=1)]
    """Names under `sources`, in the order in which their rows follow."""

    def shape(
        self, selection: Selection, columns: Schema, side_sources: Mapping[str, Schema]
    ) -> Shape:
        if len(set(self.sources)) < len(self.sources):
            raise ConfigError("Names a source twice.", ("sources",))
        reads = flatten_selection(selection)
        merged = dict(columns.select_by_name(reads).column_schemas)
        for source in self.sources:
            for other in side_sources[source]:
                own = merged.setdefault(other.name, other)
                if own.type != other.type:
                    merged[own.name] = ColumnSchema(own.name, _wider(own, other, source), own.tags)
        return Shape(reads, list(merged.values()))


def _wider(own: ColumnSchema, other: ColumnSchema, source: str) -> pa.DataType:
    if (kind := common_type(own.type, other.type)) is None:
        raise ConfigError(
            f"`{own.name}` is {type_name(own.type)} so far, and {type_name(other.type)} in "
            f"`{source}`. `cast` one, or declare it in `dtypes`.",
            ("sources",),
        )
    return kind
