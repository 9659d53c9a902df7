"""`spillflow peek`."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile

from spillflow.cli import options
from spillflow.cli.source_options import add_source, source_of
from spillflow.cli.stdout import terminal_width

_PART_BYTES = 2**25


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("peek", help="show the schema, first rows and guesses of data")
    add_source(parser, "PATH")
    parser.add_argument("--rows", type=int, default=10, metavar="N", help="how many; default 10")
    parser.add_argument("--all", action="store_true", help="confirm the types, and show every row")
    parser.add_argument(
        "--json", action="store_true", help="print one object a row, and the rest on stderr"
    )
    parser.set_defaults(handler=_peek)


def _peek(arguments: argparse.Namespace) -> None:
    try:
        _show(arguments)
        arguments.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), arguments.stdout.fileno())


def _show(arguments: argparse.Namespace) -> None:
    from spillflow.sources import open_source, preview

    found = open_source(source_of(arguments))
    if arguments.all:
        from spillflow.engine import Executor

        executor = Executor("cpu", part_size=_PART_BYTES)
        with tempfile.TemporaryDirectory() as quarantine:
            opened = found.open(executor, quarantine=quarantine)
        summary, tables = preview.describe(found, opened), preview.iter_partitions(opened)
    else:
        summary, tables = preview.describe(found), iter([found.head(max(0, arguments.rows))])

    if arguments.json:
        print(summary, file=sys.stderr)
        escaped = (arguments.stdout.encoding or "").lower() != "utf-8"
        for table in tables:
            arguments.stdout.writelines(preview.json_lines(table, escaped))
    else:
        print(summary)
        for table in tables:
            print("", *preview.grid(table, None if arguments.all else terminal_width()), sep="\n")
