"""`spillflow test`."""

import argparse
from pathlib import Path

from spillflow.cli import options


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("test", help="run a project's rows-in, rows-out cases")
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="whose tests/*.yaml to run")
    options.add_settings(parser, gpus=False)
    parser.set_defaults(handler=_test)


def _test(arguments: argparse.Namespace) -> int:
    from spillflow.pipeline.cases import cases_in

    cases, failed = cases_in(arguments.folder), 0
    for case in cases:
        differences = case.differences(arguments.profile, options.overrides_of(arguments))
        failed += bool(differences)
        print(f"{'FAILED' if differences else 'passed'}  {case.label}")
        print(*(f"  {line}\n" for line in differences), sep="", end="")
    print(f"{len(cases) - failed} of {len(cases)} passed")
    return int(failed > 0)
