"""A folder's pipelines as a graph: their order, a selection of them, and their one cluster."""

import graphlib
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spillflow.config.load import Pipeline
from spillflow.core.errors import ConfigError, suggest
from spillflow.core.urls import display_path
from spillflow.pipeline.dependencies import overlaps, places_read, places_written
from spillflow.pipeline.project import pipeline_files

LoadFile = Callable[[Path, Mapping[str, Any]], Pipeline]
"""Loads one file, with some more overrides on top of the run's."""


@dataclass(frozen=True)
class Dag:
    """The `pipelines` of a run by name, each after those that are `upstream` of it."""

    folder: Path
    pipelines: Mapping[str, Pipeline]
    upstream: Mapping[str, Sequence[str]]

    @property
    def name(self) -> str:
        """Names its runs and its deployment."""
        return self.folder.resolve().name


def load_dag(folder: Path, load: LoadFile, select: Sequence[str] | None = None) -> Dag:
    """Raises `ConfigError` for a bad file, a circle, or two writers, in all of the folder."""
    every = _load_all(pipeline_files(folder), load)
    require_distinct_names(every)
    require_known_variables(every)
    named = {each.config.name: each for each in every}
    _require_one_writer(every)
    reads = {name: places_read(each) for name, each in named.items()}
    writes = {name: places_written(each) for name, each in named.items()}
    upstream = {
        name: [
            other
            for other in named
            if other != name
            and any(itertools.starmap(overlaps, itertools.product(reads[name], writes[other])))
        ]
        for name in named
    }
    order = _in_order(upstream)
    chosen = _selected(select, upstream) if select else set(order)
    pipelines = _on_one_cluster({name: named[name] for name in order if name in chosen}, load)
    return Dag(folder, pipelines, {name: _nearest(name, upstream, chosen) for name in pipelines})


def _load_all(files: Iterable[Path], load: LoadFile) -> list[Pipeline]:
    loaded, problems = [], []
    for file in files:
        try:
            loaded.append(load(file, {}))
        except ConfigError as error:
            problems.append(str(error) if str(file) in str(error) else f"{file}: {error}")
    if problems:
        raise ConfigError("\n".join(problems))
    return loaded


def require_distinct_names(pipelines: Sequence[Pipeline]) -> None:
    """Raises if one pipeline would be taken for another."""
    seen: dict[str, Path] = {}
    for loaded in pipelines:
        name = loaded.config.name
        if seen.setdefault(name, loaded.path) != loaded.path:
            raise ConfigError(
                f"{seen[name]} and {loaded.path} are both named `{name}`. Set `name`."
            )


def known_variables(pipelines: Iterable[Pipeline]) -> set[str]:
    """Those that any of them declares or uses."""
    return {
        name
        for each in pipelines
        for name in each.layers.variables.values.keys() - each.unused_variables
    }


def require_known_variables(pipelines: Sequence[Pipeline]) -> None:
    """Raises if the run sets a variable that none of them declares or uses, which is a typo."""
    known = known_variables(pipelines)
    for name in sorted({name for each in pipelines for name in each.unused_variables} - known):
        raise ConfigError(
            f"No pipeline declares or uses the variable `{name}`. {suggest(name, sorted(known))}"
        )


def _require_one_writer(pipelines: Sequence[Pipeline]) -> None:
    written = [(each, place) for each in pipelines for place in places_written(each)]
    for (one, mine), (other, theirs) in itertools.combinations(written, 2):
        if one is not other and overlaps(mine, theirs):
            where = display_path(mine)
            if mine != theirs:
                where += f" and {display_path(theirs)}, of which one is inside the other"
            raise ConfigError(
                f"{one.path} and {other.path} both write {where}. An output has one writer: "
                "give each its own, or list both sources in one pipeline."
            )


def _in_order(upstream: Mapping[str, Sequence[str]]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter(upstream).static_order())
    except graphlib.CycleError as error:
        circle = " -> ".join(error.args[1])
        raise ConfigError(
            f"These pipelines form a circle, in which each reads what the one before writes: "
            f"{circle}. Change a source or an output, so that one of them can run first."
        ) from None


def _reachable(start: str, edges: Mapping[str, Sequence[str]]) -> set[str]:
    found, pending = {start}, [start]
    while pending:
        new = set(edges[pending.pop()]) - found
        found |= new
        pending += new
    return found


def _selected(select: Sequence[str], upstream: Mapping[str, Sequence[str]]) -> set[str]:
    downstream = {name: [n for n in upstream if name in upstream[n]] for name in upstream}
    chosen = set()
    for given in select:
        if given in upstream:
            chosen.add(given)
            continue
        name = given.removeprefix("+").removesuffix("+")
        if name not in upstream:
            raise ConfigError(f"The folder has no pipeline `{name}`. {suggest(name, upstream)}")
        chosen |= _reachable(name, upstream) if given.startswith("+") else set()
        chosen |= _reachable(name, downstream) if given.endswith("+") else set()
    return chosen


def _nearest(
    name: str, upstream: Mapping[str, Sequence[str]], chosen: Collection[str]
) -> list[str]:
    """The chosen pipelines that it reads, also by way of others that are left out."""
    edges = {each: () if each in chosen and each != name else upstream[each] for each in upstream}
    return sorted(each for each in _reachable(name, edges) - {name} if each in chosen)


def _on_one_cluster(pipelines: Mapping[str, Pipeline], load: LoadFile) -> dict[str, Pipeline]:
    """A key of `cluster` that one pipeline sets holds for all."""
    own = {
        name: each.config.cluster.model_dump(mode="json", exclude_unset=True)
        for name, each in pipelines.items()
    }
    shared: dict[str, tuple[Any, str]] = {}
    for name, settings in own.items():
        for key, value in settings.items():
            first, setter = shared.setdefault(key, (value, name))
            if first != value:
                raise ConfigError(
                    f"A folder runs on one cluster, but `cluster.{key}` is {first} in "
                    f"{pipelines[setter].path} and {value} in {pipelines[name].path}. Give them "
                    f"one value, there or with --set cluster.{key}=..."
                )
    on_one = {}
    for name, each in pipelines.items():
        more = {f"cluster.{k}": value for k, (value, _) in shared.items() if k not in own[name]}
        on_one[name] = load(each.path, more) if more else each
    return on_one
