"""The peers of criteo.py: `criteo_peers.py PEER CLICKS_PY SOURCE OUTPUT`."""

import runpy
import sys
from pathlib import Path
from typing import Any
from unittest import mock

from harness import timed_work

NUMBERS = [f"I{i}" for i in range(1, 14)]
KEYS = [f"C{i}" for i in range(1, 27)]
NAMES = ["label", *NUMBERS, *KEYS]


def dask_cudf(clicks: str, files: list[str], output: Path) -> None:
    """The yardstick's hand-written job, with a reader for text in place of its Parquet one.

    The keys are parsed into integers, which sort as their digits do, and each file is parsed once.
    """
    import dask.dataframe as dd
    import dask_cudf as library

    types = dict.fromkeys(NAMES, "int32") | dict.fromkeys(KEYS, "hex64")
    options = {"sep": "\t", "header": None, "names": NAMES, "dtype": types}

    def read(path: str) -> Any:
        import cudf

        return cudf.read_csv(path, **options)

    def read_all(*_: object, **__: object) -> Any:
        import cudf

        empty = {
            name: cudf.Series([], dtype="int64" if name in KEYS else "int32") for name in NAMES
        }
        return dd.from_map(read, files, meta=cudf.DataFrame(empty)).persist()

    steps = runpy.run_path(clicks)["PEERS"]["dask-cudf"](str(Path(files[0]).parent), str(output))
    with mock.patch.object(library, "read_parquet", read_all):
        next(steps)  # the cluster starts
        with timed_work():
            next(steps)
    steps.close()


def duckdb(_: str, files: list[str], output: Path) -> None:
    """The same job in SQL, on a table that is parsed once."""
    import duckdb as library

    db = library.connect(config={"preserve_insertion_order": False})
    types = dict.fromkeys(NAMES, "INTEGER") | dict.fromkeys(KEYS, "VARCHAR")
    parsed = [f"ln(1 + greatest(coalesce({name}, 0), 0)) AS {name}" for name in NUMBERS]
    parsed += [f"('0x' || {name})::UINTEGER AS {name}" for name in KEYS]
    with timed_work():
        db.execute(
            f"CREATE TABLE log AS SELECT label, {', '.join(parsed)} "
            f"FROM read_csv(?, delim = '\t', header = false, columns = {types})",
            [files],
        )
        columns, joins = [], []
        for name in NUMBERS:
            ((mean, std),) = db.sql(f"SELECT avg({name}), stddev_samp({name}) FROM log").fetchall()
            columns.append(f"(({name} - {mean}) / {std})::FLOAT AS {name}")
        for name in KEYS:
            db.execute(
                f"CREATE TABLE ids_{name} AS SELECT {name}, "
                f"(row_number() OVER (ORDER BY count(*) DESC, {name}) + 2)::INTEGER AS id "
                f"FROM log WHERE {name} IS NOT NULL GROUP BY {name}"
            )
            columns.append(f"coalesce(ids_{name}.id, 1) AS {name}")
            joins.append(f"LEFT JOIN ids_{name} USING ({name})")
        rows = db.sql(f"SELECT label, {', '.join(columns)} FROM log {' '.join(joins)}")
        rows.write_parquet(str(output), compression="snappy", per_thread_output=True)


PEERS = {"dask-cudf": dask_cudf, "duckdb": duckdb}

if __name__ == "__main__":
    which, script, source, target = sys.argv[1:]
    Path(target).mkdir()
    PEERS[which](script, sorted(map(str, Path(source).glob("*.tsv"))), Path(target))
