"""`spillflow preview`."""

import argparse
import sys

from spillflow.cli import options
from spillflow.core.startup import gc_paused

_ROWS_SHOWN = 20


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("preview", help="try the steps on the first rows, writing nothing")
    parser.add_argument("file", metavar="FILE", help="the pipeline's YAML file")
    parser.add_argument(
        "--rows", type=int, default=1000, metavar="N", help="how many to read (%(default)s)"
    )
    parser.add_argument("--step", type=int, metavar="N", help="stop after the first N steps")
    parser.add_argument("--output", metavar="NAME", help="go on with the steps of this output")
    parser.add_argument("--date", help="the day or time that {{ date }} stands for; default now")
    parser.add_argument(
        "--json", action="store_true", help="print one object a row, and the rest on stderr"
    )
    options.add_settings(parser, gpus=False)
    parser.set_defaults(handler=_preview)


def _preview(arguments: argparse.Namespace) -> None:
    with gc_paused():
        from spillflow.cli.stdout import terminal_width
        from spillflow.core.types import type_name
        from spillflow.pipeline.trial import preview
        from spillflow.sources.preview import grid, json_lines, printable

    rows, remarks = preview(
        options.load(arguments), arguments.rows, arguments.step, arguments.output
    )
    if arguments.json:
        print(*remarks, sep="\n", file=sys.stderr)
        escaped = (arguments.stdout.encoding or "").lower() != "utf-8"
        arguments.stdout.writelines(json_lines(rows, escaped))
        return
    kinds = ", ".join(f"{printable(each.name)} {type_name(each.type)}" for each in rows.schema)
    print(*grid(rows[:_ROWS_SHOWN], terminal_width()), sep="\n")
    shown = f", of which {_ROWS_SHOWN} are shown" if rows.num_rows > _ROWS_SHOWN else ""
    print(f"\n{rows.num_rows:,} rows{shown}: {kinds}", *remarks, sep="\n")
