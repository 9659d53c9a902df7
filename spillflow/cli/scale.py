"""`spillflow scale`."""

from __future__ import annotations

import argparse
import gc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from spillflow.cli import options
from spillflow.core.errors import ConfigError

if TYPE_CHECKING:
    from spillflow.config.load import Pipeline
    from spillflow.scaling.study import Study

_T = TypeVar("_T")
_FOR_RUNS = ("spill_limits", "warmup", "repeats", "scratch", "profile", "set", "date")


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("scale", help="find how many GPUs a pipeline is worth")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("file", nargs="?", metavar="FILE", help="the pipeline's YAML file")
    what.add_argument("--rates", metavar="R,R", help="fit these throughputs, and run nothing")
    what.add_argument("--from", dest="saved", metavar="JSON", help="go over a saved study again")
    add = parser.add_argument
    add("--gpus", dest="counts", metavar="N,N", help="counts to try; default 1,2,4... up to all")
    add("--spill-limits", metavar="L,L", help="spill thresholds to try, such as 8GB,0.5")
    add("--warmup", type=int, metavar="N", help="untimed runs on each cluster (1)")
    add("--repeats", type=int, metavar="N", help="timed runs on each cluster (3)")
    add("--min-efficiency", type=float, metavar="E", help="that a recommended count has (0.7)")
    add("--link-speed", metavar="SIZE", help="what a worker can send a second, for the projection")
    add("--folder", help="for the JSON, plot and profile (spillflow-scaling/NAME)")
    add("--scratch", metavar="FOLDER", help="where the runs write; default in --folder")
    add("--date", help="the day or time that {{ date }} stands for; default now")
    options.add_settings(parser, gpus=False)
    options.add_json(parser)
    parser.set_defaults(handler=_scale)


def _listed(option: str, text: str | None, kind: Callable[[str], _T], like: str) -> list[_T] | None:
    if text is None:
        return None
    items = [item.strip() for item in text.split(",")]
    try:
        if all(items):
            return [kind(item) for item in items]
    except ValueError:
        pass
    raise ConfigError(f"{option} {text} should look like {option} {like}.")


def _scale(arguments: argparse.Namespace) -> None:
    from spillflow.scaling.analysis import MIN_EFFICIENCY, check_efficiency
    from spillflow.scaling.results import result_files
    from spillflow.scaling.table import render_text

    counts = _listed("--gpus", arguments.counts, int, "1,2,4,8")
    least = MIN_EFFICIENCY if arguments.min_efficiency is None else arguments.min_efficiency
    check_efficiency(least)
    study, folder = (_fit if arguments.file is None else _run)(arguments, counts, least)
    files = [(label, str(path)) for label, path in result_files(folder).items()]
    text = study.model_dump_json() if arguments.reports_json else render_text(study, files)
    print(text, file=arguments.stdout)


def _fit(
    arguments: argparse.Namespace, counts: list[int] | None, least: float
) -> tuple[Study, Path]:
    from spillflow.scaling.analysis import analyse, given_trials
    from spillflow.scaling.projection import parse_link_speed
    from spillflow.scaling.results import default_folder, write_results
    from spillflow.scaling.study import read_study

    for name in _FOR_RUNS:
        if getattr(arguments, name) not in (None, []):
            raise ConfigError(f"--{name.replace('_', '-')} needs a pipeline file to run.")
    rates = _listed("--rates", arguments.rates, float, "850,1525,2270")
    if rates is not None:
        if arguments.link_speed is not None:
            raise ConfigError("--link-speed needs the bytes of a study, and --rates has none.")
        study = analyse("figures", "gpu", given_trials(rates, counts), least)
        folder = default_folder(study.name)
    elif counts is not None:
        raise ConfigError("A saved study has its own counts. Remove --gpus.")
    else:
        saved = read_study(Path(arguments.saved))
        kept = saved.projection.link_speed if saved.projection else None
        speed = parse_link_speed(arguments.link_speed) or kept
        study = analyse(saved.name, saved.backend, saved.trials, least, saved.warnings, speed)
        folder = Path(arguments.saved).parent
    folder = Path(arguments.folder or folder).expanduser().absolute()
    write_results(study, folder)
    return study, folder


def _run(
    arguments: argparse.Namespace, counts: list[int] | None, least: float
) -> tuple[Study, Path]:
    """Checks every trial before Prefect is imported, so that a mistake costs no server."""
    from spillflow.scaling.design import design_study
    from spillflow.scaling.measure import check_repeats
    from spillflow.scaling.projection import parse_link_speed

    def load(more: Mapping[str, Any]) -> Pipeline:
        return options.load(arguments, more=more)

    warmup = 1 if arguments.warmup is None else arguments.warmup
    repeats = 3 if arguments.repeats is None else arguments.repeats
    check_repeats(warmup, repeats)
    parse_link_speed(arguments.link_speed)
    limits = _listed("--spill-limits", arguments.spill_limits, str, "8GB,0.5")
    design = design_study(load, counts, limits or (), arguments.folder, arguments.scratch)
    loaded = load({})

    from spillflow.cli.server import ensure_server
    from spillflow.flows.scale import scale

    ensure_server()
    # As in `spillflow run`, whose times these stand for.
    gc.freeze()
    study = scale(
        config=str(loaded.path.absolute()),
        counts=counts,
        spill_limits=limits,
        warmup=warmup,
        repeats=repeats,
        min_efficiency=least,
        folder=str(design.folder),
        scratch=str(design.scratch),
        profile=arguments.profile,
        overrides=options.overrides_of(arguments),
        date=loaded.date.isoformat(),
        link_speed=arguments.link_speed,
    )
    return study, design.folder
