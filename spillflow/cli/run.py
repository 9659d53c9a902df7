"""`spillflow run`."""

import argparse
from functools import partial
from importlib import import_module

from spillflow.cli import options
from spillflow.cli.folder import run_folder
from spillflow.cli.preload import preload
from spillflow.core.startup import gc_paused


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser(
        "run", help="run a pipeline, or a folder of them, as a Prefect flow"
    )
    options.add_target(parser)
    options.add_run_choices(parser)
    options.add_json(parser)
    parser.set_defaults(handler=run)


def run(arguments: argparse.Namespace) -> None:
    """Plans before the flow begins, so that a mistake costs no server and no cluster."""
    with gc_paused():
        preload(arguments)
    if options.is_folder(arguments):
        run_folder(arguments)
        return
    with gc_paused():
        from spillflow.cli.logs import show_logs
        from spillflow.pipeline.head_start import head_start
        from spillflow.pipeline.plan import Idle
        from spillflow.pipeline.session import finish_idle_run, plan_with_retries
        from spillflow.pipeline.tracking import RunTracker
        from spillflow.quality.gx_process import while_gx_imports
        from spillflow.report.progress import Reporter

    loaded = options.load(arguments)
    show_logs()
    with RunTracker(loaded, Reporter()) as tracker:
        plan = plan_with_retries(loaded, Reporter(), force=arguments.force, refit=arguments.refit)
        if isinstance(plan, Idle):
            options.print_outcome(tracker.finish(finish_idle_run(plan, Reporter())), arguments)
            return
        with gc_paused(), while_gx_imports(partial(import_module, "spillflow.flows.pipeline")):
            plan.check()
    with head_start(plan):
        with gc_paused():
            from spillflow.cli.server import ensure_server
            from spillflow.flows.pipeline import pipeline

            ensure_server()
        summary = pipeline(
            config=str(loaded.path.absolute()),
            profile=arguments.profile,
            overrides=options.overrides_of(arguments),
            date=loaded.date.isoformat(),
            force=arguments.force,
            refit=arguments.refit,
        )
    options.print_outcome(summary, arguments)
