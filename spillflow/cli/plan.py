"""`spillflow plan`."""

import argparse

from spillflow.cli import options


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("plan", help="check a pipeline, and show what `run` would do")
    parser.add_argument("file", metavar="FILE", help="the pipeline's YAML file")
    options.add_run_choices(parser)
    parser.set_defaults(handler=_plan)


def _plan(arguments: argparse.Namespace) -> None:
    from spillflow.pipeline.describe import describe_plan
    from spillflow.pipeline.plan import Idle, make_plan

    plan = make_plan(options.load(arguments), force=arguments.force, refit=arguments.refit)
    if isinstance(plan, Idle):
        print(plan.summary(), *(f"  Warning   {w}" for w in plan.warnings), sep="\n")
    else:
        print(describe_plan(plan))
