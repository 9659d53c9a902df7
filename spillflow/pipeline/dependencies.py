"""Whether one pipeline reads what another writes, by their paths and tables."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import traverse_scope

from spillflow.config.load import Pipeline
from spillflow.config.matrix import MatrixConfig
from spillflow.config.source import SourceConfig
from spillflow.core.database import SQLITE, is_database_url
from spillflow.core.urls import is_url
from spillflow.sources.files import root_of

_UNKNOWN_DATABASE = "postgresql://#"
"""How a table's path starts on a machine that only deploys, and does not look its URL up."""


def places_read(pipeline: Pipeline) -> list[str]:
    """The paths, globs and tables of its sources, its `fitted_from` and its steps' files."""
    places: list[str] = []
    for config in (part.config for part in pipeline.outputs):
        if isinstance(config, MatrixConfig):
            for array in config.source.arrays.values():
                places += _of_source(array.table) if array.table else array.paths
            continue
        for source in (config.source, *config.sources.values()):
            places += _of_source(source)
        steps = [
            *config.transform,
            *(s for each in config.sources.values() for s in each.transform),
        ]
        places += [path for step in steps for path in step.operator.files()]
        places += filter(None, [config.fitted_from])
    return list(dict.fromkeys(map(_canonical, places)))


def places_written(pipeline: Pipeline) -> list[str]:
    """Its outputs, spelled as `places_read` spells them."""
    return [_canonical(part.config.export.path) for part in pipeline.outputs]


def _of_source(source: SourceConfig) -> list[str]:
    if source.query is None:
        return source.paths
    database = source.paths[0].rpartition("#")[0]
    dialect = "sqlite" if database.startswith(SQLITE) else "postgres"
    return [f"{database}#{table}" for table in _tables_in(source.query, dialect)]


def _tables_in(query: str, dialect: str) -> Iterator[str]:
    """In a query that only its database can parse, any word may be a table's name."""
    try:
        scopes = traverse_scope(sqlglot.parse_one(query, dialect))
    except SqlglotError:
        yield from re.findall(r"[\w.]+", query.replace('"', ""))
        return
    for table in (each for scope in scopes for each in scope.sources.values()):
        if isinstance(table, exp.Table) and table.name:
            yield ".".join(filter(None, [table.db, table.name]))


def _canonical(place: str) -> str:
    if is_database_url(place):
        database, _, table = place.rpartition("#")
        if database.startswith(SQLITE):
            database = SQLITE + os.path.realpath(database.removeprefix(SQLITE))
            return f"{database}#{unquote(table).casefold().removeprefix('main.')}"
        database = database.replace(":5432/", "/")
        return f"{database}#{unquote(table).casefold().removeprefix('public.')}"
    if is_url(place):
        return place.rstrip("/")
    root = root_of(place)
    return os.path.realpath(root or "/") + place[len(root) :].rstrip("/")


def overlaps(place: str, output: str) -> bool:
    """Whether that path, glob or table takes in the output, or some of it."""
    if is_database_url(place) or is_database_url(output):
        return place == output and not place.startswith(_UNKNOWN_DATABASE)
    for wanted, name in zip(place.split("/"), output.split("/"), strict=False):
        if wanted == "**":
            return True
        if wanted != name and not (wanted and name and Path(name).match(wanted)):
            return False
    return True
