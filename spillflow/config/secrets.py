"""Credentials of stores, catalogs and databases: `{env: NAME}` and `{secret: block-name}`."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from spillflow.core.database import passwords_in
from spillflow.core.errors import ConfigError, Key, SpillflowError, exception_chain

_SHORTEST_SECRET = 8  # a shorter one, such as "test", would blot out ordinary words
_AMBIENT = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_known: set[str] = set()


def redact(text: str) -> str:
    """`text` without any credential that this process has resolved or has in its environment."""
    ambient = (os.environ.get(name, "") for name in _AMBIENT)
    for secret in sorted({*_known, *ambient}, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


@contextmanager
def without_secrets() -> Iterator[None]:
    """Replaces an error that quotes a credential, as some libraries' do, with one that does not."""
    try:
        yield
    except Exception as error:
        if all(redact(str(cause)) == str(cause) for cause in exception_chain(error)):
            raise
        kind = type(error) if isinstance(error, SpillflowError) else SpillflowError
        raise kind(redact(str(error))) from None


def resolve_secrets(
    values: Any, read_secret: Callable[[str], Any] | None, look_up: bool = True, key: Key = ()
) -> Any:
    """`values` with each reference to a credential replaced by what it names."""
    place = within_table_section(key)
    in_options = "storage_options" in key[:-1] or (place[:1] == ("catalog",) and len(place) > 1)
    if not (in_options or place == ("database",)):
        if not isinstance(values, dict):
            return values
    elif not isinstance(values, dict):
        logs_in = "storage_options" not in key and _passwords(str(values))
        if isinstance(values, str) and (_is_credential(key) or logs_in):
            raise ConfigError(
                "A credential cannot be written in place, where run parameters and version "
                "control would keep it. Use {env: VARIABLE} or {secret: prefect-block-name}.",
                key,
            )
        return values
    # Directly under `storage_options`, `secret` is the name of one of S3's options.
    elif list(values) in (["env"], ["secret"]):
        if not look_up:
            return values
        value = _look_up(*next(iter(values.items())), read_secret, key)
        if _is_credential(key) or ("secret" in values and place != ("database",)):
            _remember(value)
        _known.update(_passwords(value) if isinstance(value, str) else ())
        return value
    return {
        name: resolve_secrets(item, read_secret, look_up, (*key, name))
        for name, item in values.items()
    }


def within_table_section(key: Key) -> Key:
    """The part of a key below the section of a source or an export; empty if it is in none."""
    match key:
        case (
            ("source", "arrays", _, "table", *rest)
            | ("sources", _, *rest)
            | ("outputs", _, "export", *rest)
        ):
            return tuple(rest)
        case ("source" | "export", *rest):
            return tuple(rest)
    return ()


def _is_credential(key: Key) -> bool:
    words = ("secret", "token", "password", "key")
    is_login = key[-2:] == ("catalog", "credential")
    return is_login or any(word in str(key[-1]).lower() for word in words)


def _passwords(url: str) -> list[str]:
    """Those of a database's URL, and that of any other URL, such as a catalog's."""
    return [*passwords_in(url), *re.findall(r"://[^:/@]*:([^/@]+)@", url)]


def _remember(value: Any) -> None:
    if isinstance(value, dict):
        for item in value.values():
            _remember(item)
    elif isinstance(value, str):
        _known.add(value)


def _look_up(kind: str, name: str, read_secret: Callable[[str], Any] | None, key: Key) -> Any:
    if kind == "env":
        if name not in os.environ:
            raise ConfigError(f"The environment variable {name} is not set.", key)
        return os.environ[name]
    try:
        if read_secret is None:
            raise LookupError
        return read_secret(name)
    except LookupError:
        problem = f"Prefect has no Secret block named `{name}`. Create it under Blocks in the UI."
        raise ConfigError(problem, key) from None
