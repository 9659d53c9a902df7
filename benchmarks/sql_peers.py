"""The peers of `sql.py`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import duckdb

_RUNNERS = {"tpch": ["pdsh"], "tpcds": ["pdsds", "--qualification"]}


def in_duckdb(sql: str, tables: Mapping[str, Path], output: Path) -> None:
    with duckdb.connect(config={"preserve_insertion_order": False}) as database:
        for name, path in tables.items():
            database.read_parquet(f"{path}/*.parquet").create_view(name)
        database.sql(sql).write_parquet(str(output), per_thread_output=True)


def cudf_polars_seconds(
    suite: str, numbers: Iterable[str], data: Path, scale: float, frontend: str
) -> dict[str, float]:
    """The time of each query that the runner in cudf-polars' wheel finishes. It needs the GPU.

    Its queries are written by hand in Polars' expressions, and it writes no result.
    """
    module, *options = _RUNNERS[suite]
    with tempfile.NamedTemporaryFile("r") as results:
        options += ["--path", str(data), "--suffix", "/*.parquet", "--scale", f"{scale:g}"]
        options += ["--frontend", frontend, "--output", results.name]
        runner = f"cudf_polars.streaming.benchmarks.{module}"
        command = [sys.executable, "-m", runner, ",".join(numbers), *options]
        # It also exits 1 if only some queries fail.
        ran = subprocess.run(command, capture_output=True, text=True)
        if not (line := results.readline()):
            print(f"{suite}: cudf-polars FAILED: {ran.stderr[-2000:]}", flush=True)
            return {}
    records = json.loads(line)["records"]
    return {name: run["duration"] for name, (run, *_) in records.items() if "duration" in run}
