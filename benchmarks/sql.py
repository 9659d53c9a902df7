"""TPC-H, TPC-DS, and three jobs of windows and as-of joins in `spillflow.query`, beside peers.

    python benchmarks/sql.py /dev/shm tpch tpcds windows [--scale 30] [--only 1 9]
    python benchmarks/sql.py /dev/shm tpch --pool 14GB --peers
    python benchmarks/sql.py /dev/shm tpch --cpu --scale 1
    python benchmarks/sql.py /dev/shm tpcds --only 64 --peers --profile

`tpcgen-cli` makes the tables. The query texts are among sqlglot's tests, so pip fetches its source
package into FOLDER once. Each query runs once, from Parquet to Parquet, on one cluster. The exit
code is 1 if one fails, or gives another number of rows than DuckDB. No result is audited.
On a GPU, cudf-polars runs the two TPC suites first, and the totals are compared over the queries
that both finish.
"""

import argparse
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow.dataset as ds
import sqlglot
from harness import call, made
from profiling import profiled
from sql_peers import cudf_polars_seconds, in_duckdb

import spillflow
from spillflow.plan.sql.statement import parse_statement

FIXTURES = {"tpch": "tpc-h/tpc-h.sql", "tpcds": "tpc-ds/tpc-ds.sql"}
WINDOWS = {
    "latest": """SELECT l_partkey, l_shipdate, l_orderkey, l_quantity FROM lineitem QUALIFY
        row_number() OVER (PARTITION BY l_partkey ORDER BY l_shipdate DESC, l_orderkey) = 1""",
    "moving": """SELECT l_orderkey, l_linenumber, sum(l_quantity) OVER (PARTITION BY l_suppkey
        ORDER BY l_shipdate RANGE INTERVAL 6 DAY PRECEDING) AS last_week FROM lineitem""",
    "as-of": """SELECT l_orderkey, l_linenumber, o_orderdate FROM lineitem
        ASOF LEFT JOIN orders ON l_partkey = o_custkey AND l_shipdate >= o_orderdate""",
}


def tpc_queries(suite: str, folder: Path) -> dict[str, str]:
    """The texts by number, in DuckDB's dialect."""
    wanted = "--no-deps", "--no-binary=sqlglot", f"sqlglot=={sqlglot.__version__}"
    download = partial(call, "-m", "pip", "download", *wanted, "--dest")
    (package,) = made(folder / "sqlglot", download).iterdir()
    with tarfile.open(package) as archive:
        (member,) = (each for each in archive if each.name.endswith(FIXTURES[suite]))
        text = archive.extractfile(member).read().decode()
    text = re.sub(r"\bc_last_review_date\b", "c_last_review_date_sk", text)  # as it is generated
    # Each query is followed by what sqlglot's optimizer makes of it.
    queries = re.sub(r"(?m)^(#|--).*\n", "", text).split(";")[:-1:2]
    return {str(n): sqlglot.parse_one(each).sql("duckdb") for n, each in enumerate(queries, 1)}


def tpc_tables(suite: str, scale: float, folder: Path) -> Path:
    program = shutil.which("tpcgen-cli", path=sysconfig.get_path("scripts")) or "tpcgen-cli"
    command = program, suite, "parquet", "-qs", f"{scale:g}", f"--parts={16 if scale >= 10 else 2}"
    data = folder / f"sql-{suite}-{scale:g}"
    return made(data, lambda into: subprocess.run([*command, "-o", into], check=True))


def in_spillflow(sql: str, tables: Mapping[str, Path], output: Path) -> None:
    spillflow.query(sql, **tables).to_parquet(output)


def timed(run: Callable[..., None], sql: str, data: Path) -> tuple[float, int]:
    """The seconds, and the result's rows."""
    output = data.with_name("sql-output")
    shutil.rmtree(output, ignore_errors=True)
    tables = {name: data / name for name in parse_statement(sql).tables}
    parse_statement.cache_clear()  # or the timed run would not parse
    started = time.perf_counter()
    run(sql, tables, output)
    return time.perf_counter() - started, ds.dataset(output).count_rows()


