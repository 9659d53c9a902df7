"""Timing a pipeline on one cluster, each run into a scratch output of its own."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distributed import Client

from spillflow.cluster.transfers import read_transfers
from spillflow.config.load import Pipeline
from spillflow.core.errors import ConfigError, InputError
from spillflow.pipeline.base import Idle, RunPlan
from spillflow.pipeline.plan import make_plan
from spillflow.report.progress import Reporter
from spillflow.report.record import FAILED_FOLDER
from spillflow.report.summary import RunSummary
from spillflow.scaling.clock import parallel_clock
from spillflow.scaling.study import Sample, Trial

Load = Callable[[Mapping[str, Any]], Pipeline]
"""Loads the pipeline under study, with these overrides on top of the user's."""


def check_repeats(warmup: int, repeats: int) -> None:
    """Raises unless something would be timed."""
    if warmup < 0:
        raise ConfigError(f"--warmup is {warmup}, and should be 0 or more.")
    if repeats < 1:
        raise ConfigError(f"--repeats is {repeats}, and should be 1 or more.")


def scratch_plan(load: Load, folder: Path) -> RunPlan:
    """A checked plan for all of the input, which writes only in `folder`.

    It has a name of its own, so that its artifacts stay out of the real pipeline's history.
    """
    name = f"{load({}).config.name}-scaling"
    elsewhere = {"export.path": str(folder / "output"), "export.work_directory": None}
    plan = make_plan(load({"name": name, **elsewhere}))
    if isinstance(plan, Idle):
        raise InputError(f"There is nothing to time. {plan.reason}")
    assert isinstance(plan, RunPlan), "the study has refused a file with several outputs"
    plan.check()
    return plan


@contextmanager
def _new_folder(parent: Path) -> Iterator[Path]:
    """Deleted afterwards, unless it has the report that a failed run's error points to."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="scratch-", dir=parent))
    try:
        yield folder
    except Exception:
        if not any(folder.glob(f"*/{FAILED_FOLDER}")):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder)


def measure(
    load: Load,
    run: Callable[[RunPlan, str], RunSummary],
    client: Client,
    reporter: Reporter,
    *,
    count: int,
    limit: str | None,
    scratch: Path,
    warmup: int,
    repeats: int,
) -> Trial:
    """Calls `run` with a new plan and a label each time. Its summary must time the `work`."""
    check_repeats(warmup, repeats)
    labels = [f"warm-up {i + 1}" for i in range(warmup)] + [f"run {i + 1}" for i in range(repeats)]
    samples, rows = [], []
    for label in labels:
        with _new_folder(scratch) as folder, parallel_clock(client) as read_clock:
            plan = scratch_plan(load, folder)
            before = read_transfers(client)
            summary = run(plan, label)
            transfers = read_transfers(client) - before
            stages, manifest = dict(summary.timings), plan.destination.current()
            assert manifest is not None
            seconds = stages.pop("work")
            busy, parallel = read_clock()
            sample = Sample(
                seconds=seconds,
                busy_seconds=min(seconds, busy),
                parallel_seconds=min(seconds, parallel),
                stages=stages,
                spilled_bytes=int(manifest.spill.get("device", {}).get("bytes_out", 0)),
                sent_bytes=transfers.sent,
                sent_from_device=transfers.from_device,
            )
        if not summary.rows.read:
            raise InputError("There is nothing to time: the source has no rows.")
        reporter.say(f"{label.capitalize()}: {summary.rows.read:,} rows in {seconds:.2f} s")
        samples.append(sample)
        rows.append(summary.rows.read)
    require_same_rows(rows)
    return Trial(
        count=count,
        limit=limit,
        rates=[rows[0] / sample.seconds for sample in samples[warmup:]],
        samples=samples[warmup:],
        rows=rows[0],
        decoded_bytes=plan.decoded_bytes,
        settings=plan.pipeline.layers.values["cluster"],
    )


def require_same_rows(rows: list[int]) -> None:
    """Raises if the runs did not all do the same job."""
    if len(set(rows)) > 1:
        raise InputError(
            f"The source changed during the study: one run read {min(rows):,} rows, and another "
            f"{max(rows):,}. Study a copy that stays as it is."
        )
