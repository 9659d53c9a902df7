"""Steps that choose, name, tag, convert or compute columns."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

import pyarrow as pa
from pydantic import Field, JsonValue, model_validator

from spillflow import expr
from spillflow.backend import Column, Frame, get_backend
from spillflow.config.source_types import parse_type
from spillflow.core.errors import ConfigError, InputError, under_config_key
from spillflow.core.types import leaf_type, with_leaf_type
from spillflow.engine.state import State
from spillflow.expr.casts import first_failed_value, try_convert
from spillflow.ops.base import (
    BaseOperator,
    Group,
    Operator,
    SchemaOperator,
    Selection,
    flatten_selection,
    register,
    single_column,
)
from spillflow.ops.inline_windows import around_windows
from spillflow.ops.options import Function, Names, Sql, TypeName
from spillflow.ops.schema import ColumnSchema, Schema


@register
class Select(SchemaOperator):
    """Keeps only the columns, in the order given."""

    op = "select"
    replaces_all = True

    def relabel(self, columns: Schema) -> dict[str, ColumnSchema]:
        return columns.column_schemas


@register
class Drop(SchemaOperator):
    """Removes the columns. In Python that is `node - columns`."""

    op = "drop"

    def relabel(self, columns: Schema) -> dict[str, ColumnSchema]:
        return {}


@register
class Rename(SchemaOperator):
    """Renames columns where they stand. The first of its options that is given applies."""

    op = "rename"
    takes_columns = "optional"

    f: Function | None = None
    """A function from the old name to the new, in Python only."""
    postfix: str | None = None
    """Text to add to each name."""
    name: str | None = None
    """The new name of a single column."""
    names: dict[str, str] | None = None
    """New names by old name."""

    @model_validator(mode="after")
    def _some_rule(self) -> Self:
        if not (self.f or self.postfix or self.name or self.names):
            raise ValueError("needs `names`, `name`, `postfix`, or in Python a function")
        return self

    def relabel(self, columns: Schema) -> dict[str, ColumnSchema]:
        old = columns.column_names
        if self.f is not None:
            new = [self.f(name) for name in old]
        elif self.postfix:
            new = [name + self.postfix for name in old]
        elif self.name:
            if len(old) != 1:
                raise ConfigError(f"Needs a single column, and has {len(old)}.", ("name",))
            new = [self.name]
        else:
            with under_config_key("names"):
                columns.select_by_name(self.names or ())
            new = [(self.names or {}).get(name, name) for name in old]
        return {name: columns[name].named(other) for name, other in zip(old, new, strict=True)}


@register
class DropLowCardinality(SchemaOperator):
    """Drops the categorical columns whose highest id is below the limit. Other columns stay.

    After a plain `categorify`, a column of one distinct value is dropped and one of two is kept.
    """

    op = "drop_low_cardinality"
    takes_columns = "optional"

    min_cardinality: int = 4
    """The limit."""

    def relabel(self, columns: Schema) -> dict[str, ColumnSchema]:
        def is_low(column: ColumnSchema) -> bool:
            domain = column.properties.get("domain") if "categorical" in column.tags else None
            return bool(domain and domain["max"] - domain["min"] < self.min_cardinality)

        return {column.name: column for column in columns if not is_low(column)}


@register
class AddMetadata(SchemaOperator):
    """Adds tags and properties to the schema. A tag displaces those that it excludes."""

    op = "add_metadata"

    tags: Names | None = None
    """The tags."""
    properties: dict[str, JsonValue] | None = None
    """The properties."""

    def relabel(self, columns: Schema) -> dict[str, ColumnSchema]:
        tags, properties = self.tags or (), self.properties or {}
        return {c.name: c.tagged(*tags).with_properties(properties) for c in columns}


@register
class AddTags(SchemaOperator):
    """Adds tags to the schema."""

    op = "add_tags"

    tags: Names
    """The tags."""

    def relabel(self, columns: Schema) -> dict[str, ColumnSchema]:
        return {column.name: column.tagged(*self.tags) for column in columns}


@register
class AddProperties(SchemaOperator):
    """Adds properties to the schema."""

    op = "add_properties"

    properties: dict[str, JsonValue]
    """The properties."""

    def relabel(self, columns: Schema) -> dict[str, ColumnSchema]:
        return {column.name: column.with_properties(self.properties) for column in columns}


class _TagAs(SchemaOperator):
    fixed: ClassVar[tuple[str, ...]]

    tags: Names | None = None
    """More tags."""

    def relabel(self, columns: Schema) -> dict[str, ColumnSchema]:
        return {column.name: column.tagged(*self.fixed, *self.tags or ()) for column in columns}


@register
class TagAsUserID(_TagAs):
    """Adds the tags `user` and `id`."""

    op = "tag_as_user_id"
    fixed = ("user", "id")


@register
class TagAsItemID(_TagAs):
    """Adds the tags `item` and `id`."""

    op = "tag_as_item_id"
    fixed = ("item", "id")


@register
class TagAsUserFeatures(_TagAs):
    """Adds the tag `user`."""

    op = "tag_as_user_features"
    fixed = ("user",)


@register
class TagAsItemFeatures(_TagAs):
    """Adds the tag `item`."""

    op = "tag_as_item_features"
    fixed = ("item",)


@register
class Cast(Operator):
    """Converts columns, or the elements of their lists, as SQL's CAST does.

    Fractions are rounded. A value that the new type cannot hold is an error: nothing wraps.
    """

    op = "cast"

    dtype: TypeName
    """The new type, spelled as in `source.dtypes`."""
    strict: bool = True
    """If false, a value that does not fit becomes null."""

    def _converted(self, column: Column) -> Column:
        kind = parse_type(self.dtype)
        return try_convert(column, with_leaf_type(column.type, leaf_type(kind)))

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        (column,) = columns
        if pa.types.is_list(parse_type(self.dtype)):
            column.require_list()
        kind = self._converted(get_backend("cpu").full(None, 0, column.type)).type
        return [column.holding(leaf_type(kind))]

    def apply(self, frame: Frame, state: State) -> list[Column]:
        result = self._converted(single_column(frame))
        before, after = single_column(frame).leaves(), result.leaves()
        if self.strict and after.null_count > before.null_count:
            raise InputError(
                f"Column `{frame.names[0]}` holds {first_failed_value(before, after)!r}, which "
                f"cannot be converted to {self.dtype}. With `strict: false` such values become "
                "null."
            )
        return [result]


@register
class Derive(Operator):
    """Adds or replaces columns with SQL expressions. Each may use those before it, and windows."""

    op = "derive"
    takes_columns = "none"
    extends = True
    overwrites = True

    expressions: Annotated[dict[str, Sql], Field(min_length=1)]
    """Expressions by column name, such as `{tip_share: "tip / nullif(fare, 0)"}`."""

    def in_sequence(self) -> Sequence[BaseOperator]:
        return around_windows(
            {("expressions", name): text for name, text in self.expressions.items()},
            lambda key, text: Derive(expressions={str(key[-1]): text}),
        )

    @property
    def _only(self) -> tuple[str, expr.Expression]:
        ((name, text),) = self.expressions.items()
        return name, expr.parse(text)

    @property
    def expression(self) -> expr.Expression:
        return self._only[1]

    def groups(self, selection: Selection) -> list[Group]:
        name, expression = self._only
        with under_config_key("expressions", name):
            return [tuple(expression.columns(flatten_selection(selection)))]

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        name, expression = self._only
        with under_config_key("expressions", name):
            return [ColumnSchema(name, expression.type(Schema(columns).to_arrow()))]

    def apply(self, frame: Frame, state: State) -> list[Column]:
        return [self._only[1].evaluate(frame)]
