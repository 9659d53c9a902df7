"""`spillflow demo`."""

import argparse
import json
from pathlib import Path

from spillflow.cli import options
from spillflow.cli.run import run


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("demo", help="run the bundled pipeline on New York flights")
    parser.add_argument(
        "--folder", default="spillflow-demo", help="where the output goes (%(default)s)"
    )
    options.add_settings(parser)
    options.add_json(parser)
    parser.set_defaults(handler=_demo, date=None, force=True, refit=False)


def _demo(arguments: argparse.Namespace) -> None:
    from spillflow.config.layers import bundled_path

    arguments.file = str(bundled_path("pipelines", "flights.yaml"))
    output = Path(arguments.folder, "flights").absolute()
    arguments.set = [f"export.path={json.dumps(str(output))}", *arguments.set]
    run(arguments)
