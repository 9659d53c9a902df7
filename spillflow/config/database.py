"""The `database` key of `source` and `export`."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from pydantic import ValidationInfo

from spillflow.config.base import resolve_path
from spillflow.config.dates import has_date
from spillflow.core.database import SQLITE, place_of


def with_table_path(values: Mapping[str, Any], info: ValidationInfo) -> dict[str, Any]:
    """A section that has a `database`, with a `path` that names its table and holds no secret."""
    if "path" in values:
        raise ValueError("has both `path` and `database`. Remove one of them")
    url, context = values["database"], info.context or {}
    if isinstance(url, dict) and list(url) in (["env"], ["secret"]):
        url = "postgresql://"  # A machine that only deploys does not look it up.
    elif isinstance(url, str) and url.startswith(SQLITE):
        file = url.removeprefix(SQLITE)
        if values.get("cursor") and has_date(file):
            raise ValueError("a `cursor` follows one database, and this is another on each date")
        url = SQLITE + resolve_path(file, context.get("base", ""), context.get("date"))
    if not isinstance(url, str) or (place := place_of(url)) is None:
        raise ValueError(
            "`database` should look like sqlite:///shop.db or postgresql://user@host/name, with "
            "any `@` or `/` in a password percent-encoded"
        )
    table = quote(str(values.get("table") or "query"))
    return {**values, "database": url, "path": f"{place}#{table}"}
