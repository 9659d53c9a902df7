"""Errors from a user's own code, told with the file and line where they arose."""

import contextlib
import importlib
import os
import site
import sysconfig
import traceback
from collections.abc import Iterator

from spillflow.core.errors import SpillflowError

_MOST_FRAMES = 4
_NEVER_SHOWN = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen ",
    importlib.__file__,
    contextlib.__file__,
)
_COMPILED = (".pyx", ".pxi", ".pxd")
_LIBRARIES = tuple(
    folder + os.sep
    for folder in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
)


@contextlib.contextmanager
def user_code(label: str) -> Iterator[None]:
    """Turns what the block raises into an error that begins with `label`."""
    try:
        yield
    except (SpillflowError, MemoryError):
        raise
    except Exception as error:
        raise SpillflowError(f"{label} raised {describe(error)}") from error


def describe(error: BaseException, installed: bool = True) -> str:
    """The error's type and message, and below them the last lines of the user's that led to it.

    A user's are those outside libraries. Where there are none and the code may be `installed`,
    they are those of the file that Spillflow called.
    """
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_NEVER_SHOWN) and not frame.filename.endswith(_COMPILED)
    ]
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    if installed and not own:
        own = [frame for frame in frames if frame.filename == frames[0].filename]
    lines = [f"{type(error).__name__}: {error}"]
    for frame in own[-_MOST_FRAMES:]:
        lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
        lines += [f"    {frame.line}"] * bool(frame.line)
    return "\n".join(lines)
