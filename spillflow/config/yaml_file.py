"""Reading YAML text into plain values, and finding the line of a key."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from spillflow.errors import ConfigError, Key, suggest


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


def parse_value(text: str) -> Any:
    """One YAML value, as given on a command line. What is not YAML is plain text."""
    try:
        return _parser().load(text)
    except (YAMLError, ValueError, TypeError):
        return text


def read_yaml(path: Path) -> YamlFile:
    """Raises `ConfigError`, with the line where there is one, unless the file holds a mapping."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = _parser().load(text)
    except FileNotFoundError:
        nearby = [str(other) for other in sorted(path.parent.glob("*.y*ml"))]
        hint = suggest(str(path), nearby) if nearby else "Check the path."
        raise ConfigError(f"There is no file {path}. {hint}") from None
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Put quotes around a path that holds {{ date }}." if "{{" in text else ""
        raise ConfigError(
            f"{path}:{line}: This is not valid YAML: {error.problem}.{hint}"
        ) from None
    except (OSError, ValueError, TypeError, YAMLError) as error:
        raise ConfigError(f"{path} cannot be read as YAML: {error}") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} should hold keys and values, such as `source:` and `export:`.")
    return YamlFile(path, text, values)
