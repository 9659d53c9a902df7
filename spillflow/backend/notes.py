"""Remarks that work on a partition leaves for the run's log, such as a detour through the host."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_owner: ContextVar[str | None] = ContextVar("spillflow_note_owner", default=None)
_notes: dict[str, set[str]] = {}


def note(message: str) -> None:
    """Has the run say `message` once, however many partitions leave it."""
    owner = _owner.get()
    if owner is None:
        logging.getLogger("spillflow").warning(message)
    else:
        _notes.setdefault(owner, set()).add(message)


@contextmanager
def notes_for(owner: str) -> Iterator[None]:
    """Files the notes left in this block under `owner`."""
    token = _owner.set(owner)
    try:
        yield
    finally:
        _owner.reset(token)


def take_notes(owner: str) -> list[str]:
    """Removes and returns the notes that this process holds for `owner`."""
    return sorted(_notes.pop(owner, ()))
