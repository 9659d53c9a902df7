"""What work on a partition leaves for the run to report: remarks, and counts."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_owner: ContextVar[str | None] = ContextVar("spillflow_note_owner", default=None)
_counts: ContextVar[Counter[tuple[str, ...]] | None] = ContextVar("spillflow_counts", default=None)
_notes: dict[str, set[str]] = {}
_tallies: dict[str, list[Counter[tuple[str, ...]]]] = {}


def note(message: str) -> None:
    """Has the run say `message` once, such as that work took a detour through the host."""
    owner = _owner.get()
    if owner is None:
        logging.getLogger("spillflow").warning(message)
    else:
        _notes.setdefault(owner, set()).add(message)


@contextmanager
def notes_for(owner: str) -> Iterator[None]:
    """Spans one task: files its notes under `owner`, and starts its counts at zero."""
    owner_token, counts_token = _owner.set(owner), _counts.set(Counter())
    try:
        yield
        if counts := task_counts():
            _tallies.setdefault(owner, []).append(counts)
    finally:
        _owner.reset(owner_token)
        _counts.reset(counts_token)


def task_counts() -> Counter[tuple[str, ...]]:
    """The counters of the running task, which its last step may return with its result."""
    counts = _counts.get()
    return Counter() if counts is None else counts


def take_notes(owner: str) -> list[str]:
    """Removes and returns the notes that this process holds for `owner`."""
    return sorted(_notes.pop(owner, ()))


def take_counts(owner: str) -> Counter[tuple[str, ...]]:
    """Removes and adds up the counters of `owner`'s tasks here. A task run twice counts twice."""
    return sum(_tallies.pop(owner, ()), Counter())
