"""The keys in nested config values, and those at which two of them differ."""

from collections.abc import Iterator, Mapping
from typing import Any

from spillflow.core.errors import Key

_ABSENT = object()


def leaves(value: Any, key: Key = (), *, into_lists: bool = True) -> Iterator[tuple[Key, Any]]:
    """Each value that holds no others, with its key."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from leaves(item, (*key, name), into_lists=into_lists)
    elif isinstance(value, list) and value and into_lists:
        for index, item in enumerate(value):
            yield from leaves(item, (*key, index))
    else:
        yield key, value


def steps_in(values: Mapping[str, Any]) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Each step with its key: the pipeline's own, its side sources' and its outputs'."""
    sections: dict[Key, Any] = {(): values}
    for group in ("sources", "outputs"):
        sections |= {(group, name): each for name, each in _entries(values.get(group)).items()}
    for key, section in sections.items():
        steps = section.get("transform") if isinstance(section, Mapping) else None
        for index, step in enumerate(steps if isinstance(steps, list) else ()):
            if isinstance(step, dict):
                yield (*key, "transform", index), step


def changed_keys(before: Any, after: Any, key: Key = ()) -> Iterator[Key]:
    """The deepest keys that were added, removed or changed. A list of another length is one."""
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            yield from changed_keys(*pair, (*key, index))
    elif _is_section(before) and _is_section(after) and (_entries(before) or _entries(after)):
        before, after = _entries(before), _entries(after)
        for name in before | after:
            pair = before.get(name, _ABSENT), after.get(name, _ABSENT)
            yield from changed_keys(*pair, (*key, name))
    elif type(before) is not type(after) or repr(before) != repr(after):  # NaN equals itself
        yield key


def _is_section(value: Any) -> bool:
    return isinstance(value, dict) or value is None or value is _ABSENT


def _entries(section: Any) -> dict[Any, Any]:
    return section if isinstance(section, dict) else {}
