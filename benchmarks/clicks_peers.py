"""The click-log job in other engines, for yardstick.py and criteo.py.

Keys become int32 ids from 3, the most frequent first and ties by value; null becomes 1. Numbers
are filled with 0, clipped at 0, put through log(1 + x) and standardized, as float32. The output
is Snappy Parquet. A peer validates nothing and may reorder the rows.
"""

import argparse
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from clicks import KEYS, NAMES, NUMBERS
from harness import timed_work

NULL_ID, FIRST_ID = 1, 3


def is_text(files: Sequence[str]) -> bool:
    """Whether these are criteo.py's TSV files. Their hex keys are parsed into integers, once."""
    return files[0].endswith(".tsv")


def polars(files: list[str], output: Path, gpu: bool = False) -> None:
    """One query for the moments, one for each vocabulary, and one that joins and writes."""
    import polars as pl

    engine = pl.GPUEngine(raise_on_fail=True) if gpu else "streaming"
    pl.LazyFrame({"warm_up": [0]}).sum().collect(engine=engine)
    with timed_work():
        numbers = pl.col(NUMBERS)
        logged = (numbers.fill_null(0).clip(lower_bound=0).cast(pl.Float64) + 1).log()
        log = pl.scan_parquet(files).with_columns(logged)
        moments = log.select(numbers.mean().name.prefix("mean_"), numbers.std().name.prefix("std_"))
        fitted = moments.collect(engine=engine).row(0, named=True)
        result = log.with_columns(
            ((pl.col(name) - fitted[f"mean_{name}"]) / fitted[f"std_{name}"]).cast(pl.Float32)
            for name in NUMBERS
        )
        for name in KEYS:
            counts = log.select(name).drop_nulls().group_by(name).len()
            ranked = counts.sort(["len", name], descending=[True, False]).select(name)
            ids = ranked.collect(engine=engine).with_row_index("id", offset=FIRST_ID)
            encoded = pl.col("id").fill_null(NULL_ID).cast(pl.Int32).alias(name)
            result = result.join(ids.lazy(), on=name, how="left").with_columns(encoded).drop("id")
        target = str(output / "clicks.parquet")
        result.sink_parquet(target, compression="snappy", maintain_order=False, engine=engine)


def duckdb(files: list[str], output: Path) -> None:
    """The same in SQL. Parquet is scanned by each query, and text is parsed into a table."""
    import duckdb as library

    db = library.connect(config={"preserve_insertion_order": False})
    logged = [f"ln(1 + greatest(coalesce({name}, 0), 0)) AS {name}" for name in NUMBERS]
    if is_text(files):
        types = dict.fromkeys(NAMES, "INTEGER") | dict.fromkeys(KEYS, "VARCHAR")
        kind, keys = "TABLE", [f"('0x' || {name})::UINTEGER AS {name}" for name in KEYS]
        scan = f"read_csv({files}, delim = '\t', header = false, columns = {types})"
    else:
        kind, keys, scan = "VIEW", KEYS, f"read_parquet({files})"
    with timed_work():
        db.execute(f"CREATE {kind} log AS SELECT label, {', '.join(logged + keys)} FROM {scan}")
        moments = ", ".join(f"[avg({name}), stddev_samp({name})]" for name in NUMBERS)
        (fitted,) = db.sql(f"SELECT {moments} FROM log").fetchall()
        columns = [
            f"(({name} - {mean}) / {std})::FLOAT AS {name}"
            for name, (mean, std) in zip(NUMBERS, fitted, strict=True)
        ]
        joins = []
        for name in KEYS:
            rank = f"row_number() OVER (ORDER BY count(*) DESC, {name})"
            db.execute(
                f"CREATE TABLE ids_{name} AS SELECT {name}, ({rank} + {FIRST_ID - 1})::INT AS id "
                f"FROM log WHERE {name} IS NOT NULL GROUP BY {name}"
            )
            columns.append(f"coalesce(ids_{name}.id, {NULL_ID}) AS {name}")
            joins.append(f"LEFT JOIN ids_{name} USING ({name})")
        rows = db.sql(f"SELECT label, {', '.join(columns)} FROM log {' '.join(joins)}")
        rows.write_parquet(str(output), compression="snappy", per_thread_output=True)


