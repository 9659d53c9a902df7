"""Tables and databases against their speed targets. Times are of the work, without Prefect.

  read      A Delta or Iceberg table takes at most 1.15 times as long as its bare Parquet files.
  merge     Merging changed rows, spread over all files, is 5 times as fast as deltalake's merge.
            Keys that lie in one file rewrite only that file.
  database  Rows come from PostgreSQL in at most 1.25 times the time of a bare ADBC fetch.

The first two targets are for a GPU, at the default sizes. Run from the project's root:

  python benchmarks/tables.py FOLDER [--cpu] [--jobs read merge database] [--rows 180000000]
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import deltalake
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from harness import made, positive

from spillflow.config.source import SourceConfig
from spillflow.engine import Executor
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import make_plan
from spillflow.pipeline.session import run_pipeline
from spillflow.runtime import Runtime
from spillflow.sinks.choose import existing_output
from spillflow.sources import open_source

FILES = 100
ORDERS = """
CREATE TABLE orders AS
SELECT id, (id * 7919 % 100000)::int AS customer, (id % 9973 / 100.0)::numeric(12, 2) AS total,
    id / 7.0::float8 AS score, 'status ' || id % 7 AS status,
    timestamptz '2025-01-01 00:00Z' + id * interval '1 second' AS updated_at
FROM generate_series(1::bigint, {rows}) AS id
"""

Entrant = Callable[[], object]


def orders(ids: np.ndarray, revision: int) -> pa.Table:
    """Rows with these keys."""
    chance = np.random.default_rng([revision, len(ids), int(ids[0])])
    statuses = pa.array([f"status {number}" for number in range(7)])
    return pa.table(
        {
            "id": ids,
            "customer": chance.integers(0, 100_000, len(ids), np.int32),
            "total": chance.random(len(ids)).round(4),
            "status": statuses.take(chance.integers(0, len(statuses), len(ids))),
            "revision": np.full(len(ids), revision),
        }
    )


def write_files(rows: int, folder: Path) -> None:
    """`FILES` files, each with a range of keys."""

    def write(number: int) -> None:
        ids = np.arange(rows * number // FILES, rows * (number + 1) // FILES)
        pq.write_table(orders(ids, 0), folder / f"{number:03}.parquet")

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(FILES)))


def cpu_seconds(roots: Sequence[psutil.Process]) -> float:
    """Of these processes and all that they have started, running or ended."""
    total = 0.0
    for process in (each for root in roots for each in (root, *root.children(recursive=True))):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def medians(
    entrants: Mapping[str, Entrant],
    repeats: int,
    before: Callable[[], object] = lambda: None,
    server: psutil.Process | None = None,
) -> dict[str, float]:
    """Runs each in turn, once to warm up and then `repeats` times. They must give one answer."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in entrants}
    answers, roots = set(), [psutil.Process(), *filter(None, [server])]
    for _ in range(repeats + 1):
        for name, entrant in entrants.items():
            before()
            cpu, started = cpu_seconds(roots), time.perf_counter()
            answer = entrant()
            times[name].append((time.perf_counter() - started, cpu_seconds(roots) - cpu))
            answers.add(answer() if callable(answer) else answer)
    if len(answers) > 1:
        sys.exit(f"The answers differ: {answers}")
    found = {}
    for name, seconds in times.items():
        found[name], cpu = map(statistics.median, zip(*seconds[1:], strict=True))
        print(f"  {name:<10}{found[name]:8.2f} s, {cpu:.2f} s of CPU", flush=True)
    return found


def verdict(what: str, ratio: float, target: float, at_most: bool) -> None:
    """Prints a ratio beside its target."""
    met = ratio <= target if at_most else ratio >= target
    bound = "at most" if at_most else "at least"
    print(f"== {what}: {ratio:.2f}x; the target is {bound} {target}x: {'met' if met else 'MISSED'}")


def read_all(executor: Executor, **source: object) -> int:
    """Plans a source, has the workers decode every column, and counts the rows."""
    table = open_source(SourceConfig.model_validate(source)).open(executor).table
    return sum(executor.compute(table.map(executor, "read", len, table.schema.names), ""))


def read(files: Path, scratch: Path, runtime: Runtime, arguments: argparse.Namespace) -> None:
    """All three read the very same data files."""
    from pyiceberg.catalog.sql import SqlCatalog

    delta = shutil.copytree(
        files, scratch / "delta", copy_function=lambda a, b: Path(b).hardlink_to(a)
    )
    deltalake.convert_to_deltalake(delta)
    catalog = SqlCatalog("lake", uri=f"sqlite:///{scratch}/catalog.db")
    catalog.create_namespace("shop")
    paths = sorted(map(str, files.iterdir()))
    iceberg = scratch / "iceberg"
    catalog.create_table("shop.orders", pq.read_schema(paths[0]), str(iceberg)).add_files(paths)
    places = {"Parquet": files, "Delta": delta, "Iceberg": iceberg}
    entrants = {n: partial(read_all, runtime.executor, path=str(p)) for n, p in places.items()}
    seconds = medians(entrants, arguments.repeats)
    for name in ("Delta", "Iceberg"):
        verdict(f"{name} over Parquet", seconds[name] / seconds["Parquet"], 1.15, at_most=True)


