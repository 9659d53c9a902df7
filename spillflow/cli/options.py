"""The options that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from spillflow.config.load import Pipeline

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_settings(parser: argparse.ArgumentParser, gpus: bool = True) -> None:
    """`--profile`, `--set`, `--var` and, unless the command has its own, `--gpus`."""
    parser.add_argument("--profile", help="settings that go under the file's own, such as cpu")
    if gpus:
        kinds = "a count (0 is the CPU), auto, or a list: 0,2"
        parser.add_argument("--gpus", metavar="N", help=kinds)
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override one setting, such as cluster.device_memory_limit=20GB",
    )
    parser.add_argument(
        "--var",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="set one of the pipeline's `vars`, such as region=us",
    )


def add_run_choices(parser: argparse.ArgumentParser) -> None:
    """What decides the work of one run."""
    add_settings(parser)
    parser.add_argument("--date", help="the day or time that {{ date }} stands for; default now")
    parser.add_argument("--force", action="store_true", help="process published inputs again")
    parser.add_argument("--refit", action="store_true", help="fit again and rebuild the output")


def add_json(parser: argparse.ArgumentParser) -> None:
    """`--json`, which also covers a failure."""
    parser.add_argument(
        "--json", action="store_true", dest="reports_json", help="print the outcome as JSON"
    )


def overrides_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """`--set`, `--gpus` and `--var` as overrides."""
    from spillflow.config.parameters import parse_variables, with_variables

    return with_variables(_settings_of(arguments), parse_variables(arguments.var))


def _settings_of(arguments: argparse.Namespace) -> dict[str, Any]:
    from spillflow.config.parameters import parse_assignments, with_gpus
    from spillflow.config.yaml_file import parse_value

    gpus = getattr(arguments, "gpus", None)
    if gpus is not None:
        gpus = parse_value(f"[{gpus}]" if "," in gpus and "[" not in gpus else gpus)
    return with_gpus(parse_assignments(arguments.set), gpus)


def default_parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    """`--profile`, `--set`, `--gpus` and `--var` as a deployment's default parameters."""
    from spillflow.config.parameters import parse_variables

    given = {
        "profile": arguments.profile,
        "overrides": _settings_of(arguments),
        "vars": parse_variables(arguments.var),
    }
    return {name: value for name, value in given.items() if value}


def load(
    arguments: argparse.Namespace,
    file: str | None = None,
    credentials: bool = True,
    more: Mapping[str, Any] | None = None,
) -> Pipeline:
    """The pipeline that the arguments name, with `more` overrides on top of theirs."""
    from spillflow.config.parameters import merge_overrides, parse_date
    from spillflow.pipeline.load import load_pipeline

    date = getattr(arguments, "date", None)
    return load_pipeline(
        file or arguments.file,
        profile=arguments.profile,
        overrides=merge_overrides(overrides_of(arguments), more or {}),
        date=parse_date(date) if date else None,
        read_secret=_read_secret,
        credentials=credentials,
    )


def _read_secret(name: str) -> Any:
    from spillflow.cli.server import ensure_server
    from spillflow.tasks.secrets import read_secret

    ensure_server()
    return read_secret(name)
