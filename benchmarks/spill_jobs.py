"""The click-log job, and a sort of its data, on a GPU that is too small for them.

    python benchmarks/spill_jobs.py FOLDER [JOB...]

The data is that of yardstick.py. Times are from cluster up to published, on a new cluster for
each job, without Prefect.
"""

import argparse
import gc
import resource
import shutil
import signal
import time
from pathlib import Path
from typing import Any

import clicks
from distributed import Client
from harness import call, positive
from yardstick import PIPELINE

from spillflow.cluster.provision import provision_cluster
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import make_plan
from spillflow.pipeline.session import run_pipeline
from spillflow.runtime import Runtime

CAP = {"cluster.rmm_maximum_pool_size": "8GB"}
SORT = {**CAP, "validate": {}, "transform": [{"op": "sort", "by": ["C1"]}]}
JOBS: dict[str, tuple[int, dict[str, Any]]] = {
    "capped-2GB": (3, CAP),
    "capped": (32, CAP),
    "uncapped": (32, {}),
    "host-capped": (32, {**CAP, "cluster.memory_limit": "8GB"}),
    "sort": (32, SORT),
    "sort-dask": (32, {**SORT, "cluster.spill": "dask"}),
    "sort-cudf": (32, {**SORT, "cluster.spill": "cudf"}),
}


def give_up(*_: object) -> None:
    """Ends a job's time, with an error that nothing on the way takes for one worth a retry."""
    raise KeyboardInterrupt


def run(files: list[Path], output: Path, settings: dict[str, Any], timeout: int) -> str:
    """Runs one job, and describes how it went."""
    paths = {"source.path": list(map(str, files)), "export.path": str(output)}
    loaded = load_pipeline(PIPELINE, overrides={**paths, **settings})
    plan = make_plan(loaded)
    plan.check()
    with (
        provision_cluster(loaded.config.cluster, 60, print) as provided,
        Client(provided.target, set_as_default=False) as client,
    ):
        runtime = Runtime.on(client, provided.spec)
        gc.freeze()
        started = time.time()
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm(timeout)
        try:
            summary = run_pipeline(plan, runtime)
        except KeyboardInterrupt:
            if time.time() - started < timeout:
                raise
            raise TimeoutError(f"not done after {timeout} s") from None
        finally:
            signal.alarm(0)
    manifest = plan.destination.current()
    moved = {tier: round(counts["bytes_in"] / 1e9, 1) for tier, counts in manifest.spill.items()}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        f"{manifest.created.timestamp() - started:.1f} s {summary.timings}, GB moved into {moved}, "
        f"this process's peak {peak:.0f} MiB {summary.warnings or ''}"
    )


def main() -> None:
    """Prints a line for each job."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--timeout", type=positive, default=600, help="seconds for each job")
    arguments = parser.parse_args()
    source = clicks.click_log(arguments.folder.absolute())
    scratch = source.with_name("spill-out")
    for name in arguments.jobs:
        count, settings = JOBS[name]
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            outcome = run(
                sorted(source.iterdir())[:count], scratch / "out", settings, arguments.timeout
            )
        except Exception as error:
            print(f"{name}: failed: {error!r}", flush=True)
            continue
        print(f"{name}: {outcome}", flush=True)
        if name in ("capped", "host-capped"):
            # In another process, so that it adds nothing to this one's peak memory.
            print(f"{name}: {call(clicks.__file__, 'digest', scratch / 'out')}", flush=True)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