def merge(files: Path, scratch: Path, runtime: Runtime, arguments: argparse.Namespace) -> None:
    """Both start from the same Delta table, and from a Parquet file of changed rows."""
    table, base, changes = scratch / "table", scratch / "base", scratch / "changes.parquet"
    # A partition of this size holds one file, and not two.
    part_size = int(open_source(SourceConfig(path=str(files))).decoded_bytes / FILES * 1.5)

    def run(source: Path) -> None:
        export = {"path": str(table), "format": "delta", "mode": "merge", "keys": ["id"]}
        pipeline = {
            "source": {"path": str(source), "part_size": part_size},
            "validate": {"profile": False},
            "export": export,
            "cluster": {"gpus": 0} if arguments.cpu else {},
        }
        (scratch / "pipeline.yaml").write_text(json.dumps(pipeline))
        run_pipeline(make_plan(load_pipeline(scratch / "pipeline.yaml")), runtime)

    def reset() -> None:
        shutil.rmtree(table)
        shutil.copytree(base, table, copy_function=lambda a, b: Path(b).hardlink_to(a))

    def totals() -> tuple[object, ...]:
        sql = "SELECT count(*), sum(revision), sum(id * revision), sum(customer) FROM t"
        query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(table)).execute(sql)
        return tuple(pa.table(query.read_all()).to_pylist()[0].values())

    def ours() -> Entrant:
        run(changes)
        return totals

    def theirs() -> Entrant:
        merger = deltalake.DeltaTable(table).merge(pq.read_table(changes), "s.id = t.id", "s", "t")
        merger.when_matched_update_all().when_not_matched_insert_all().execute()
        return totals

    def change(among: int) -> None:
        ids = np.random.default_rng(1).choice(among, min(among, arguments.changes), replace=False)
        pq.write_table(orders(ids, 1), changes)

    run(files)
    shutil.copytree(table, base, copy_function=lambda a, b: Path(b).hardlink_to(a))
    published = existing_output(str(table)).current()
    change(arguments.rows)
    seconds = medians({"Spillflow": ours, "deltalake": theirs}, arguments.repeats, reset)
    verdict("deltalake over Spillflow", seconds["deltalake"] / seconds["Spillflow"], 5, False)
    change(published.files[0].rows)
    reset()
    ours()
    rewritten = existing_output(str(table)).current().changes["rewritten_files"]
    print(f"== Keys in one file of {len(published.files)}: {rewritten} rewritten; the target is 1")


def database(runtime: Runtime, arguments: argparse.Namespace) -> None:
    """On a server that is started for this, as the tests do. Its CPU seconds count too."""
    import adbc_driver_postgresql.dbapi as adbc

    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.databases import Scratch, postgresql_server

    with postgresql_server() as url:
        Scratch(url).execute(ORDERS.format(rows=arguments.database_rows), "VACUUM ANALYZE orders")

        with Scratch(url).database.connect() as session:
            server = psutil.Process(session.value("SELECT pg_backend_pid()")).parent()

        def bare() -> int:
            with adbc.connect(url) as connection, connection.cursor() as cursor:
                cursor.execute("SELECT * FROM orders")
                return len(cursor.fetch_arrow_table())

        ours = partial(read_all, runtime.executor, database=url, table="orders")
        seconds = medians({"Spillflow": ours, "ADBC": bare}, arguments.repeats, server=server)
    verdict("Spillflow over ADBC", seconds["Spillflow"] / seconds["ADBC"], 1.25, at_most=True)


def main() -> None:
    """Prints each target's medians and ratio."""
    jobs = ["read", "merge", "database"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the data and outputs, such as /dev/shm")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--rows", type=positive, default=180_000_000)
    parser.add_argument("--changes", type=positive, default=1_000_000)
    parser.add_argument("--database-rows", type=positive, default=10_000_000)
    parser.add_argument("--repeats", type=positive, default=3)
    parser.add_argument("--cpu", action="store_true", help="the CPU backend")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with Runtime.start(gpus=0 if arguments.cpu else 1) as runtime:
        for job in arguments.jobs:
            print(f"{job}, on the {runtime.executor.backend.upper()}:", flush=True)
            if job == "database":
                database(runtime, arguments)
                continue
            files = made(folder / f"orders-{arguments.rows}", partial(write_files, arguments.rows))
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                (read if job == "read" else merge)(files, Path(scratch), runtime, arguments)


if __name__ == "__main__":
    main()
