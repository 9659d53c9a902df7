"""What a file says of a graph beyond its rows. It travels as metadata on the columns of ids."""

import dataclasses
import json
from dataclasses import dataclass

import pyarrow as pa

_KEY = b"spillflow.adjacency"


@dataclass(frozen=True)
class Adjacency:
    """A sparse matrix's size, and whether each entry stands for its mirror image too."""

    rows: int
    columns: int
    symmetric: bool

    def on(self, field: pa.Field) -> pa.Field:
        """`field`, marked as holding indexes of this matrix."""
        return field.with_metadata({_KEY: json.dumps(dataclasses.asdict(self))})

    @classmethod
    def of(cls, source: pa.Field, target: pa.Field) -> "Adjacency | None":
        """The matrix whose indexes both columns hold, if there is one."""
        one, other = ((field.metadata or {}).get(_KEY) for field in (source, target))
        return cls(**json.loads(one)) if one and one == other else None
