"""Taking turns at work on a GPU that consists of many short calls.

Each call into libcudf gives up the interpreter lock several times. When many threads want it,
handing it over takes longer than the calls do. Reading and writing make few calls and take no turn.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from spillflow.backend import Backend

_AT_A_TIME = 2
_turns = threading.Semaphore(_AT_A_TIME)
_local = threading.local()


@contextmanager
def taking_turns(backend: Backend) -> Iterator[None]:
    """On a GPU, only a few threads are in such a block at a time. Blocks may nest."""
    if backend.name != "gpu" or getattr(_local, "has_turn", False):
        yield
        return
    with _turns:
        _local.has_turn = True
        try:
            yield
        finally:
            _local.has_turn = False
