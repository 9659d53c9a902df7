"""Pydantic's validation errors in the pipeline author's terms."""

import types
import typing
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from spillflow.config.keys import steps_in
from spillflow.config.pipeline import StepParser, TablesConfig, is_operational
from spillflow.core.errors import ConfigError, Key, suggest

_EXPECTED = {
    "model_type": "should be a mapping of keys to values",
    "dict_type": "should be a mapping of keys to values",
    "list_type": "should be a list",
    "string_type": "should be text",
}


def explain(
    error: ValidationError, model: type[BaseModel], values: Any, steps: StepParser | None = None
) -> list[ConfigError]:
    """One error for each place that is wrong."""
    by_key: dict[Key, list[ErrorDetails]] = {}
    found = error.errors(include_url=False)
    for detail in sorted(found, key=lambda each: any(map(is_operational, each["loc"][:1]))):
        by_key.setdefault(_place(detail, values), []).append(detail)
    # Where one branch of a union got further into the value, the others' complaints are noise.
    for key in list(by_key):
        if any(other[: len(key)] == key and other != key for other in by_key):
            del by_key[key]
    keys_at = partial(_keys_at, model, values, steps)
    problems = {key: _problem(key, details, keys_at) for key, details in by_key.items()}
    return [
        ConfigError(problem, key)
        for key, problem in problems.items()
        if not _is_misspelt(key, problems)
    ]


def _is_misspelt(key: Key, problems: dict[Key, str]) -> bool:
    """Whether `key` is missing only because a neighbour is a misspelling of it."""
    offer = f"Did you mean `{key[-1]}`?" if key else ""
    neighbours = (problem for other, problem in problems.items() if other[:-1] == key[:-1])
    return problems[key].startswith("Is required") and any(offer in text for text in neighbours)


def _place(detail: ErrorDetails, values: Any) -> Key:
    """The error's location, without the labels that Pydantic gives to a union's branches."""
    key: list[str | int] = []
    for part in detail["loc"]:
        if (isinstance(values, dict) and part in values) or (
            isinstance(values, list) and isinstance(part, int)
        ):
            key.append(part)
            values = values[part]  # type: ignore[index]
    if detail["type"] == "missing":
        key.append(detail["loc"][-1])
    return tuple(key)


def _problem(key: Key, details: list[ErrorDetails], keys_at: Callable[[Key], list[str]]) -> str:
    first = details[0]
    if first["type"] == "missing":
        return "Is required, but missing."
    if first["type"] == "extra_forbidden":
        return f"There is no such key. {suggest(str(key[-1]), keys_at(key[:-1]))}"
    own = [detail for detail in details if detail["type"] == "value_error"]
    if own:
        return _sentence(own[0]["msg"].removeprefix("Value error, "))
    wants = [
        _EXPECTED.get(detail["type"], detail["msg"].removeprefix("Input ")) for detail in details
    ]
    given = first["input"]
    shown = "is empty" if given is None else f"is {given!r}"
    if {"storage_options", "catalog", "database"} & set(key) or isinstance(given, dict | list):
        return _sentence(", or ".join(dict.fromkeys(wants)))
    return _sentence(f"{shown}, but {', or '.join(dict.fromkeys(wants))}")


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:] + ("" if text[-1] in ".?" else ".")


def _classes_in(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, type) and not isinstance(annotation, types.GenericAlias):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _classes_in(argument)


def _keys_at(model: type[BaseModel], values: Any, steps: StepParser | None, key: Key) -> list[str]:
    """The keys that the mapping at `key` may have."""
    if steps and issubclass(model, TablesConfig):
        for place, step in steps_in(values):
            if key[: len(place)] == place:
                return steps.allowed_keys(step)
    for part in key:
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        inner = list(_classes_in(fields[part].annotation)) if part in fields else []
        model = next((each for each in inner if issubclass(each, BaseModel)), model)
    return [field.alias or name for name, field in model.model_fields.items()]
