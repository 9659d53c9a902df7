"""A commented pipeline file from a profile. Every line of it holds for the profiled rows."""

import json
import math
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from spillflow.config.yaml_file import parse_value
from spillflow.core.database import SQLITE, passwords_in
from spillflow.core.types import type_name
from spillflow.core.urls import display_path, is_url
from spillflow.sources.files import root_of
from spillflow.sources.preview import printable
from spillflow.starter.json_schema import MODELINE
from spillflow.starter.profile import ColumnProfile, Profile

_WIDTH = 98
_BARE = re.compile(r"[A-Za-z_./][\w./*-]*", re.ASCII)
_LEAST_SHARE_FILLED = 0.5
_OVERRIDABLE = ["cluster.gpus", "cluster.*worker*", "cluster.*_limit", "cluster.rmm_*"]


def write_pipeline(profile: Profile, folder: Path) -> str:
    """The text of a pipeline file that is to be saved in `folder`."""
    pattern = profile.scan.source.paths[0]
    stem = os.path.basename(root_of(display_path(pattern))).partition(".")[0]
    stem = profile.scan.source.table or stem
    name = re.sub(r"[^\w-]+", "-", stem).strip("-_") or "pipeline"
    lines = [
        MODELINE,
        *_comment(f"Written by `spillflow init` from {profile.extent}. Paths start at this file."),
        f"name: {_yaml(name)}",
        "",
        *_source(profile, folder),
        "",
        *_validate(profile),
        "",
        *_transform(profile),
        "",
        "export:",
        f"  path: {_yaml(_export_path(pattern, folder, name))}",
        "",
        "run:",
        "  # The only keys that a run from Prefect's UI or API may set. --set is not limited.",
        f"  overridable: {_yaml(_OVERRIDABLE)}",
        "",
        "# A run takes every GPU that it finds, or else the CPU. To choose:",
        "# cluster: {gpus: 1}",
    ]
    return "\n".join(lines) + "\n"


def _yaml(value: Any) -> str:
    """A value on one line, in quotes unless it reads the same without them."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(k)}: {_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _BARE.fullmatch(value) and parse_value(value) == value:
        return value
    return '"' + printable(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def _comment(text: str, indent: str = "") -> list[str]:
    first, later = f"{indent}# ", f"{indent}#   "
    return textwrap.wrap(printable(text), _WIDTH, initial_indent=first, subsequent_indent=later)


def _lies_in(folder: Path, pattern: str) -> bool:
    return not is_url(pattern) and folder.resolve().is_relative_to(Path(root_of(pattern)).resolve())


def _export_path(pattern: str, folder: Path, name: str) -> str:
    """Beside the pipeline, unless the source's files are looked for there."""
    if not _lies_in(folder / "out" / name, pattern):
        return f"out/{name}"
    return os.path.relpath(f"{root_of(pattern)}-out", folder)


def _near(path: str, folder: Path) -> str:
    is_near = not is_url(path) and Path(path).is_relative_to(folder.parent)
    return os.path.relpath(path, folder) if is_near else path


def _database(url: str, folder: Path) -> Iterator[str]:
    if passwords_in(url):
        yield "  # The URL holds a password, and so is not saved here: put it in this variable."
        yield "  database: {env: DATABASE_URL}"
    elif url.startswith(SQLITE):
        yield f"  database: {_yaml(SQLITE + _near(url.removeprefix(SQLITE), folder))}"
    else:
        yield f"  database: {_yaml(url)}"


def _source(profile: Profile, folder: Path) -> Iterator[str]:
    source = profile.scan.source
    pattern = source.paths[0]
    if os.path.isdir(pattern) and _lies_in(folder, pattern):
        # This very file would be taken for data.
        pattern = os.path.join(pattern, "**", "*" + Path(profile.scan.files[0].path).suffix)
    yield "source:"
    if source.database is not None:
        yield from _database(source.database, folder)
    elif isinstance(source.catalog, str):
        yield f"  catalog: {_yaml(source.catalog)}"
    elif source.catalog is not None:
        yield "  # Its settings may hold credentials, and are not saved here: fill them in."
        yield "  catalog: {}"
    else:
        yield f"  path: {_yaml(display_path(_near(pattern, folder)))}"
    for key, value in source.model_dump(exclude={"path"}, exclude_unset=True).items():
        yield f"  {key}: {_yaml(value)}"
    if source.storage_options or display_path(pattern) != pattern:
        yield "  # Credentials are not saved here: add them under `storage_options`."
    if profile.guesses:
        yield "  # Guessed from the data. The key in brackets overrides a guess."
        for guess in profile.guesses:
            yield from _comment(f"- {guess}", "  ")
    yield "  # The columns. To hold a type steady, declare it: `dtypes: {column: type}`."
    for column in profile.columns:
        yield from _comment(f"- {column.name}: {_facts(column, profile.rows)}", "  ")


