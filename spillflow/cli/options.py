"""The options that several commands share."""

from __future__ import annotations

import argparse
import datetime as dt
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from spillflow.core.errors import ConfigError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from spillflow.config.load import Pipeline
    from spillflow.pipeline.dag import Dag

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


def add_target(parser: argparse.ArgumentParser) -> None:
    """A pipeline file, or a folder of them with `--select`."""
    parser.add_argument(
        "file", metavar="FILE", help="the pipeline's YAML file, or a folder of them"
    )
    add_select(parser)


def add_select(parser: argparse.ArgumentParser) -> None:
    """`--select`, for a folder."""
    parser.add_argument(
        "--select",
        action="append",
        default=[],
        metavar="NAME",
        help="in a folder: this pipeline; NAME+ adds what depends on it, +NAME what it depends on",
    )


def add_output(parser: argparse.ArgumentParser) -> None:
    """`--output`, for a command that is about one."""
    parser.add_argument("--output", metavar="NAME", help="which one, in a file with several")


def print_outcome(summary: BaseModel, arguments: argparse.Namespace) -> None:
    """As text, or as `--json` asks."""
    print(summary.model_dump_json() if arguments.reports_json else summary, file=arguments.stdout)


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
        "select": arguments.select,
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
    from spillflow.pipeline.dag import require_known_variables

    if getattr(arguments, "select", None):
        raise ConfigError("--select chooses among a folder's pipelines, and this is a file.")
    loaded = _load(arguments, file, credentials, more)
    require_known_variables([loaded])
    return loaded


def load_output(arguments: argparse.Namespace) -> Pipeline:
    """The pipeline of the one output that the arguments mean."""
    loaded = load(arguments)
    if arguments.output is not None:
        return loaded.output(arguments.output)
    if len(loaded.outputs) > 1:
        names = ", ".join(f"`{each.output_name}`" for each in loaded.outputs)
        raise ConfigError(f"{loaded.path} has several outputs. Choose with --output: {names}.")
    return loaded.outputs[0]


def is_folder(arguments: argparse.Namespace) -> bool:
    """Whether they name a folder of pipelines."""
    return Path(arguments.file).is_dir()


def load_folder(
    arguments: argparse.Namespace, folder: str | None = None, credentials: bool = True
) -> Dag:
    """The folder's chosen pipelines. Sets `arguments.date`, which they must all agree on."""
    from spillflow.pipeline.dag import load_dag

    arguments.date = getattr(arguments, "date", None) or dt.datetime.now(dt.UTC).isoformat()
    return load_dag(
        Path(folder or arguments.file).absolute(),
        lambda file, more: _load(arguments, str(file), credentials, more),
        arguments.select,
    )


def load_to_deploy(arguments: argparse.Namespace) -> list[Pipeline | Dag]:
    """Each of the files and folders, without looking a credential up."""
    from spillflow.pipeline.dag import require_known_variables

    folders = [each for each in arguments.files if Path(each).is_dir()]
    if arguments.select and not folders:
        raise ConfigError("--select chooses among a folder's pipelines, and no folder is given.")
    files = [_load(arguments, each, False, {}) for each in arguments.files if each not in folders]
    dags = [load_folder(arguments, each, credentials=False) for each in folders]
    if not dags:  # Each folder has been checked, and has a use for all of them.
        require_known_variables(files)
    return [*files, *dags]


def _load(
    arguments: argparse.Namespace,
    file: str | None,
    credentials: bool,
    more: Mapping[str, Any] | None,
) -> Pipeline:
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
