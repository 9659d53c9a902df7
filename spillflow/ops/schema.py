"""What operators know of a column before any data is read."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from spillflow.backend.types import is_number, leaf_type, type_name, with_leaf_type
from spillflow.errors import ConfigError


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

    def holding(self, leaf: pa.DataType, *tags: str) -> "ColumnSchema":
        """This column with values of another type, inside the same lists, and more tags."""
        kind = with_leaf_type(self.type, leaf)
        return dataclasses.replace(self, type=kind, tags=self.tags | set(tags))

    def require_numbers(self) -> None:
        """Raises unless the values are numbers or booleans."""
        kind = self.leaf_type
        if not (is_number(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind)):
            raise ConfigError(
                f"Column `{self.name}` is {type_name(self.type)}, and this step needs numbers. "
                "Leave it out of `columns`, or declare its type in `source.dtypes`."
            )
