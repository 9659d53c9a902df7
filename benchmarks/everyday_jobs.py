"""Twelve everyday jobs over TPC-H's tables, their data, and a digest of each one's output."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import made

PARTS, SMALL_FILE_ROWS = 16, 10_000
SUFFIXES = {"csv": "csv", "gzip": "csv.gz", "json": "jsonl"}
PROFIT = "l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity"
TIDY_COMMENT = "upper(replace(trim(o_comment), 'the ', ''))"
CLERK = "substring(o_clerk, 7)::BIGINT"
FLAGGED = "regexp_matches(o_comment, 'SPECIAL.*REQUESTS')"
MONTH = "year(o_orderdate) * 100 + month(o_orderdate)"


@dataclass(frozen=True)
class Job:
    """`steps` and `sql` give the same rows, which the aggregate `digest` sums up."""

    source: str
    digest: str
    steps: Sequence[Mapping[str, Any]] = ()
    sql: str | None = None
    partition_by: list[str] = field(default_factory=list)
    ordered: bool = False

    @property
    def tables(self) -> list[str]:
        """The main source, and then those that it is joined to."""
        return [self.source, *(step["source"] for step in self.steps if step["op"] == "join")]


def _join(source: str, keys: Mapping[str, str], **more: Any) -> dict[str, Any]:
    sides = {"on": list(keys), "right_on": list(keys.values())}
    return {"op": "join", "source": source, "how": "inner", **sides, **more}


def _derive(**expressions: str) -> dict[str, Any]:
    return {"op": "derive", "expressions": expressions}


def _aggregate(*by: str, **aggregates: str) -> dict[str, Any]:
    return {"op": "aggregate", "by": list(by), "aggregates": aggregates}


JOBS = {
    "star_join": Job(
        "lineitem",
        "sum(profit::DOUBLE * (y - 1990) * length(n_name))",
        [
            _join("part", {"l_partkey": "p_partkey"}, how="semi", where="p_name like '%green%'"),
            _join(
                "partsupp",
                {"l_partkey": "ps_partkey", "l_suppkey": "ps_suppkey"},
                select=["ps_supplycost"],
            ),
            _join("supplier", {"l_suppkey": "s_suppkey"}, select=["s_nationkey"]),
            _join("nation", {"s_nationkey": "n_nationkey"}, select=["n_name"]),
            _join("orders", {"l_orderkey": "o_orderkey"}, select=["o_orderdate"]),
            _derive(y="year(o_orderdate)"),
            _aggregate("n_name", "y", profit=f"sum({PROFIT})"),
        ],
        f"""SELECT n_name, year(o_orderdate) AS y, sum({PROFIT}) AS profit
        FROM lineitem
        JOIN part ON p_partkey = l_partkey AND p_name LIKE '%green%'
        JOIN partsupp ON ps_partkey = l_partkey AND ps_suppkey = l_suppkey
        JOIN supplier ON s_suppkey = l_suppkey
        JOIN nation ON n_nationkey = s_nationkey
        JOIN orders ON o_orderkey = l_orderkey
        GROUP BY n_name, y""",
    ),
    "many_groups": Job(
        "lineitem",
        "sum(quantity::DOUBLE * n * day(shipped) * (l_orderkey % 7))",
        [
            _aggregate(
                "l_orderkey", quantity="sum(l_quantity)", shipped="max(l_shipdate)", n="count(*)"
            )
        ],
        """SELECT l_orderkey, sum(l_quantity) AS quantity, max(l_shipdate) AS shipped, count(*) AS n
        FROM lineitem GROUP BY l_orderkey""",
    ),
    "count_distinct": Job(
        "lineitem",
        "sum(n * (l_suppkey % 7))",
        [_aggregate("l_suppkey", n="count(distinct l_partkey)")],
        "SELECT l_suppkey, count(DISTINCT l_partkey) AS n FROM lineitem GROUP BY l_suppkey",
    ),
    "deduplicate": Job(
        "lineitem",
        "sum(l_linenumber * (l_partkey % 7))",
        [{"op": "deduplicate", "columns": ["l_orderkey"], "keep": "last"}],
        """FROM lineitem
        QUALIFY row_number() OVER (PARTITION BY l_orderkey ORDER BY l_linenumber DESC) = 1""",
    ),
    "wide_join": Job(
        "lineitem",
        "sum(l_linenumber * (o_custkey % 7))",
        [_join("orders", {"l_orderkey": "o_orderkey"})],
        "SELECT * EXCLUDE (o_orderkey) FROM lineitem JOIN orders ON o_orderkey = l_orderkey",
    ),
    "sort": Job(
        "orders",
        "sum(o_custkey % 7)",
        [{"op": "sort", "by": ["o_clerk", "o_orderkey"]}],
        "FROM orders ORDER BY o_clerk, o_orderkey",
        ordered=True,
    ),
    "clean_text": Job(
        "orders",
        "sum(length(o_comment) + clerk % 7 + 100 * flagged::INT)",
        [_derive(o_comment=TIDY_COMMENT, clerk=CLERK, flagged=FLAGGED)],
        f"""SELECT *, {CLERK} AS clerk, {FLAGGED} AS flagged
        FROM (SELECT * REPLACE ({TIDY_COMMENT} AS o_comment) FROM orders)""",
    ),
    "partitioned_write": Job(
        "orders",
        "sum(ym::BIGINT % 100 * (o_custkey % 7))",
        [_derive(ym=MONTH)],
        f"SELECT *, {MONTH} AS ym FROM orders",
        partition_by=["ym"],
    ),
    "read_csv": Job("csv", "sum(o_custkey % 7 * length(o_comment))"),
    "read_gzip": Job("gzip", "sum(o_custkey % 7 * length(o_comment))"),
    "read_json": Job("json", "sum(buyer.id % 7 * length(note))"),
    "small_files": Job("small", "sum(o_custkey % 7)"),
}


def files(data: Path, table: str) -> str:
    """The glob of one table's files."""
    return str(data / table / f"*.{SUFFIXES.get(table, 'parquet')}")


