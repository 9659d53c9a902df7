"""Credentials in `storage_options`: `{env: NAME}` and `{secret: block-name}`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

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
    """`values` with each reference under a `storage_options` replaced by what it names."""
    if not isinstance(values, dict):
        if "storage_options" in key and _is_credential(str(key[-1])) and isinstance(values, str):
            raise ConfigError(
                "A credential cannot be written in place, where run parameters and version "
                "control would keep it. Use {env: VARIABLE} or {secret: prefect-block-name}.",
                key,
            )
        return values
    # Directly under `storage_options`, `secret` is the name of one of S3's options.
    if "storage_options" in key[:-1] and list(values) in (["env"], ["secret"]):
        if not look_up:
            return values
        value = _look_up(*next(iter(values.items())), read_secret, key)
        if _is_credential(str(key[-1])) or "secret" in values:
            _remember(value)
        return value
    return {
        name: resolve_secrets(item, read_secret, look_up, (*key, name))
        for name, item in values.items()
    }


def _is_credential(name: str) -> bool:
    return any(word in name.lower() for word in ("secret", "token", "password", "key"))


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
