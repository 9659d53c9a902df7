"""Credentials in `storage_options`: `{env: NAME}` and `{secret: block-name}`."""

import os
from collections.abc import Callable
from typing import Any

from spillflow.errors import ConfigError, Key

_SHORTEST_SECRET = 4
_known: set[str] = set()


def redact(text: str) -> str:
    """`text` without any credential that this process has resolved or has in its environment."""
    ambient = (os.environ.get(name, "") for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
    for secret in sorted({*_known, *ambient}, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def resolve_secrets(values: Any, read_secret: Callable[[str], Any] | None, key: Key = ()) -> Any:
    """`values` with each reference under a `storage_options` replaced by what it names."""
    if not isinstance(values, dict):
        if "storage_options" in key and _is_credential(str(key[-1])) and isinstance(values, str):
            raise ConfigError(
                "A credential cannot be written in place, where run parameters and version "
                "control would keep it. Use {env: VARIABLE} or {secret: prefect-block-name}.",
                key,
            )
        return values
    if "storage_options" in key and list(values) in (["env"], ["secret"]):
        value = _look_up(*next(iter(values.items())), read_secret, key)
        _remember(value)
        return value
    return {name: resolve_secrets(item, read_secret, (*key, name)) for name, item in values.items()}


def _is_credential(name: str) -> bool:
    return any(word in name.lower() for word in ("secret", "token", "password", "account_key"))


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
