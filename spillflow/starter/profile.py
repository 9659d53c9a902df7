"""What the columns of a source are like."""

import math
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from spillflow.config.source import SourceConfig
from spillflow.core.types import is_number
from spillflow.sources import FileSource, open_source

Role = Literal["key", "category", "measure", "other"]

_MOST_BYTES_READ = 2**27
_SAMPLE_ROWS = 100_000
_MOST_VALUES_LISTED = 12
_LEAST_ROWS_A_VALUE = 10
_LONGEST_CATEGORY = 40
_LONG_TAIL_SKEW = 2
_ID_NAME = re.compile(r"(?i:(?:^|[_ ])(?:id|key|code|no|zip|uuid))$|[a-z](?:Id|ID)$")


@dataclass(frozen=True)
class ColumnProfile:
    """One column. NaN counts as `missing`, and `values` are listed only if they are few.

    A key names its row, a category is shared by rows, and a measure is a finite quantity.
    """

    name: str
    type: pa.DataType
    role: Role
    missing: int
    distinct: int | None = None
    lowest: Any = None
    highest: Any = None
    values: Sequence[Any] = ()
    long_tail: bool = False


@dataclass(frozen=True)
class Profile:
    """The columns of `rows` rows of a source, which are all of its rows if it `is_whole`."""

    scan: FileSource
    guesses: Sequence[str]
    rows: int
    is_whole: bool
    columns: Sequence[ColumnProfile]

    @property
    def extent(self) -> str:
        """The rows that were looked at, in words."""
        return f"{'all' if self.is_whole else 'the first'} {self.rows:,} rows"


def profile_source(source: SourceConfig) -> Profile:
    """Reads a small source whole, and the first rows of a large one, in this process."""
    found = open_source(source)
    is_whole = found.decoded_bytes <= _MOST_BYTES_READ
    if is_whole:
        from spillflow.engine import Executor

        executor = Executor("cpu")
        with tempfile.TemporaryDirectory() as quarantine:
            opened = found.open(executor, quarantine=quarantine)
        table, guesses = opened.table.to_arrow(executor), opened.guesses
    else:
        share = (found.rows or _SAMPLE_ROWS) * _MOST_BYTES_READ / found.decoded_bytes
        table, guesses = found.head(min(_SAMPLE_ROWS, max(1000, int(share)))), found.guesses
    columns = [_profile(name, table[name]) for name in table.column_names]
    return Profile(found, guesses, len(table), is_whole, columns)


def _profile(name: str, column: pa.ChunkedArray) -> ColumnProfile:
    kind, values = column.type, column.drop_null()
    if pa.types.is_floating(kind):
        values = values.filter(pc.invert(pc.is_nan(values)))
    missing, is_text = len(column) - len(values), pa.types.is_string(kind)
    if not len(values) or not (is_text or is_number(kind)):
        return ColumnProfile(name, kind, "other", missing)

    distinct = pc.unique(values)
    ends: Any = (None, None) if is_text else pc.min_max(values).as_py().values()
    lowest, highest = ends
    discrete = is_text or pa.types.is_integer(kind)
    named_as_id = discrete and bool(_ID_NAME.search(name))
    role: Role = "other"
    if named_as_id:
        role = "key" if len(distinct) == len(column) else "category"
    elif is_text:
        short = pc.mean(pc.binary_length(values)).as_py() <= _LONGEST_CATEGORY
        role = "category" if short and len(distinct) < 0.9 * len(values) else "other"
    elif math.isfinite(lowest) and math.isfinite(highest) and max(-lowest, highest) < 1e38:
        is_flag = set(distinct[:3].to_pylist()) <= {0, 1}
        role = "other" if is_flag or len(distinct) == 1 else "measure"

    few = 1 < len(distinct) <= min(_MOST_VALUES_LISTED, len(values) / _LEAST_ROWS_A_VALUE)
    listed = sorted(distinct.to_pylist()) if few and discrete and role != "measure" else []
    skew = pc.skew(values.cast(pa.float64(), safe=False)).as_py() if role == "measure" else None
    long_tail = skew is not None and lowest >= 0 and skew > _LONG_TAIL_SKEW
    return ColumnProfile(
        name, kind, role, missing, len(distinct), lowest, highest, listed, long_tail
    )