def _facts(column: ColumnProfile, rows: int) -> str:
    facts = [type_name(column.type)]
    if column.lowest is not None:
        facts.append(f"{column.lowest} to {column.highest}")
    if column.distinct is not None:
        facts.append(f"{column.distinct:,} distinct")
    if column.missing:
        facts.append(f"{column.missing:,} missing ({column.missing / rows:.1%})")
    return ", ".join(facts)


def _expect(name: str, **kwargs: Any) -> str:
    return f"    - {_yaml({'type': f'expect_{name}', 'kwargs': kwargs})}"


def _validate(profile: Profile) -> Iterator[str]:
    yield "validate:"
    yield "  # `fail` publishes nothing, `quarantine` sets bad rows aside, and `warn` only reports."
    if not profile.is_whole:
        yield "  # Only a sample was seen, so try these before you enforce them."
    yield f"  on_failure: {'fail' if profile.is_whole else 'warn'}"
    yield "  expectations:"
    yield _expect("table_row_count_to_be_between", min_value=min(1, profile.rows))
    groups: dict[str, list[str]] = {}
    for column in profile.columns if profile.rows else ():
        for reason, check, kwargs in _expectations(column, profile.rows):
            groups.setdefault(reason, []).append(_expect(check, column=column.name, **kwargs))
    for reason, lines in groups.items():
        yield f"    # {reason}"
        yield from lines


def _expectations(column: ColumnProfile, rows: int) -> Iterator[tuple[str, str, dict[str, Any]]]:
    filled = 1 - column.missing / rows
    if not column.missing:
        yield "Never missing.", "column_values_to_not_be_null", {}
    elif filled > _LEAST_SHARE_FILLED:
        mostly = (math.floor(filled * 20) - 1) / 20
        reason = "Sometimes missing; `mostly` leaves a margin."
        yield reason, "column_values_to_not_be_null", {"mostly": mostly}
    if column.role == "key":
        yield "Different in each row.", "column_values_to_be_unique", {}
    if column.values:
        yield "Only a few values.", "column_values_to_be_in_set", {"value_set": list(column.values)}
    if column.role == "measure" and column.lowest >= 0:
        yield "Never negative.", "column_values_to_be_between", {"min_value": 0}


def _step(reason: str, op: str, columns: Sequence[ColumnProfile], **options: Any) -> list[str]:
    if not columns:
        return []
    step = {"op": op, "columns": [column.name for column in columns], **options}
    if len(_yaml(step)) < _WIDTH - 4:
        return [f"  # {reason}", f"  - {_yaml(step)}"]
    rows = ["    columns: ["]
    for i, column in enumerate(columns):
        entry = _yaml(column.name) + ("]" if i == len(columns) - 1 else ", ")
        if len(rows[-1] + entry) > _WIDTH and i:
            rows[-1:] = [rows[-1].rstrip(), "      "]
        rows[-1] += entry
    rest = [f"    {key}: {_yaml(value)}" for key, value in options.items()]
    return [f"  # {reason}", f"  - op: {op}", *rows, *rest]


def _transform(profile: Profile) -> list[str]:
    measures = [column for column in profile.columns if column.role == "measure"]
    tailed = [column for column in measures if column.long_tail]
    categories = [column for column in profile.columns if column.role == "category"]
    gappy = [column for column in measures if column.missing]
    steps = [
        *_step("Categories become dense integer ids.", "categorify", categories, dtype="int32"),
        *_step("Missing numbers become 0.", "fill_missing", gappy, fill_val=0),
        *_step("The logarithm needs values from 0 up.", "clip", tailed, min_value=0),
        *_step("Long tails are drawn in, as ln(x + 1).", "log", tailed),
        *_step("Mean 0 and deviation 1.", "normalize", measures, out_dtype="float32"),
    ]
    return [
        "# Suggested steps, for training a model. Take out any column that should stay as it is,",
        "# such as the target: columns that no step names pass through.",
        *(["transform:", *steps] if steps else ["transform: []"]),
    ]
