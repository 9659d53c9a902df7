"""The time of one small append, as the output's history grows. No Prefect and no cluster.

python benchmarks/appends.py FOLDER [--appends 1000] [--format delta]
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.cluster.spec import ClusterSpec
from spillflow.engine import Executor
from spillflow.memory.budget import MemoryBudget
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import make_plan
from spillflow.pipeline.session import run_pipeline
from spillflow.runtime import Runtime


def main() -> None:
    """Prints the median seconds of the last ten appends, each time that their number doubles."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--appends", type=int, default=1000)
    parser.add_argument("--format", default="parquet")
    arguments = parser.parse_args()
    spec, seconds = ClusterSpec("cpu", 1, MemoryBudget(1, 1, 1, 0), "in this process"), []
    shown = {arguments.appends >> halvings for halvings in range(6)}
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        file, data = Path(scratch, "pipeline.yaml"), Path(scratch, "data")
        export = {"path": "out", "mode": "append", "format": arguments.format}
        file.write_text(json.dumps({"source": {"path": "data"}, "export": export}))
        data.mkdir()
        for number in range(1, arguments.appends + 1):
            pq.write_table(pa.table({"id": [number]}), data / f"{number}.parquet")
            started = time.process_time()
            run_pipeline(make_plan(load_pipeline(file)), Runtime(Executor("cpu"), spec))
            seconds.append(time.process_time() - started)
            if number in shown:
                print(f"append {number:>6,}: {statistics.median(seconds[-10:]):.3f} s of CPU")


if __name__ == "__main__":
    main()
