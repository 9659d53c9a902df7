"""Reading YAML text into plain values, and finding the line of a key."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.nodes import MappingNode, SequenceNode

from spillflow.core.errors import ConfigError, Key, suggest

MOST_BYTES = 2**20
MOST_VALUES = 200_000
MOST_DEPTH = 32
_CHARACTERS_A_VALUE = 100
_CURLY_QUOTES = re.compile(
    r"^[ -]*(?:\w+: +)?[\u201c\u201e\u2018][^\n]*[\u201c\u201d\u2019] *$", re.MULTILINE
)
_HINTS = [
    (r"^```", "Remove the ``` lines."),
    (r"^ *\t", "Indent with spaces, not tabs."),
    (r"^ *\xa0|:\xa0", "Replace the no-break spaces with plain ones."),
    (r": +\"[A-Za-z]:\\", "Put a path with backslashes in single quotes."),
    (r"\{\{", "Put quotes around a value that holds {{ date }} or the like."),
    (r"[:,\[] *\*", "Put quotes around a value that starts with *."),
    (r"^ *\w+:[^\s/]", "Put a space after each key's colon."),
]


class _LimitError(MarkedYAMLError):
    pass


@dataclass(frozen=True)
class YamlFile:
    """A file's top-level mapping. YAML 1.2 applies, so `no` and `on` are text."""

    path: Path
    text: str
    values: dict[str, Any]

    def line_of(self, key: Key) -> tuple[int, int]:
        """How many parts of `key` the file has, and the line of the last of them."""
        node, depth, line = _parser().compose(self.text), 0, 1
        for part in key:
            if isinstance(node, MappingNode):
                found = [pair for pair in node.value if pair[0].value == str(part)]
            elif isinstance(node, SequenceNode) and isinstance(part, int):
                found = [(item, item) for item in node.value[part : part + 1]]
            else:
                found = []
            if not found:
                break
            node, depth, line = found[0][1], depth + 1, found[0][0].start_mark.line + 1
        return depth, line


def _parser() -> YAML:
    return YAML(typ="safe", pure=True)


def _load(text: str) -> Any:
    _check_size(text)
    return _parser().load(text)


def _check_size(text: str) -> None:
    """Counts values as aliases would expand them, without expanding any."""
    sizes: dict[str, float] = {}
    opened: list[tuple[str | None, float]] = []
    count = 0.0
    for event in _parser().parse(text):
        if isinstance(event, AliasEvent):
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor or ""] = count - before
        elif isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, count))
            # An alias to a collection that is still open would repeat without end.
            sizes[event.anchor or ""] = math.inf
            count += 1
        elif isinstance(event, ScalarEvent):
            sizes[event.anchor or ""] = 1 + len(event.value) // _CHARACTERS_A_VALUE
            count += sizes[event.anchor or ""]
        if count > MOST_VALUES:
            problem = f"it has more than the limit of {MOST_VALUES:,} values, aliases expanded"
            raise _LimitError(problem=problem, problem_mark=event.start_mark)
        if len(opened) > MOST_DEPTH:
            problem = f"it is nested deeper than the limit of {MOST_DEPTH} levels"
            raise _LimitError(problem=problem, problem_mark=event.start_mark)


def parse_value(text: str) -> Any:
    """One YAML value, as given on a command line. What is not YAML is plain text."""
    try:
        return _load(text)
    except (YAMLError, ValueError, TypeError):
        return text


def read_yaml(path: Path) -> YamlFile:
    """Raises `ConfigError`, with the line where there is one, unless the file holds a mapping."""
    text = _read_text(path)
    try:
        values = _load(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        if isinstance(error, _LimitError):
            raise ConfigError(f"{path}:{line}: This file is refused: {error.problem}.") from None
        problem = " ".join(filter(None, [error.context, error.problem]))
        raise ConfigError(
            f"{path}:{line}: This is not valid YAML: {problem}.{_hint(text)}"
        ) from None
    except (ValueError, TypeError, YAMLError) as error:
        raise ConfigError(f"{path} cannot be read as YAML: {error}{_hint(text)}") from None
    if not isinstance(values, dict):
        raise ConfigError(
            f"{path} should hold keys and values, such as `source:` and `export:`.{_hint(text)}"
        )
    return YamlFile(path, text, values)


def _read_text(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MOST_BYTES + 1)
    except FileNotFoundError:
        nearby = [str(other) for other in sorted(path.parent.glob("*.y*ml"))]
        hint = suggest(str(path), nearby) if nearby else "Check the path."
        raise ConfigError(f"There is no file {path}. {hint}") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > MOST_BYTES:
        raise ConfigError(
            f"{path} is larger than the limit of {MOST_BYTES // 2**20} MiB for a pipeline file. "
            "If it is data, `spillflow init` writes a pipeline for it."
        )
    # YAML tells its encodings apart as JSON does: by a byte-order mark, or by where NULs lie.
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path}:{line}: This is not {encoding.upper()}. Save it as UTF-8."
        ) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if found := _CURLY_QUOTES.search(text):
        line = text.count("\n", 0, found.end()) + 1
        raise ConfigError(
            f"{path}:{line}: This has curly quotes, which YAML would keep as part of the value. "
            "Use straight ones."
        )
    return text


def _hint(text: str) -> str:
    return next((f" {hint}" for sign, hint in _HINTS if re.search(sign, text, re.MULTILINE)), "")
