"""Errors whose message is written for the user, and the exit code that each one gives."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

Key = tuple[str | int, ...]

_MOST_CHOICES_SHOWN = 12


class SpillflowError(Exception):
    """A failure that the message explains in full, so no traceback is shown."""

    exit_code = 1


class ConfigError(SpillflowError, ValueError):
    """The pipeline, or an argument, asks for something that cannot be done.

    `key` is the place in the pipeline file, such as `("transform", 2, "columns")`.
    """

    exit_code = 2

    def __init__(self, problem: str, key: Key = ()) -> None:
        super().__init__(problem, key)
        self.problem = problem
        self.key = key

    def __str__(self) -> str:
        return f"{dotted_key(self.key)}: {self.problem}" if self.key else self.problem


class InputError(SpillflowError, ValueError):
    """The data is missing, unreadable, or holds a value that a step cannot take."""

    exit_code = 2


class MissingInputError(InputError):
    """The source's path matches no file."""


class QualityError(SpillflowError):
    """The data failed the quality gate."""

    exit_code = 3


def exception_chain(error: BaseException | None) -> Iterator[BaseException]:
    """`error`, what it was raised from, and so on."""
    while error is not None:
        yield error
        error = error.__cause__


def dotted_key(key: Key) -> str:
    """A place in the config as `--set` spells it: `transform.2.columns`."""
    return ".".join(map(str, key))


@contextmanager
def under_config_key(*key: str | int) -> Iterator[None]:
    """Places any `ConfigError` from this block under `key`."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(error.problem, (*key, *error.key)) from error.__cause__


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
