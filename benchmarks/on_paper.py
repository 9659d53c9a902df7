"""What a 10 TB click log and TPC-H query 9 at 3 TB would ask of Dask's scheduler and of the links.

    python benchmarks/on_paper.py [--jobs clicks q9] [--shares 0.25 1] [--workers 64]

Each job runs in miniature on the CPU. Its data, partitions and memory are all 100,000 times smaller
than on GPUs of 80 GB, so the planner makes as many partitions and picks the same joins. Its task
graphs are recorded, with each result's size scaled up again, and given to Dask's scheduler with
stand-in workers. Nothing here is a measurement of a cluster.
"""

import argparse
import logging
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dask import task_spec
from dask.sizeof import sizeof
from dask.utils import format_bytes
from harness import positive
from stand_ins import Graph, schedule

from spillflow import Dataset, ops, query
from spillflow.backend import FrameContainer
from spillflow.config.cluster import ClusterConfig
from spillflow.engine import Executor, Table, Task
from spillflow.memory.budget import gpu_budget
from spillflow.ops.graph import Node
from spillflow.plan import graphs
from spillflow.plan.nodes import MAIN
from spillflow.runtime import Execution

SHRINK = 100_000
GPU = gpu_budget(ClusterConfig(), 1, 8, 256 * 10**9, 80 * 10**9)
Q9_TABLES = ("part", "supplier", "lineitem", "partsupp", "orders", "nation")
Q9 = """
SELECT n_name, year(o_orderdate) AS o_year,
       sum(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity) AS profit
FROM part, supplier, lineitem, partsupp, orders, nation
WHERE s_suppkey = l_suppkey AND ps_suppkey = l_suppkey AND ps_partkey = l_partkey
  AND p_partkey = l_partkey AND o_orderkey = l_orderkey AND s_nationkey = n_nationkey
  AND p_name LIKE '%green%'
GROUP BY n_name, o_year ORDER BY n_name, o_year DESC
"""


class Recorder(Executor):
    """Runs tasks in this process, and keeps the graphs that a cluster would have been sent."""

    def __init__(self, workers: int) -> None:
        part, cache = GPU.part_size // SHRINK, GPU.cache_size * workers // SHRINK
        super().__init__(
            "cpu", part_size=part, cache_size=cache, workers=workers, threads=GPU.threads
        )
        self.graphs: list[Graph] = []

    def _compute_here(self, tasks: Sequence[Task]) -> Sequence[Any]:
        values: dict[str, Any] = {}
        inputs: dict[str, list[str]] = {}

        def value_of(task: Task) -> Any:
            if task.key not in values:
                entry = task.entries[task.key]
                values[task.key] = entry({each.key: value_of(each) for each in task.inputs})
                if not isinstance(entry, task_spec.DataNode):
                    inputs[task.key] = [each.key for each in task.inputs]
            return values[task.key]

        results = list(map(value_of, tasks))
        if wanted := [task.key for task in tasks if task.key in inputs]:
            self.graphs.append(Graph(inputs, {k: full_size(values[k]) for k in inputs}, wanted))
        return results


def full_size(result: Any) -> int:
    """Rows grow with the data. Counts and the like do not."""
    if isinstance(result, pd.DataFrame):
        return SHRINK * sum(column.array.nbytes for _, column in result.items())
    return SHRINK * result.__sizeof__() if isinstance(result, FrameContainer) else sizeof(result)


def clicks(share: float, executor: Executor) -> Table:
    """A sixth of each row is a large category, with a value for every 30 rows, and mostly one."""
    rows, random = int(share * 10**13 / SHRINK / 72), np.random.default_rng(0)
    ids = np.where(random.random(rows) < 0.8, 0, random.integers(rows // 30, size=rows))
    columns = {
        "category": pa.array(ids + 10**7).cast(pa.string()),
        "count": random.random(rows),
        "rest": pa.repeat("x" * 48, rows),
    }
    data = Dataset(pa.table(columns))
    steps = (["category"] >> ops.Categorify()) + (["count"] >> ops.Normalize()) + ["rest"]
    plan = graphs.Graph(Node.of(steps)).plan({MAIN: data.info()}, {})
    execution = Execution(plan, executor, {MAIN: data.source})
    execution.scan()
    execution.fit()
    return execution.output


def q9(share: float, executor: Executor) -> Table:
    """At scale factor 3,000."""
    program = shutil.which("tpchgen-cli", path=sysconfig.get_path("scripts"))
    if program is None:
        sys.exit("The data needs tpchgen-cli, which is in the `dev` extra. Install it.")
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--scale-factor={share * 3000 / SHRINK:g}", f"--output-dir={folder}"]
        subprocess.run([program, "parquet", *options], check=True, capture_output=True)
        tables = {name: pq.read_table(f"{folder}/{name}.parquet") for name in Q9_TABLES}
    return query(Q9, **tables).source.open(executor).table


JOBS: dict[str, Callable[[float, Executor], Table]] = {"clicks": clicks, "q9": q9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--shares", nargs="+", type=float, default=[0.25, 1], help="of the data")
    parser.add_argument("--workers", type=positive, default=64)
    arguments = parser.parse_args()
    logging.getLogger("distributed").setLevel(logging.ERROR)
    print(f"Partitions of {format_bytes(GPU.part_size)}, and {GPU.threads} threads a worker")
    for name in arguments.jobs:
        for share in arguments.shares:
            recorder = Recorder(arguments.workers)
            output = JOBS[name](share, recorder)
            writes = output.map(recorder, "write", lambda frame: frame.rows, output.schema.names)
            recorder.compute(writes, "")
            tally = schedule(recorder.graphs, arguments.workers, GPU.threads)
            assert tally.tasks.total() == sum(len(graph.inputs) for graph in recorder.graphs)
            print(
                f"{name} x{share:g}: {tally.tasks.total():,} tasks in {len(recorder.graphs)} graphs"
                f", {tally.cpu_seconds:.1f} CPU seconds, {format_bytes(tally.moved.total())} over "
                f"links, and a largest result of {format_bytes(tally.largest_result)}"
            )
            for kind, count in tally.tasks.most_common():
                moved, busy = format_bytes(tally.moved[kind]), len(tally.workers[kind])
                print(f"  {kind:<10} {count:>9,} tasks on {busy:>3} workers, which fetch {moved}")


if __name__ == "__main__":
    main()