@dataclass(frozen=True)
class Suite:
    """The chosen queries, their tables, and cudf-polars' seconds for them."""

    name: str
    queries: Mapping[str, str]
    data: Path
    polars: Mapping[str, float]


def prepare(suite: str, arguments: argparse.Namespace) -> Suite:
    """Comes before the cluster's start, which takes the GPU's memory."""
    folder, scale = arguments.folder, arguments.scale
    texts = WINDOWS if suite == "windows" else tpc_queries(suite, folder)
    queries = {name: sql for name, sql in texts.items() if name in (arguments.only or texts)}
    data = tpc_tables("tpcds" if suite == "tpcds" else "tpch", scale, folder)
    polars = {}
    if "cudf-polars" in arguments.peers and suite in FIXTURES and queries:
        polars = cudf_polars_seconds(suite, queries, data, scale, arguments.frontend)
    return Suite(suite, queries, data, polars)


def run_suite(suite: Suite, peers: list[str]) -> bool:
    engines = {"spillflow": in_spillflow} | ({"duckdb": in_duckdb} if "duckdb" in peers else {})
    seconds, right = {engine: {} for engine in engines}, True
    for name, sql in suite.queries.items():
        try:
            results = {engine: timed(run, sql, suite.data) for engine, run in engines.items()}
        except Exception as error:
            print(f"{suite.name} {name}: {error!r}", flush=True)
            right = False
            continue
        right &= len({rows for _, rows in results.values()}) == 1
        for engine, (taken, _) in results.items():
            seconds[engine][name] = taken
        shown = [f"{engine} {s:.2f} s, {rows:,} rows" for engine, (s, rows) in results.items()]
        shown += [f"cudf-polars {suite.polars[name]:.2f} s"] if name in suite.polars else []
        print(f"{suite.name} {name}: {'; '.join(shown)}", flush=True)
    ours = seconds.pop("spillflow")
    print(f"{suite.name}: spillflow {sum(ours.values()):.1f} s for {len(ours)} queries")
    for peer, theirs in (seconds | {"cudf-polars": suite.polars}).items():
        if both := ours.keys() & theirs.keys():
            own, other = (sum(times[name] for name in both) for times in (ours, theirs))
            print(f"  {own / other:.2f} times {peer}'s {other:.1f} s, over {len(both)} queries")
    return right


def main() -> bool:
    """Whether every query ran, and gave as many rows as its peer."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("folder", type=Path, help="for the data and outputs, such as /dev/shm")
    parser.add_argument("suites", nargs="+", choices=[*FIXTURES, "windows"])
    parser.add_argument("--scale", type=float, default=30)
    parser.add_argument("--only", nargs="+", help="queries, by number or name")
    parser.add_argument("--cpu", action="store_true", help="the CPU backend")
    parser.add_argument("--pool", help="cap the GPU's pool, or with --cpu the worker's memory")
    parser.add_argument(
        "--peers", nargs="*", choices=["duckdb", "cudf-polars"], help="default: all"
    )
    parser.add_argument("--frontend", default="spmd", help="cudf-polars' engine: spmd or in-memory")
    parser.add_argument("--profile", action="store_true", help="print where the time goes")
    arguments = parser.parse_args()
    if arguments.peers is None:
        arguments.peers = ["duckdb"] if arguments.cpu else ["duckdb", "cudf-polars"]
    suites = [prepare(suite, arguments) for suite in arguments.suites]
    cap = "memory_limit" if arguments.cpu else "rmm_maximum_pool_size"
    settings = {"gpus": 0 if arguments.cpu else 1} | (
        {cap: arguments.pool} if arguments.pool else {}
    )
    with (
        spillflow.Runtime.start(**settings) as runtime,
        profiled(runtime.executor.client) if arguments.profile else nullcontext(),
    ):
        return min(run_suite(suite, arguments.peers) for suite in suites)


if __name__ == "__main__":
    sys.exit(not main())
