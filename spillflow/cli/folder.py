"""`run` and `plan` of a folder."""

import argparse

from spillflow.cli import options
from spillflow.core.errors import SpillflowError
from spillflow.core.startup import gc_paused


def run_folder(arguments: argparse.Namespace) -> None:
    """Starts a server and a cluster only once some pipeline is found to have work."""
    with gc_paused():
        from spillflow.cli.logs import show_logs
        from spillflow.pipeline.dag_run import FolderSummary, first_work
        from spillflow.pipeline.head_start import head_start
        from spillflow.report.progress import Reporter

        dag = options.load_folder(arguments)
        show_logs()
        found = first_work(dag, Reporter(), force=arguments.force, refit=arguments.refit)
    if isinstance(found, FolderSummary):
        options.print_outcome(found, arguments)
        return
    with head_start(found):
        with gc_paused():
            from spillflow.cli.server import ensure_server
            from spillflow.flows.pipeline import pipeline

            ensure_server()
        summary = pipeline(
            config=str(dag.folder),
            profile=arguments.profile,
            overrides=options.overrides_of(arguments),
            date=arguments.date,
            force=arguments.force,
            refit=arguments.refit,
            select=arguments.select or None,
        )
    options.print_outcome(summary, arguments)


def plan_folder(arguments: argparse.Namespace) -> int:
    """Plans each pipeline whose inputs the run would not change. Gives the exit code."""
    from spillflow.cli.plan import describe
    from spillflow.pipeline.dag_run import DagRun
    from spillflow.pipeline.plan import Idle
    from spillflow.pipeline.tracking import reason_of
    from spillflow.report.progress import Reporter

    dag, exit_code = options.load_folder(arguments), 0
    print(f"{dag.name}: {len(dag.pipelines)} pipelines, in this order")
    for name, before in dag.upstream.items():
        print(f"  {name}" + f", after {', '.join(before)}" * bool(before))
    run = DagRun(dag, Reporter())
    for name in dag.pipelines:
        print()
        if waits := [each for each in dag.upstream[name] if each not in run.summary.pipelines]:
            print(f"{name}: is planned in the run, once {', '.join(waits)} has published")
            continue
        try:
            plan = run.plan(name, force=arguments.force, refit=arguments.refit)
            print(describe(plan))
        except SpillflowError as error:
            print(f"{name}: would fail\n{reason_of(error)}")
            exit_code = error.exit_code
            continue
        if isinstance(plan, Idle):
            run.summary.pipelines[name] = plan.summary()
    return exit_code
