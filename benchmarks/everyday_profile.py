"""Where one pipeline's time goes, for `everyday.py --profile`.

    python benchmarks/everyday_profile.py PIPELINE [KEY=VALUE...]

It runs the pipeline on a new cluster, without Prefect, and prints the stages, the tasks
by name, and the lines of Spillflow that the workers' threads and this process were found in.
"""

import gc
import sys
import time
from pathlib import Path

from distributed import Client
from profiling import profiled

from spillflow.cluster.provision import provision_cluster
from spillflow.config.parameters import parse_assignments
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import make_plan
from spillflow.pipeline.session import run_pipeline
from spillflow.runtime import Runtime


def main(file: Path, settings: list[str]) -> None:
    """Runs the pipeline, and prints its profile."""
    loaded, begun = load_pipeline(file, overrides=parse_assignments(settings)), time.time()
    plan = make_plan(loaded)
    plan.check()
    print(f"== {loaded.config.name}: planned in {time.time() - begun:.2f} s")
    with (
        provision_cluster(loaded.config.cluster, 60, print) as provided,
        Client(provided.target, set_as_default=False) as client,
    ):
        runtime = Runtime.on(client, provided.spec)
        gc.freeze()
        with client.as_current(), profiled(client):
            summary = run_pipeline(plan, runtime)
            print(f"  {summary.timings} {summary.warnings or ''}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
