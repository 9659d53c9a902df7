"""What operators know of a column before any data is read."""

import dataclasses
import enum
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from spillflow.core.errors import ConfigError, suggest
from spillflow.core.formats import schema_from_json, schema_to_json
from spillflow.core.types import is_number, leaf_type, type_name, with_leaf_type


class Tag(enum.StrEnum):
    """Text that a graph takes for a tag, and not for a column's name."""


class Tags(Tag):
    """The standard tags. Any other string is a tag too."""

    BINARY = enum.auto()
    CATEGORICAL = enum.auto()
    CLASSIFICATION = enum.auto()
    CONTEXT = enum.auto()
    CONTINUOUS = enum.auto()
    EMBEDDING = enum.auto()
    ID = enum.auto()
    ITEM = enum.auto()
    LIST = enum.auto()
    MULTI_CLASS = enum.auto()
    REGRESSION = enum.auto()
    SEQUENCE = enum.auto()
    SESSION = enum.auto()
    TARGET = enum.auto()
    TEXT = enum.auto()
    TIME = enum.auto()
    TOKENIZED = enum.auto()
    USER = enum.auto()


_EXCLUDED_BY = {
    "categorical": {"continuous", "embedding"},
    "continuous": {"categorical", "embedding", "id"},
    "embedding": {"categorical", "continuous", "id"},
    "id": {"continuous", "embedding"},
}
PROVISIONAL = "provisional"
_OF_THE_VALUES = ("domain", "embedding_sizes", PROVISIONAL)


def embedding_dimension(cardinality: int) -> int:
    """NVTabular's rule of thumb for the width of an embedding table with that many rows."""
    return int(min(max(16, round(1.6 * cardinality**0.56)), 512))


@dataclass(frozen=True)
class ColumnSchema:
    """A column's name and Arrow type, and the tags and properties that operators gave it."""

    name: str
    type: pa.DataType
    tags: frozenset[str] = frozenset()
    properties: Mapping[str, Any] = field(default_factory=dict)

    @property
    def leaf_type(self) -> pa.DataType:
        """The type of the values, inside any lists."""
        return leaf_type(self.type)

    @property
    def type_is_known(self) -> bool:
        """False for what a function makes, until it has run; `type` is the null type so far."""
        return not self.properties.get(PROVISIONAL)

    @property
    def is_list(self) -> bool:
        """Whether each row holds a list."""
        return bool(pa.types.is_list(self.type))

    @property
    def is_ragged(self) -> bool:
        """Whether it holds lists that may differ in length."""
        counts = self.properties.get("value_count", {})
        return self.is_list and counts.get("min", 0) != counts.get("max")

    def named(self, name: str) -> "ColumnSchema":
        """This column under another name."""
        return dataclasses.replace(self, name=name)

    def tagged(self, *tags: str) -> "ColumnSchema":
        """This column with more tags, which displace those that they exclude."""
        displaced = {other for tag in tags for other in _EXCLUDED_BY.get(tag, ())}
        if clash := displaced.intersection(tags):
            raise ConfigError(f"The tags {', '.join(sorted(clash))} exclude one another.")
        return dataclasses.replace(self, tags=(self.tags - displaced) | set(map(str, tags)))

    def with_properties(self, properties: Mapping[str, Any]) -> "ColumnSchema":
        """This column with more properties."""
        return dataclasses.replace(self, properties={**self.properties, **properties})

    def with_ids(self, first: int, count: int, name: str | None = None) -> "ColumnSchema":
        """This column, known to hold `count` consecutive ids."""
        size = first + count
        return self.with_properties(
            {
                "domain": {"min": first, "max": size - 1, **({"name": name} if name else {})},
                "embedding_sizes": {"cardinality": size, "dimension": embedding_dimension(size)},
            }
        )

    def holding(self, leaf: pa.DataType, *tags: str) -> "ColumnSchema":
        """This column with other values, of another type, inside the same lists, and more tags."""
        kept = {name: item for name, item in self.properties.items() if name not in _OF_THE_VALUES}
        return ColumnSchema(self.name, with_leaf_type(self.type, leaf), self.tags, kept).tagged(
            *tags
        )

    def require_numbers(self) -> None:
        """Raises unless the values are numbers or booleans."""
        kind = self.leaf_type
        if not (is_number(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind)):
            raise ConfigError(
                f"Column `{self.name}` is {type_name(self.type)}, and this step needs numbers. "
                "Leave it out of `columns`, or declare its type in `source.dtypes`."
            )

    def require_flat(self) -> None:
        """Raises if the column holds lists, structs or maps."""
        if pa.types.is_nested(self.type):
            raise ConfigError(
                f"Column `{self.name}` is {type_name(self.type)}, and this step needs one value "
                "in each row. Leave it out, or `explode` it first."
            )

    def require_list(self) -> None:
        """Raises unless the column holds lists."""
        if not (self.is_list or pa.types.is_null(self.type)):
            kind = type_name(self.type)
            raise ConfigError(f"Column `{self.name}` is {kind}, and this step needs lists.")