def pipeline(name: str, data: Path) -> dict[str, Any]:
    """The job as a pipeline file's content, with default settings. The caller sets the output."""
    job = JOBS[name]
    main, *sides = job.tables
    return {
        "name": name,
        "source": {"path": files(data, main)},
        "sources": {table: {"path": files(data, table)} for table in sides},
        "transform": list(job.steps),
        "export": {"path": "out", "partition_by": job.partition_by},
    }


def digest(name: str, output: Path) -> str:
    """Of the rows in any order. Seven digits leave room for a peer that computes in floats."""
    import duckdb

    paths = [str(path) for path in output.rglob("*.parquet") if path.is_file()]
    query = f"SELECT count(*), {JOBS[name].digest} FROM read_parquet($paths)"
    [(rows, value)] = duckdb.connect().execute(query, {"paths": paths}).fetchall()
    # A whole number can lie just between two roundings. A third of it cannot.
    return f"rows={rows} value={float(value) / 3:.6e}"


def make(data: Path, table: str, scale: float) -> Path:
    """The folder of one table under `data`, which is made unless it is there."""
    if table not in _CONVERSIONS:
        return made(data / table, lambda folder: _generate(folder, table, scale))
    origin, convert = _CONVERSIONS[table]
    inputs = sorted(make(data, origin, scale).iterdir())

    def convert_all(folder: Path) -> None:
        stems = [folder / f"orders-{number:02}" for number in range(len(inputs))]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(convert, inputs, stems))

    return made(data / table, convert_all)


def _generate(folder: Path, table: str, scale: float) -> None:
    scripts = sysconfig.get_path("scripts")
    program = shutil.which("tpchgen-cli", path=scripts) or shutil.which("tpchgen-cli")
    if program is None:
        sys.exit("The data needs tpchgen-cli, which is in the `benchmarks` extra. Install it.")
    flags = f"--scale-factor={scale:g}", f"--tables={table}", f"--parts={PARTS}"
    subprocess.run([program, "parquet", *flags, f"--output-dir={folder}"], check=True)
    for path in (folder / table).iterdir():
        path.rename(folder / path.name)
    (folder / table).rmdir()


def _copy(columns: str, source: Path, target: Path, kind: str) -> None:
    import duckdb

    query = f"COPY (SELECT {columns} FROM read_parquet($source)) TO $target (FORMAT {kind})"
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute(query, {"source": str(source), "target": str(target)})


def _as_csv(source: Path, stem: Path) -> None:
    _copy("*", source, stem.with_suffix(".csv"), "csv")


def _as_events(source: Path, stem: Path) -> None:
    columns = """o_orderkey AS id, {id: o_custkey, clerk: o_clerk} AS buyer,
        o_totalprice::DOUBLE AS price, o_orderdate::VARCHAR AS placed,
        [o_orderstatus, o_orderpriority] AS tags, o_comment AS note"""
    _copy(columns, source, stem.with_suffix(".jsonl"), "json")


def _gzipped(source: Path, stem: Path) -> None:
    with stem.with_suffix(".csv.gz").open("wb") as target:
        subprocess.run(["gzip", "--fast", "--stdout", source], stdout=target, check=True)


def _in_small_files(source: Path, stem: Path) -> None:
    import pyarrow.parquet as pq

    rows = pq.read_table(source)
    for number, start in enumerate(range(0, len(rows), SMALL_FILE_ROWS)):
        pq.write_table(rows.slice(start, SMALL_FILE_ROWS), f"{stem}-{number:05}.parquet")


_CONVERSIONS: dict[str, tuple[str, Callable[[Path, Path], None]]] = {
    "csv": ("orders", _as_csv),
    "json": ("orders", _as_events),
    "gzip": ("csv", _gzipped),
    "small": ("orders", _in_small_files),
}
