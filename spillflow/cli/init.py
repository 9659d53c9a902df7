"""`spillflow init`."""

import argparse
import shlex
from pathlib import Path

from spillflow.cli import options
from spillflow.cli.source_options import add_source, source_of
from spillflow.core.errors import ConfigError


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("init", help="profile data, and write a pipeline for it")
    add_source(parser, "DATA")
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="pipeline.yaml", help="default: pipeline.yaml"
    )
    parser.add_argument("--force", action="store_true", help="replace the file if it exists")
    parser.set_defaults(handler=_init)


def _init(arguments: argparse.Namespace) -> None:
    from spillflow.starter import profile_source, write_pipeline
    from spillflow.starter.json_schema import SCHEMA_FILE, schema_text

    path = Path(arguments.output)
    if path.exists() and not arguments.force:
        raise ConfigError(f"{path} exists. Name another file with --output, or use --force.")
    profile = profile_source(source_of(arguments))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(write_pipeline(profile, path.absolute().parent), encoding="utf-8")
        path.with_name(SCHEMA_FILE).write_text(schema_text(), encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from error
    print(f"Wrote {path}, from {profile.extent}. Look it over, and then:")
    print(f"  spillflow run {shlex.quote(str(path))}")
