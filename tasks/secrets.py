"""Prefect Secret blocks, as the config loader wants them."""

from typing import Any

from prefect.blocks.system import Secret


def read_secret(name: str) -> Any:
    """The block's value. Raises `LookupError` if there is no such block."""
    try:
        block: Any = Secret.load(name)
    except ValueError:
        raise LookupError(name) from None
    return block.get()
