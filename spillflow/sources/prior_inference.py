"""What earlier runs settled about reading a source, which holds for the files appended to them.

It travels as metadata on the source's schema, which each version's manifest stores.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

_KEY = b"spillflow.precedent"


@dataclass(frozen=True)
class PriorInference:
    """The columns' `types`, and the `styles` that each has shown: decimal marks and date orders.

    `header` is whether the files had one. If `unquoted`, their quotes were part of the text.
    """

    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    styles: Mapping[str, Sequence[str]] = field(default_factory=dict)
    header: bool | None = None
    unquoted: bool = False

    @classmethod
    def of(cls, schema: pa.Schema) -> "PriorInference":
        """That of a stored schema, which may record no more than its types."""
        stored = json.loads((schema.metadata or {}).get(_KEY, "{}"))
        return cls(
            dict(zip(schema.names, schema.types, strict=True)),
            stored.get("styles", {}),
            stored.get("header"),
            stored.get("unquoted", False),
        )

    def allows(self, name: str) -> bool:
        """Whether the published rows, if there are any, were read with this column."""
        return not self.types or name in self.types

    def on(self, schema: pa.Schema) -> pa.Schema:
        """`schema`, with this record."""
        record = {"styles": self.styles, "header": self.header, "unquoted": self.unquoted}
        return schema.with_metadata({_KEY: json.dumps(record)})
