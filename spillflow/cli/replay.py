"""`spillflow replay`."""

import argparse

from spillflow.cli import options


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("replay", help="add the quarantined rows that pass today's gate")
    parser.add_argument("file", metavar="FILE", help="the pipeline's YAML file")
    options.add_output(parser)
    parser.add_argument("--date", help="the day or time that {{ date }} stands for; default now")
    options.add_settings(parser)
    options.add_json(parser)
    parser.set_defaults(handler=_replay)


def _replay(arguments: argparse.Namespace) -> None:
    from spillflow.cli.logs import show_logs
    from spillflow.pipeline.replay.run import replay
    from spillflow.report.progress import Reporter

    loaded = options.load_output(arguments)
    show_logs()
    options.print_outcome(replay(loaded, Reporter()), arguments)
