"""Errors whose message is written for the user, and the exit code that each one gives."""

import difflib
from collections.abc import Iterable

_MOST_CHOICES_SHOWN = 12


class SpillflowError(Exception):
    """A failure that the message explains in full, so no traceback is shown."""

    exit_code = 1


class ConfigError(SpillflowError, ValueError):
    """The pipeline, or an argument, asks for something that cannot be done."""

    exit_code = 2


class InputError(SpillflowError, ValueError):
    """The data is missing, unreadable, or holds a value that a step cannot take."""

    exit_code = 2


class MissingInputError(InputError):
    """The source's path matches no file."""


class QualityError(SpillflowError):
    """The data failed the quality gate."""

    exit_code = 3


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest of `choices`, or else lists them."""
    names = list(choices)
    by_folded = {name.casefold(): name for name in reversed(names)}
    close = difflib.get_close_matches(wrong.casefold(), by_folded, n=1)
    if close:
        return f"Did you mean `{by_folded[close[0]]}`?"
    shown = ", ".join(f"`{name}`" for name in names[:_MOST_CHOICES_SHOWN]) or "none"
    hidden = len(names) - _MOST_CHOICES_SHOWN
    return f"Available: {shown}" + (f" and {hidden} more." if hidden > 0 else ".")
