"""A process that imports a slow library while this one does other work, and then answers calls."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from spillflow.core.errors import SpillflowError
from spillflow.core.startup import gc_paused

_T = TypeVar("_T")
_NICENESS = 4  # with few cores the parent goes first, since it has more to do before it calls


class HelperProcess:
    """It runs `prepare` at once, and ends when this process does, even by `kill -9`.

    Functions travel by name, so their modules should import little else.
    """

    def __init__(self, title: str, prepare: Callable[[], object]) -> None:
        context = multiprocessing.get_context("spawn")
        self._title, self._turn = title, threading.Lock()
        self._connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, prepare), daemon=True)
        self.process.start()
        theirs.close()

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Gives what `function` returns there, or raises what it raises."""
        with self._turn:
            try:
                self._connection.send((function, arguments))
                error, result = self._connection.recv()
            except (EOFError, ConnectionError):
                raise SpillflowError(f"The process of {self._title} ended. Run again.") from None
            except KeyboardInterrupt:
                self.process.terminate()  # or the next call would get this one's answer
                raise
        if error is not None:
            raise error
        answer: _T = result
        return answer


def _serve(connection: Connection, prepare: Callable[[], object]) -> None:
    # Ctrl-C is the parent's to handle, and it may still need this process for that.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(_NICENESS)
    # The call that needs a broken library raises the same error, to a caller who can report it.
    with contextlib.suppress(Exception), gc_paused():
        prepare()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            function, arguments = connection.recv()
            try:
                connection.send((None, function(*arguments)))
            except Exception as error:
                connection.send((error, None))
    os._exit(0)
