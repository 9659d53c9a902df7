"""Standard output under `--json`, which holds nothing but the JSON."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TextIO


@contextmanager
def reserved_stdout(for_good: bool) -> Iterator[TextIO]:
    """Gives standard output. Whatever else is printed in the block goes to standard error.

    `for_good` also diverts C libraries and child processes, until the process ends.
    """
    own = sys.stdout
    if for_good:
        own.flush()
        descriptor = own.fileno()
        own = os.fdopen(os.dup(descriptor), "w", encoding=own.encoding, errors=own.errors)
        os.dup2(sys.stderr.fileno(), descriptor)
    with redirect_stdout(sys.stderr):
        try:
            yield own
        finally:
            own.flush()


def terminal_width() -> int | None:
    """The columns of the terminal, if standard output is one."""
    return os.get_terminal_size().columns if sys.stdout.isatty() else None
