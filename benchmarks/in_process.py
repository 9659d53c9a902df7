"""Timing the work of several pipelines on one cluster, without a new process for each run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import Entrant

from spillflow.config.parameters import parse_assignments
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import make_plan
from spillflow.pipeline.session import run_pipeline
from spillflow.runtime import Runtime


def run_on(runtime: Runtime, file: Path, output: Path, settings: Sequence[str] = ()) -> float:
    """The seconds of the pipeline's work, with these `--set` options."""
    overrides = parse_assignments([*settings, f"export.path={output}"])
    plan = make_plan(load_pipeline(file, overrides=overrides))
    summary = run_pipeline(plan, runtime)
    for warning in summary.warnings:
        print(f"  {warning}", flush=True)
    return summary.timings["work"]


@contextmanager
def one_cluster(settings: Sequence[str]) -> Iterator[Callable[[Path], Entrant]]:
    """Starts the cluster that these `--set` options ask for. Gives each pipeline's entrant."""
    own = (each.removeprefix("cluster.") for each in settings if each.startswith("cluster."))
    with Runtime.start(**parse_assignments(own)) as runtime:
        yield lambda file: partial(run_on, runtime, file, settings=settings)
