"""A source that is given on the command line, as `peek` and `init` take it."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from spillflow.core.errors import ConfigError, suggest

if TYPE_CHECKING:
    from spillflow.config.source import SourceConfig


def add_source(parser: argparse.ArgumentParser, metavar: str) -> None:
    """The path, and `--set` for the other keys of `source`."""
    parser.add_argument("path", metavar=metavar, help="a file, folder, URL, or glob in quotes")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a key of `source`, such as date_order=dmy or dtypes.zip=string",
    )


def source_of(arguments: argparse.Namespace) -> SourceConfig:
    """Raises `ConfigError` for an option that `source` does not take."""
    from pydantic import ValidationError

    from spillflow.config.source import SourceConfig

    try:
        return SourceConfig.model_validate({"path": arguments.path, **_options(arguments.set)})
    except ValidationError as error:
        first = error.errors()[-1]
        key = str(first["loc"][0]) if first["loc"] else ""
        if first["type"] == "extra_forbidden":
            problem = f"There is no such key. {suggest(key, SourceConfig.model_fields)}"
        else:
            own = next((each for each in error.errors() if each["type"] == "value_error"), first)
            problem = own["msg"].removeprefix("Value error, ")
        raise ConfigError(f"--set {key}".rstrip() + f": {problem}") from None


def _options(assignments: list[str]) -> dict[str, Any]:
    from spillflow.config.yaml_file import parse_value

    options: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.removeprefix("source.").partition("=")
        if not equals:
            raise ConfigError(f"--set {assignment} should look like --set encoding=utf-8.")
        # Marks such as | and - mean something else in YAML.
        value = text if len(text) < 2 and not text.isdigit() else parse_value(text)
        key, dot, inner = key.partition(".")
        if key in ("names", "null_values") and not isinstance(value, list):
            value = text.removeprefix("[").removesuffix("]").split(",")
        if dot:
            earlier = options.get(key, {})
            value = {**(earlier if isinstance(earlier, dict) else {"*": earlier}), inner: value}
        options[key] = value
    return options
