"""Binary search by several keys on the CPU, for all rows at once."""

from collections.abc import Sequence

from spillflow.backend.column import Column
from spillflow.backend.rows import POSITION, null_safe_equal, run_numbers


def upper_bound(
    bounds: Sequence[Column], keys: Sequence[Column], descending: Sequence[bool]
) -> Column:
    """`Backend.upper_bound`."""
    count, counts = len(bounds[0]), keys[0].backend.full(0, len(keys[0]), POSITION)
    for bit in reversed(range(count.bit_length())):
        tried = counts.arithmetic("+", 1 << bit)
        passed = _at_or_after(bounds, keys, descending, tried.clip(None, count).arithmetic("-", 1))
        counts = tried.where(passed & tried.compare("<=", count), counts)
    return counts


def _at_or_after(
    bounds: Sequence[Column], keys: Sequence[Column], descending: Sequence[bool], place: Column
) -> Column:
    """Whether each row sorts no earlier than the bound at `place`. Only ties need later keys."""
    key, *rest = keys
    bound = bounds[0].take(place)
    after = key.compare("<" if descending[0] else ">", bound)
    if key.null_count or bound.null_count:
        after = after.fill_null(bound.is_valid())
    tied = null_safe_equal(key, bound)
    if not rest or not tied.sum():
        return after | tied
    later = [column.filter(tied) for column in rest]
    decided = _at_or_after(bounds[1:], later, descending[1:], place.filter(tied))
    return decided.take(run_numbers(tied)).where(tied, after)