class Schema:
    """Columns in order."""

    def __init__(self, columns: "Iterable[ColumnSchema] | pa.Schema" = ()) -> None:
        if isinstance(columns, pa.Schema):
            columns = [ColumnSchema(each.name, each.type) for each in columns]
        self.column_schemas = {column.name: column for column in columns}

    def __iter__(self) -> Iterator[ColumnSchema]:
        return iter(self.column_schemas.values())

    def __len__(self) -> int:
        return len(self.column_schemas)

    def __contains__(self, name: object) -> bool:
        return name in self.column_schemas

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"Schema({list(self)!r})"

    def __getitem__(self, name: str) -> ColumnSchema:
        if name not in self:
            raise ConfigError(f"No column is named `{name}`. {suggest(name, self.column_names)}")
        return self.column_schemas[name]

    @property
    def column_names(self) -> list[str]:
        """The names, in order."""
        return list(self.column_schemas)

    def select_by_name(self, names: str | Iterable[str]) -> "Schema":
        """Those columns, in that order."""
        return Schema(self[name] for name in _listed(names))

    def select_by_tag(self, tags: str | Iterable[str]) -> "Schema":
        """The columns that have any of these tags."""
        wanted = _listed(tags)
        return Schema(column for column in self if column.tags.intersection(wanted))

    def excluding_by_name(self, names: str | Iterable[str]) -> "Schema":
        """The other columns."""
        unwanted = set(_listed(names))
        return Schema(column for column in self if column.name not in unwanted)

    def excluding_by_tag(self, tags: str | Iterable[str]) -> "Schema":
        """The columns that have none of these tags."""
        return self.excluding_by_name(self.select_by_tag(tags).column_names)

    def to_arrow(self) -> pa.Schema:
        """The names and types."""
        return pa.schema([(column.name, column.type) for column in self])

    def to_json(self) -> dict[str, Any]:
        """A document for `from_json`."""
        document = schema_to_json(self.to_arrow())
        for record, column in zip(document["columns"], self, strict=True):
            record.update(tags=sorted(column.tags), properties=dict(column.properties))
        return document

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Schema":
        """The inverse of `to_json`."""
        pairs = zip(schema_from_json(document), document["columns"], strict=True)
        return cls(
            ColumnSchema(each.name, each.type, frozenset(record["tags"]), record["properties"])
            for each, record in pairs
        )


Sizes = dict[str, tuple[int, int]]


def get_embedding_sizes(source: Any) -> Sizes | tuple[Sizes, Sizes]:
    """`(cardinality, dimension)` for each categorical column of a fitted workflow or a schema.

    If some are ragged lists, it gives two dicts: the other columns, and then those.
    """
    schema: Schema = source if isinstance(source, Schema) else source.output_schema
    fixed: Sizes = {}
    ragged: Sizes = {}
    for column in schema.select_by_tag(Tags.CATEGORICAL):
        if sizes := column.properties.get("embedding_sizes"):
            chosen = ragged if column.is_ragged else fixed
            chosen[column.name] = sizes["cardinality"], sizes["dimension"]
    return (fixed, ragged) if ragged else fixed


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
