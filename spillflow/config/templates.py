"""`{{ var.NAME }}` and `{{ env.NAME }}` in the values of a pipeline file or a profile."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from spillflow.config.sql_values import holds_sql
from spillflow.core.errors import ConfigError, Key, suggest

_REFERENCE = re.compile(r"\{\{\s*(?P<kind>var|env)\.(?P<name>\w+)\s*\}\}", re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def map_texts(values: Any, change: Callable[[str, Key], Any], key: Key = ()) -> Any:
    """A copy of nested values, with `change` of each text and its key."""
    if isinstance(values, dict):
        return {name: map_texts(item, change, (*key, name)) for name, item in values.items()}
    if isinstance(values, list):
        return [map_texts(item, change, (*key, i)) for i, item in enumerate(values)]
    return change(values, key) if isinstance(values, str) else values


class Variables:
    """A run's variables, and which of them have been `used`. One that is null is not set."""

    def __init__(self, values: Any) -> None:
        if not isinstance(values, dict):
            raise ConfigError("Should be a mapping of names to values.", ("vars",))
        for name, value in values.items():
            if not (isinstance(name, str) and _NAME.fullmatch(name)) or name == "date":
                problem = "A variable's name is letters, digits and `_`, and is not `date`."
                raise ConfigError(problem, ("vars", name))
            if any(isinstance(each, dict | list) for each in _as_list(value)):
                raise ConfigError("Should be one value, or a list of them.", ("vars", name))
        self.values: Mapping[str, Any] = values
        self.used: set[str] = set()

    def get(self, name: str, key: Key) -> Any:
        """The value, for the option at `key`."""
        if self.values.get(name) is None:
            hint = (
                "" if name in self.values or not self.values else f" {suggest(name, self.values)}"
            )
            raise ConfigError(
                f"The variable `{name}` is not set.{hint} Give it under `vars`, or with "
                f"--var {name}=VALUE.",
                key,
            )
        self.used.add(name)
        return self.values[name]


def _chooses_code(key: Key) -> bool:
    in_step = key[-3:-2] == ("transform",) and key[-1] in ("op", "function")
    return in_step or key[:2] in (("validate", "modules"), ("run", "overridable"))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def fill_references(values: Any, variables: Variables | None, key: Key = ()) -> Any:
    """The values with each reference replaced, once. One that is a whole value keeps its type.

    Without `variables`, as for their own values, only the environment can be read.
    """

    def fill(text: str, key: Key) -> Any:
        def value(found: re.Match[str]) -> Any:
            name = found["name"]
            if holds_sql(key):
                own = name if found["kind"] == "var" else "NAME"
                how = "" if found["kind"] == "var" else " Put it under `vars`."
                raise ConfigError(f"Nothing is pasted into SQL.{how} Write `${own}`.", key)
            if found["kind"] == "var" and _chooses_code(key):
                raise ConfigError("Whoever starts a run sets its variables, and no code.", key)
            if found["kind"] == "env":
                if name not in os.environ:
                    raise ConfigError(f"The environment variable {name} is not set.", key)
                return os.environ[name]
            if variables is None:
                raise ConfigError("A variable cannot read another.", key)
            return variables.get(name, key)

        def as_text(found: re.Match[str]) -> str:
            if isinstance(given := value(found), list):
                raise ConfigError(f"`{found['name']}` is a list, which must be a whole value.", key)
            return str(given).lower() if isinstance(given, bool) else str(given)

        whole = _REFERENCE.fullmatch(text)
        return value(whole) if whole else _REFERENCE.sub(as_text, text)

    return map_texts(values, fill, key)
