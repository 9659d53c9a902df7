"""Saying when a new version has fewer rows than the one that it replaces."""

from collections import Counter
from collections.abc import Sequence

from spillflow.sinks.manifest import FileRecord, Manifest

_MOST_NAMED = 5


def shrinkage_warnings(before: Manifest, after: Sequence[FileRecord], mode: str) -> list[str]:
    """For an output that is emptied, partitions that shrink, and an append that loses rows."""
    old, new = _rows_by_partition(before.files), _rows_by_partition(after)
    undo = "`spillflow rollback` restores them while that version is kept."
    change = f"{old.total():,} rows in version {before.number}"
    if old and not new:
        return [f"The output is empty: it has 0 rows, and had {change}. {undo}"]
    comparable = len({tuple(name for name, _ in key) for key in (*old, *new)}) == 1
    shrunk = [key for key, _ in (old - new).most_common() if key and comparable]
    if shrunk:
        named = [
            "/".join(f"{name}={value}" for name, value in key)
            + f" from {old[key]:,} to {new[key]:,}"
            for key in shrunk[:_MOST_NAMED]
        ]
        more = f", and {len(shrunk) - _MOST_NAMED:,} more" if len(shrunk) > _MOST_NAMED else ""
        return [f"Replaced partitions have fewer rows: {', '.join(named)}{more}. {undo}"]
    if mode != "overwrite" and new.total() < old.total():
        return [f"The output has shrunk to {new.total():,} rows, from {change}. {undo}"]
    return []


def _rows_by_partition(files: Sequence[FileRecord]) -> Counter[tuple[tuple[str, str | None], ...]]:
    rows: Counter[tuple[tuple[str, str | None], ...]] = Counter()
    for file in files:
        rows[file.partition_key] += file.rows
    return +rows
