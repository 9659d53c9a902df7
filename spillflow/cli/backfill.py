"""`spillflow backfill`."""

import argparse
from pathlib import Path

from spillflow.cli import options
from spillflow.cli.preload import preload


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("backfill", help="run a pipeline for each day of a range")
    options.add_target(parser)
    parser.add_argument("--from", dest="start", required=True, metavar="DATE", help="the first")
    parser.add_argument("--to", dest="end", required=True, metavar="DATE", help="the last")
    parser.add_argument("--every", default="1d", help="the step, in h, d, w or mo (%(default)s)")
    parser.add_argument("--force", action="store_true", help="process published inputs again")
    options.add_settings(parser)
    options.add_json(parser)
    parser.set_defaults(handler=_backfill)


def _backfill(arguments: argparse.Namespace) -> None:
    preload(arguments)
    from spillflow.pipeline.backfill import backfill_dates

    if options.is_folder(arguments):
        pipelines = list(options.load_folder(arguments).pipelines.values())
    else:
        pipelines = [options.load(arguments)]
    backfill_dates(pipelines[0], arguments.start, arguments.end, arguments.every, pipelines[1:])

    from spillflow.cli.server import ensure_server
    from spillflow.flows.backfill import backfill

    ensure_server()
    outcome = backfill(
        config=str(Path(arguments.file).absolute()),
        start=arguments.start,
        end=arguments.end,
        every=arguments.every,
        profile=arguments.profile,
        overrides=options.overrides_of(arguments),
        force=arguments.force,
        select=arguments.select or None,
    )
    options.print_outcome(outcome, arguments)