def dask_cudf(files: list[str], output: Path) -> None:
    """Two passes on a `LocalCUDACluster`: moments and counts, then a task to write each file."""
    import dask
    import dask_cudf as library
    from dask_cuda import LocalCUDACluster
    from distributed import Client

    cluster = LocalCUDACluster(rmm_pool_size=0.8, pre_import="dask_cudf", dashboard_address=None)
    with cluster, Client(cluster), timed_work():
        log = _parsed(files) if is_text(files) else library.read_parquet(files, blocksize=None)
        logged = log[NUMBERS].map_partitions(_logged)
        counts = [log[name].value_counts(sort=False, split_out=1) for name in KEYS]
        # The variance, since `std` of a frame fails in dask-cudf 26.10.
        means, variances, *counts = dask.persist(logged.mean(), logged.var(), *counts)
        means, variances = (each.compute().to_pandas().to_dict() for each in (means, variances))
        moments = {name: (means[name], variances[name] ** 0.5) for name in NUMBERS}
        ids = {
            name: dask.delayed(_ids)(name, *each.to_delayed())
            for name, each in zip(KEYS, counts, strict=True)
        }
        writes = [
            dask.delayed(_encode)(frame, moments, ids, str(output / f"{index}.parquet"))
            for index, frame in enumerate(log.to_delayed())
        ]
        dask.compute(*writes)


def _parsed(files: list[str]) -> Any:
    import cudf
    import dask.dataframe as dd

    empty = {name: cudf.Series([], dtype="int64" if name in KEYS else "int32") for name in NAMES}
    return dd.from_map(_read_text, files, meta=cudf.DataFrame(empty)).persist()


def _read_text(path: str) -> Any:
    import cudf

    types = dict.fromkeys(NAMES, "int32") | dict.fromkeys(KEYS, "hex64")
    return cudf.read_csv(path, sep="\t", header=None, names=NAMES, dtype=types)


def _logged(frame: Any) -> Any:
    import cupy

    clipped = {name: frame[name].fillna(0).clip(lower=0) for name in NUMBERS}
    return frame.assign(**{name: cupy.log1p(each.values) for name, each in clipped.items()})


def _ids(name: str, counts: Any) -> Any:
    import cupy

    ranked = counts.rename("rows").reset_index()
    ranked.columns = [name, "rows"]
    ranked = ranked.sort_values(["rows", name], ascending=[False, True])[[name]]
    return ranked.assign(id=cupy.arange(FIRST_ID, FIRST_ID + len(ranked), dtype="int32"))


def _encode(
    frame: Any, moments: Mapping[str, tuple[float, float]], ids: Mapping[str, Any], path: str
) -> None:
    import cupy

    frame = _logged(frame)
    for name, (mean, std) in moments.items():
        frame[name] = ((frame[name] - mean) / std).astype("float32")
    frame = frame.reset_index(drop=True)
    positions = cupy.arange(len(frame), dtype="int32")
    for name in KEYS:
        joined = frame[[name]].assign(position=positions).merge(ids[name], on=name, how="left")
        frame[name] = joined.sort_values("position")["id"].fillna(NULL_ID).astype("int32").values
    frame.to_parquet(path, index=False)


PEERS = {
    "polars-gpu": partial(polars, gpu=True),
    "dask-cudf": dask_cudf,
    "polars": polars,
    "duckdb": duckdb,
}
TEXT_PEERS = ["dask-cudf", "duckdb"]


def main() -> None:
    """Runs one peer, and prints the seconds of its work."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("source", type=Path, help="a folder of Parquet or TSV files")
    parser.add_argument("output", type=Path, help="a new folder")
    arguments = parser.parse_args()
    files = sorted(map(str, arguments.source.glob("day_*")))
    arguments.output.mkdir(parents=True)
    PEERS[arguments.peer](files, arguments.output)


if __name__ == "__main__":
    main()
