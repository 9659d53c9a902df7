"""How a run's time grows with ten times the columns or steps. Linear growth gives at most x10.

    python benchmarks/growth.py FOLDER [--columns 200] [--steps 200] [--jobs 'csv-*' ...]

Each job runs at the given size and at ten times that, on the CPU backend and without Prefect:
planning, the four stages and the report. It prints the CPU seconds of this process, which has the
Dask scheduler and worker as threads, so other programs on the machine disturb it little.
"""

import argparse
import fnmatch
import gc
import json
import logging
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from distributed import Client
from harness import positive

import spillflow
from spillflow import ops
from spillflow.cluster.spec import size_cluster
from spillflow.config.cluster import ClusterConfig
from spillflow.engine import Executor
from spillflow.pipeline.describe import describe_plan
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import make_plan
from spillflow.pipeline.session import run_pipeline
from spillflow.runtime import Runtime

FILES, ROWS = 2, 100
Sections = Callable[[int], dict[str, Any]]
Job = Callable[[Path, int, Client], Callable[[], object]]
"""Prepares a job of some size in a folder, and gives what is timed."""


def over_all(*names: str) -> Sections:
    """Steps that each take every column."""
    return lambda _: {"transform": [{"op": name, "columns": ["c*"]} for name in names]}


def expecting(name: str, on_failure: str = "fail", **kwargs: object) -> Sections:
    """An expectation on every column."""
    expectation = {"type": name, "kwargs": {"column": "c*", **kwargs}}
    return lambda _: {"validate": {"expectations": [expectation], "on_failure": on_failure}}


def chain(step: Callable[[int], dict[str, Any]]) -> Sections:
    """So many steps."""
    return lambda count: {"transform": [step(i) for i in range(count)]}


WIDE: dict[str, Sections] = {
    "copy": lambda _: {},
    "normalize": over_all("fill_missing", "normalize"),
    "categorify": over_all("categorify", "normalize"),
    "named": lambda n: {"transform": [{"op": "log", "columns": [f"c{i}" for i in range(n)]}]},
    "rows": lambda _: {
        "transform": [
            {"op": "filter", "where": "c0 > 0"},
            {"op": "deduplicate", "columns": ["c0", "c1"]},
            {"op": "sort", "by": ["c1"]},
        ]
    },
    "between": expecting("expect_column_values_to_be_between", min_value=0, max_value=50),
    "quarantine": expecting("expect_column_values_to_be_between", "quarantine", max_value=48),
}
LONG: dict[str, Sections] = {
    "filter": chain(lambda i: {"op": "filter", "where": f"c0 != {100 + i}"}),
    "derive": chain(lambda i: {"op": "derive", "expressions": {"c0": f"c0 + {i}"}}),
    "derive-new": chain(lambda i: {"op": "derive", "expressions": {f"d{i}": f"c0 + {i}"}}),
    "fill": chain(lambda i: {"op": "fill_missing", "columns": ["c0"], "fill_val": i}),
    "rename": chain(
        lambda i: {"op": "rename", "columns": [f"r{i}" if i else "c0"], "name": f"r{i + 1}"}
    ),
    "mixed": chain(
        lambda i: {"op": "dropna"} if i % 2 else {"op": "clip", "columns": ["c0"], "min_value": -i}
    ),
}


def table(columns: int, seed: int = 0) -> pa.Table:
    """Small integers, a few of which are null."""
    rng = np.random.default_rng(seed)
    values, nulls = rng.integers(0, 50, (columns, ROWS)), rng.random((columns, ROWS)) < 0.02
    return pa.table({f"c{i}": pa.array(values[i], mask=nulls[i]) for i in range(columns)})


def pipeline(
    sections: Sections, format: str, columns: int | None, folder: Path, size: int, client: Client
) -> Callable[[], object]:
    """A `Job` that plans and runs a pipeline file. Without `columns`, the size is their number."""
    (folder / "in").mkdir()
    write = pq.write_table if format == "parquet" else pyarrow.csv.write_csv
    for i in range(FILES):
        write(table(columns or size, i), folder / "in" / f"{i}.{format}")
    config = {"source": {"path": "in"}, "export": {"path": "out", "format": format}}
    file = folder / "pipeline.yaml"
    file.write_text(json.dumps({**config, "cluster": {"gpus": 0}, **sections(size)}))

    def run() -> object:
        plan = make_plan(load_pipeline(file))
        describe_plan(plan)
        spec = size_cluster(ClusterConfig(), [])
        return run_pipeline(plan, Runtime(Executor("cpu", client, cache_size=2**30), spec))

    return run


def workflow(wide: bool, folder: Path, size: int, client: Client) -> Callable[[], object]:
    """A `Job` that builds, fits, saves, loads and applies a graph of the Python API."""
    rows = table(size if wide else 3)

    def run() -> object:
        node = spillflow.ColumnSelector(rows.column_names)
        for i in range(1 if wide else size):
            node >>= ops.Filter(f"c0 != {100 + i}") if i % 2 else ops.FillMissing(i)
        spillflow.Workflow(node >> ops.Normalize(), client).fit(rows).save(folder / "saved")
        return spillflow.Workflow.load(folder / "saved", client).transform(rows)

    return run


JOBS: dict[str, Job] = {
    **{f"parquet-{k}": partial(pipeline, v, "parquet", None) for k, v in WIDE.items()},
    **{f"csv-{k}": partial(pipeline, WIDE[k], "csv", None) for k in ("copy", "normalize")},
    "api-normalize": partial(workflow, True),
    **{f"steps-{k}": partial(pipeline, v, "parquet", 3) for k, v in LONG.items()},
    "steps-api": partial(workflow, False),
}


def cpu_seconds(job: Job, size: int, client: Client, arguments: argparse.Namespace) -> float:
    """One run in a new folder."""
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        run = job(Path(folder), size, client)
        gc.collect()
        started = time.process_time()
        run()
        return time.process_time() - started


def main() -> None:
    """Prints a line for each job."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("folder", type=Path, help="for the data and outputs")
    parser.add_argument("--columns", type=positive, default=200)
    parser.add_argument("--steps", type=positive, default=200)
    parser.add_argument("--jobs", nargs="+", default=["*"], help=f"globs of {', '.join(JOBS)}")
    arguments = parser.parse_args()
    names = [name for name in JOBS if any(fnmatch.fnmatch(name, glob) for glob in arguments.jobs)]
    if not names:
        parser.error(f"--jobs matches none of {', '.join(JOBS)}")
    logging.disable(logging.WARNING)  # a line for each failed expectation
    with Client(
        processes=False,
        n_workers=1,
        threads_per_worker=1,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as client:
        for name in names:
            noun = "steps" if name.startswith("steps") else "columns"
            size = getattr(arguments, noun)
            # The first run pays for imports.
            _, small, large = (
                cpu_seconds(JOBS[name], each, client, arguments) for each in (3, size, 10 * size)
            )
            print(
                f"{name:<20}{size:>5} {noun:<8}{small:6.2f} s {10 * size:>6} {noun:<8}"
                f"{large:7.2f} s  x{large / small:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
