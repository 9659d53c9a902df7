"""Finding the pipeline files of a folder."""

import os
import re
from pathlib import Path

from spillflow.config.yaml_file import read_yaml
from spillflow.core.delta import LOG_FOLDER
from spillflow.core.errors import ConfigError
from spillflow.sinks.manifest import SIDE_FOLDER

_RESERVED_FOLDERS = ("tests", "profiles")
_FOREIGN_MARKERS = {SIDE_FOLDER, LOG_FOLDER, "pyvenv.cfg"}
"""A folder that holds one of these is an output, a table or a Python environment."""
_PIPELINE_KEYS = ("source", "transform", "export")
_PIPELINE_LINE = re.compile(rf'^(?:{"|".join(_PIPELINE_KEYS)}) *:|^\s*\{{\s*"', re.MULTILINE)


def pipeline_files(folder: Path) -> list[Path]:
    """The pipeline files in `folder` and below it, sorted. Raises `ConfigError` if it has none."""
    if not folder.is_dir():
        raise ConfigError(f"{folder} is no folder.")
    found = []
    for name, folders, files in os.walk(folder):
        here = Path(name)
        if here != folder and _FOREIGN_MARKERS.intersection([*folders, *files]):
            folders.clear()
            continue
        folders[:] = [each for each in folders if _is_shown(each) and each not in _RESERVED_FOLDERS]
        named = (here / each for each in files if _is_shown(each))
        found += [path for path in named if path.suffix in (".yaml", ".yml") and _is_pipeline(path)]
    if not found:
        raise ConfigError(
            f"{folder} holds no pipeline, which is a YAML file with `source`, `transform` or "
            "`export`. Files in `tests/` and `profiles/`, and names that start with `.` or `_`, "
            "do not count."
        )
    return sorted(found)


def _is_shown(name: str) -> bool:
    return not name.startswith((".", "_"))


def _is_pipeline(path: Path) -> bool:
    """A broken pipeline counts, so that loading it fails the command and it is not left out."""
    try:
        return any(key in read_yaml(path).values for key in _PIPELINE_KEYS)
    except ConfigError:
        try:
            return bool(_PIPELINE_LINE.search(path.read_text("utf-8-sig", "replace")))
        except OSError:
            return True
