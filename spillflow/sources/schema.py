"""One schema for a whole dataset: what the files have, what is declared, and what was there."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

import pyarrow as pa

from spillflow.config.source import SourceConfig
from spillflow.config.source_types import parse_type
from spillflow.core.errors import ConfigError, InputError, suggest
from spillflow.core.types import type_name
from spillflow.core.urls import display_path
from spillflow.sources.limits import MOST_COLUMNS, MOST_NESTING
from spillflow.sources.types import canonical, depth, widen

Types = dict[str, pa.DataType]
_MOST_NAMES_SHOWN = 4


def abbreviate_names(names: Collection[str]) -> str:
    """A few of `names`, for a message."""
    first = ", ".join(f"`{name}`" for name in list(names)[:_MOST_NAMES_SHOWN])
    hidden = len(names) - _MOST_NAMES_SHOWN
    return f"{first} and {hidden} more" if hidden > 0 else first


def require_few_columns(count: int, path: str) -> None:
    """Refuses a table that is wider than the limit."""
    if count > MOST_COLUMNS:
        raise InputError(
            f"{display_path(path)} has {count:,} columns. The limit is {MOST_COLUMNS:,}."
        )


def file_types(schema: pa.Schema, path: str) -> Types:
    """The canonical type of each column of one file."""
    require_few_columns(len(schema), path)
    for name, count in Counter(schema.names).items():
        if count > 1:
            raise InputError(f"{display_path(path)} has {count} columns named `{name}`.")
    types = {}
    for field in schema:
        try:
            types[field.name] = canonical(field.type)
            if depth(types[field.name]) > MOST_NESTING:
                raise ValueError(f"is nested deeper than the limit of {MOST_NESTING} levels")
        except ValueError as error:
            raise InputError(f"Column `{field.name}` of {display_path(path)} {error}.") from None
    return types


def declared_types(source: SourceConfig, names: Collection[str]) -> Types:
    """The declared type of each of `names` that has one. A name wins over a pattern."""
    patterns = {"*": source.dtypes} if isinstance(source.dtypes, str) else source.dtypes
    types: Types = {}
    for pattern, text in patterns.items():
        kind = parse_type(text)
        if pattern in names:
            types[pattern] = kind
        else:
            for name in names:
                if fnmatchcase(name, pattern):
                    types.setdefault(name, kind)
    return types


def require_declared_columns(
    source: SourceConfig, names: Collection[str], previous: pa.Schema | None
) -> None:
    """Refuses a declared type that applies to no column, which is most likely a typo."""
    names = [*names, *(() if previous is None else previous.names)]
    for pattern in () if isinstance(source.dtypes, str) else source.dtypes:
        if pattern not in names and not any(fnmatchcase(name, pattern) for name in names):
            raise ConfigError(
                f"source.dtypes: there is no column `{pattern}`. {suggest(pattern, names)}"
            )


def unify(files: Iterable[tuple[str, Types]], declared: Types) -> tuple[Types, list[str]]:
    """Each column's type over all `(path, types)`, and a remark on those that had to widen."""
    merged: Types = {}
    origins: dict[str, dict[pa.DataType, str]] = {}
    for path, types in files:
        for name, kind in types.items():
            seen = origins.setdefault(name, {})
            wide = declared[name] if name in declared else widen(merged.get(name, kind), kind)
            if wide is None:
                other = next((k for k in seen if widen(k, kind) is None), next(iter(seen)))
                raise InputError(
                    f"Column `{name}` is {type_name(other)} in {display_path(seen[other])} but "
                    f"{type_name(kind)} in {display_path(path)}. Declare one type for it under "
                    "`dtypes`."
                )
            merged[name] = wide
            seen.setdefault(kind, path)
        require_few_columns(len(merged), path)
    widened: dict[str, list[str]] = {}
    for name, seen in origins.items():
        if len(seen) > 1 and name not in declared:
            change = f"{' or '.join(map(type_name, seen))} by file, read as "
            widened.setdefault(change + type_name(merged[name]), []).append(name)
    return merged, [
        f"{abbreviate_names(names)}: {change} (`dtypes`)" for change, names in widened.items()
    ]


def absent_columns(source: SourceConfig, files: Sequence[tuple[str, Collection[str]]]) -> list[str]:
    """Applies `missing_columns` to the `(path, names)` of a dataset's files, and remarks on it."""
    holders: dict[str, str] = {}
    for path, names in files:
        if holders and names and not any(name in holders for name in names):
            raise InputError(
                f"{display_path(path)} has no column in common with {display_path(files[0][0])}: "
                f"it has {abbreviate_names(names)}. Narrow `path` to the files of one table."
            )
        holders.update({name: path for name in names if name not in holders})
    for path, names in files:
        if absent := [name for name in holders if name not in names]:
            if source.missing_columns == "fail":
                raise InputError(
                    f"{display_path(path)} lacks {abbreviate_names(absent)}, which "
                    f"{display_path(holders[absent[0]])} has. Set `missing_columns: fill` to read "
                    "that as null."
                )
            return [
                f"{abbreviate_names(absent)}: null in files that lack it, such as "
                f"{display_path(path)} (`missing_columns`)"
            ]
    return []


def evolve_schema(
    source: SourceConfig, types: Mapping[str, pa.DataType], previous: pa.Schema | None
) -> tuple[pa.Schema, list[str]]:
    """The schema after the policies for columns that came or went since the last run."""
    if previous is None:
        return pa.schema(types.items()), []
    before = dict(zip(previous.names, previous.types, strict=True))
    new = [name for name in types if name not in before]
    gone = [name for name in before if name not in types]
    if types and len(new) == len(types):
        raise InputError(
            "The source has none of the columns of the last published run: it has "
            f"{abbreviate_names(new)}. If that is intended, run with --refit."
        )
    if new and source.new_columns == "fail":
        raise InputError(
            f"The source has {abbreviate_names(new)}, which the last published run did not. "
            "Set `new_columns` to `add` or `ignore`."
        )
    if gone and source.missing_columns == "fail":
        raise InputError(
            f"The source lacks {abbreviate_names(gone)}, which the last published run had. "
            "Set `missing_columns: fill` to read that as null."
        )
    remarks = []
    if new:
        outcome = "added" if source.new_columns == "add" else "ignored"
        remarks.append(
            f"{abbreviate_names(new)}: new since the last run, and {outcome} (`new_columns`)"
        )
    if gone:
        remarks.append(
            f"{abbreviate_names(gone)}: gone since the last run, so null (`missing_columns`)"
        )
    kept = {n: k for n, k in types.items() if n in before or source.new_columns == "add"}
    kept |= {name: before[name] for name in kept if name in before and kept[name] == pa.null()}
    absent = {name: before[name] for name in gone}
    return pa.schema((kept | absent | declared_types(source, gone)).items()), remarks
