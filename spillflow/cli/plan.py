"""`spillflow plan`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from spillflow.cli import options

if TYPE_CHECKING:
    from spillflow.pipeline.plan import AnyPlan, Idle


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("plan", help="check a pipeline, and show what `run` would do")
    options.add_target(parser)
    options.add_run_choices(parser)
    parser.set_defaults(handler=_plan)


def _plan(arguments: argparse.Namespace) -> int:
    from spillflow.cli.folder import plan_folder
    from spillflow.pipeline.plan import make_plan

    if options.is_folder(arguments):
        return plan_folder(arguments)
    loaded = options.load(arguments)
    print(describe(make_plan(loaded, force=arguments.force, refit=arguments.refit)))
    return 0


def describe(plan: AnyPlan | Idle) -> str:
    """What `run` would do. Raises `ConfigError` for a schedule that could not be deployed."""
    from spillflow.pipeline.describe import describe_plan
    from spillflow.pipeline.plan import Idle

    if plan.pipeline.config.schedule.cron is not None:
        from spillflow.tasks.schedules import require_valid_cron  # It imports Prefect.

        require_valid_cron(plan.pipeline)
    if isinstance(plan, Idle):
        return "\n".join([str(plan.summary()), *(f"  Warning   {w}" for w in plan.warnings)])
    return describe_plan(plan)
