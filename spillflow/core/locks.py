"""Locks between the processes of one machine. They need no server, and die with their holder."""

import json
import os
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import filelock

from spillflow.core.errors import SpillflowError

_T = TypeVar("_T")
_POLL_SECONDS = 0.2


class Lock:
    """An exclusive lock on a file, with a note beside it that says who holds it."""

    def __init__(self, path: Path) -> None:
        self._lock = filelock.FileLock(path, mode=0o666, thread_local=False)
        self._note = path.with_name(path.name + ".holder")

    def try_acquire(self, **details: Any) -> bool:
        """Takes the lock if it is free, and records `details` for those who wait."""
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        self.describe(**details)
        return True

    def describe(self, **details: Any) -> None:
        """Rewrites the holder's note. The lock holds even where the note cannot be written."""
        try:
            self._note.unlink(missing_ok=True)
            note = {"pid": os.getpid(), "host": socket.gethostname(), **details}
            self._note.write_text(json.dumps(note))
        except OSError:
            return

    def holder(self) -> dict[str, Any]:
        """The last holder's note, which is current if `try_acquire` has just failed."""
        try:
            return dict(json.loads(self._note.read_text()))
        except (OSError, ValueError):
            return {}

    def release(self) -> None:
        """Gives the lock up, if it is held."""
        self._lock.release()


def describe_lock_holder(lock: Lock) -> str:
    """The holder, for a message."""
    holder = lock.holder()
    return f"process {holder['pid']} on {holder['host']}" if holder else "another run"


def wait_for(
    attempt: Callable[[], _T | None],
    what: Callable[[], str],
    timeout: float,
    say: Callable[[str], None],
) -> _T:
    """Repeats `attempt` until it gives something. `what` names the thing and its holder."""
    deadline = time.monotonic() + timeout
    announced = False
    while (result := attempt()) is None:
        if time.monotonic() >= deadline:
            raise SpillflowError(
                f"Gave up after {timeout:g} s of waiting for {what()}. "
                "Try again later, or raise `run.lock_timeout`."
            )
        if not announced:
            say(f"Waiting for {what()}.")
            announced = True
        time.sleep(_POLL_SECONDS)
    return result
