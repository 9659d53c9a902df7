"""The peers of tpch.py: `tpch_peers.py PEER QUERY DATA OUTPUT`."""

import datetime as dt
import functools
import sys
from pathlib import Path
from typing import Any

from harness import timed_work

TABLES = ("lineitem", "orders", "customer")
LAST_SHIPPED = dt.date(1998, 9, 2)
UNSHIPPED_ON = dt.date(1995, 3, 15)
SQL = {
    "q1": f"""
        SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
            sum(l_extendedprice * (1 - l_discount)),
            sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
            avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
        FROM lineitem WHERE l_shipdate <= DATE '{LAST_SHIPPED}' GROUP BY ALL ORDER BY 1, 2
    """,
    "q3": f"""
        SELECT l_orderkey, sum(l_extendedprice * (1 - l_discount)), o_orderdate, o_shippriority
        FROM lineitem JOIN orders ON l_orderkey = o_orderkey JOIN customer ON o_custkey = c_custkey
        WHERE c_mktsegment = 'BUILDING'
            AND o_orderdate < DATE '{UNSHIPPED_ON}' AND l_shipdate > DATE '{UNSHIPPED_ON}'
        GROUP BY ALL ORDER BY 2 DESC, 3 LIMIT 10
    """,
}


def _polars_query(query: str, data: Path) -> Any:
    """In floats, since Polars rounds a product of decimals to their own two places."""
    import polars as pl

    lineitem, orders, customer = (pl.scan_parquet(data / f"{name}.parquet") for name in TABLES)
    quantity, price, discount, tax = (
        pl.col(f"l_{name}").cast(pl.Float64)
        for name in ("quantity", "extendedprice", "discount", "tax")
    )
    revenue = price * (1 - discount)
    if query == "q1":
        keys = ["l_returnflag", "l_linestatus"]
        groups = lineitem.filter(pl.col("l_shipdate") <= LAST_SHIPPED).group_by(keys)
        return groups.agg(
            sum_qty=quantity.sum(),
            sum_base_price=price.sum(),
            sum_disc_price=revenue.sum(),
            sum_charge=(revenue * (1 + tax)).sum(),
            avg_qty=quantity.mean(),
            avg_price=price.mean(),
            avg_disc=discount.mean(),
            count_order=pl.len(),
        ).sort(keys)
    buyers = customer.filter(pl.col("c_mktsegment") == "BUILDING")
    placed = orders.filter(pl.col("o_orderdate") < UNSHIPPED_ON)
    unshipped = lineitem.filter(pl.col("l_shipdate") > UNSHIPPED_ON)
    return (
        buyers.join(placed, left_on="c_custkey", right_on="o_custkey")
        .join(unshipped, left_on="o_orderkey", right_on="l_orderkey")
        .group_by("o_orderkey", "o_orderdate", "o_shippriority")
        .agg(revenue=revenue.sum())
        .sort("revenue", "o_orderdate", descending=[True, False])
        .head(10)
        .select("o_orderkey", "revenue", "o_orderdate", "o_shippriority")
    )


def polars(query: str, data: Path, file: Path, gpu: bool = False) -> None:
    """The GPU engine starts before the clock does, and may not fall back to the CPU."""
    import polars as pl

    engine = pl.GPUEngine(raise_on_fail=True) if gpu else "streaming"
    pl.LazyFrame({"a": [1]}).sum().collect(engine=engine)
    with timed_work():
        _polars_query(query, data).collect(engine=engine).write_parquet(file)


def duckdb(query: str, data: Path, file: Path) -> None:
    """In exact decimals, as Spillflow."""
    import duckdb as library

    db = library.connect()
    with timed_work():
        for name in TABLES:
            db.read_parquet(str(data / f"{name}.parquet")).create_view(name)
        db.sql(SQL[query]).write_parquet(str(file))


PEERS = {"polars-gpu": functools.partial(polars, gpu=True), "polars": polars, "duckdb": duckdb}

if __name__ == "__main__":
    which, number, folder, target = sys.argv[1:]
    Path(target).mkdir()
    PEERS[which](number, Path(folder), Path(target, "result.parquet"))
