"""`spillflow schema`."""

import argparse

from spillflow.cli import options


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("schema", help="print the JSON Schema of a pipeline file")
    parser.set_defaults(handler=_schema)


def _schema(_: argparse.Namespace) -> None:
    from spillflow.starter.json_schema import schema_text

    print(schema_text(), end="")
