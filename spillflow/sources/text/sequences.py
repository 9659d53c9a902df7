"""Small operations along a column, from which the grammars of text are built."""

from typing import Any

import pyarrow as pa

from spillflow.backend import Column


def prepended(first: Any, rest: Column) -> Column:
    """`first`, and then all of `rest`."""
    return rest.backend.concat_columns([rest.backend.full(first, 1, rest.type), rest])


def shifted(first: Any, values: Column) -> Column:
    """For each value the one before it."""
    return prepended(first, values).slice(0, len(values))


def running_count(mask: Column) -> Column:
    """For each place, how many are true up to and including it, as int32."""
    return mask.cast(pa.int32()).cumulative_sum()
