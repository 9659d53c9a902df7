"""The everyday jobs in other engines, for everyday.py.

A peer validates nothing, and may reorder the rows of any job but the sort. Polars computes in
floats where the others use decimals, and its GPU engine may hand a job to the CPU.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from everyday_jobs import JOBS, files
from harness import timed_work


def duckdb(name: str, data: Path, output: Path) -> None:
    """One `COPY`, with a file for each thread where the order is free."""
    import duckdb

    job = JOBS[name]
    database = duckdb.connect(config={"preserve_insertion_order": job.ordered})
    if job.partition_by:
        layout = f"PARTITION_BY ({', '.join(job.partition_by)})"
    else:
        layout = f"PER_THREAD_OUTPUT {not job.ordered}"
    target = output / "all.parquet" if job.ordered else output
    with timed_work():
        for table in job.tables:
            database.sql(f"CREATE VIEW {table} AS FROM {_quoted(files(data, table))}")
        query = job.sql or f"FROM {job.source}"
        database.sql(f"COPY ({query}) TO {_quoted(target)} (FORMAT parquet, OVERWRITE, {layout})")


def _quoted(path: object) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def polars(name: str, data: Path, output: Path, gpu: bool = False) -> None:
    """One lazy query, sunk to Parquet."""
    import polars as pl

    job, engine = JOBS[name], pl.GPUEngine() if gpu else "streaming"
    pl.LazyFrame({"warm_up": [0]}).sum().collect(engine=engine)
    target: Any = output / "all.parquet"
    if job.partition_by:
        target = pl.PartitionBy(output, key=job.partition_by, include_key=False)
    with timed_work():
        options = {"compression": "snappy", "maintain_order": job.ordered, "engine": engine}
        _lazy_query(name, data).sink_parquet(target, **options)


def _lazy_query(name: str, data: Path) -> Any:
    import polars as pl

    def scan(table: str) -> Any:
        return pl.scan_parquet(files(data, table))

    def real(column: str) -> Any:
        return pl.col(column).cast(pl.Float64)

    def join(left: Any, table: str, **keys: str) -> Any:
        return left.join(scan(table), left_on=list(keys), right_on=list(keys.values()))

    source = JOBS[name].source
    if source == "json":
        return pl.scan_ndjson(files(data, source))
    if source in ("csv", "gzip"):
        return pl.scan_csv(files(data, source), schema_overrides={"o_orderdate": pl.Date})
    rows, day = scan(source), pl.col("o_orderdate").dt
    match name:
        case "star_join":
            # From the smallest side outwards, since Polars joins in the order that it is told.
            rows = scan("part").filter(pl.col("p_name").str.contains("green", literal=True))
            rows = join(rows, "partsupp", p_partkey="ps_partkey")
            rows = join(rows, "supplier", ps_suppkey="s_suppkey")
            rows = join(rows, "lineitem", p_partkey="l_partkey", ps_suppkey="l_suppkey")
            rows = join(rows, "orders", l_orderkey="o_orderkey")
            rows = join(rows, "nation", s_nationkey="n_nationkey")
            revenue = real("l_extendedprice") * (1 - real("l_discount"))
            profit = revenue - real("ps_supplycost") * real("l_quantity")
            rows = rows.select("n_name", y=day.year(), profit=profit)
            return rows.group_by("n_name", "y").agg(pl.col("profit").sum())
        case "many_groups":
            return rows.group_by("l_orderkey").agg(
                quantity=real("l_quantity").sum(), shipped=pl.col("l_shipdate").max(), n=pl.len()
            )
        case "count_distinct":
            pairs = rows.select("l_suppkey", "l_partkey").unique()
            return pairs.group_by("l_suppkey").agg(n=pl.len())
        case "deduplicate":
            return rows.unique("l_orderkey", keep="last")
        case "wide_join":
            return join(rows, "orders", l_orderkey="o_orderkey")
        case "sort":
            return rows.sort("o_clerk", "o_orderkey")
        case "clean_text":
            comment = pl.col("o_comment").str
            tidy = comment.strip_chars(" ").str.replace_all("the ", "", literal=True)
            return rows.with_columns(tidy.str.to_uppercase()).with_columns(
                clerk=pl.col("o_clerk").str.slice(6).cast(pl.Int64),
                flagged=comment.contains("SPECIAL.*REQUESTS"),
            )
        case "partitioned_write":
            return rows.with_columns(ym=day.year() * 100 + day.month().cast(pl.Int32))
    return rows


PEERS = {"polars-gpu": partial(polars, gpu=True), "duckdb": duckdb, "polars": polars}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True)
    PEERS[arguments.peer](arguments.job, arguments.data, arguments.output)
