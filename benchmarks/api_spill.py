"""A `Workflow` that sorts and fits more data than its capped GPU pool holds.

python benchmarks/api_spill.py FOLDER [--pool 4GB] [--times 2.5]
"""

import argparse
import math
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.utils import format_bytes, parse_bytes

from spillflow import Dataset, Runtime, Workflow, ops

ROWS_PER_FILE = 4_000_000
ROW_BYTES = 64
CATEGORIES = 1000
STRIDE = 1_000_003  # a prime, so that multiples of it visit every key once


def write_file(folder: Path, rows: int, index: int) -> None:
    """Eight columns of eight bytes, whose keys are spread over all files."""
    keys = np.arange(index * ROWS_PER_FILE, (index + 1) * ROWS_PER_FILE) * STRIDE % rows
    columns = {
        "key": keys,
        "item": keys % CATEGORIES,
        **{f"x{i}": keys + 0.5 * i for i in range(6)},
    }
    pq.write_table(pa.table(columns), folder / f"{index}.parquet", use_dictionary=False)


def is_right(folder: Path, rows: int) -> bool:
    """Whether the output has every key in order, with its id and its standard score."""
    first, deviation = 0, math.sqrt(rows * (rows + 1) / 12)
    for path in sorted(folder.glob("*.parquet")):
        found = pq.read_table(path, columns=["key", "item", "x0"])
        keys = np.arange(first, first := first + len(found))
        ids = np.array_equal(found["key"], keys) and np.array_equal(
            found["item"], keys % CATEGORIES + 3
        )
        if not (ids and np.allclose(found["x0"], (keys - (rows - 1) / 2) / deviation)):
            return False
    return first == rows


def main() -> bool:
    """Whether the rows were right, and went through the store."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the data and the output, such as /dev/shm")
    parser.add_argument("--pool", default="4GB")
    parser.add_argument("--times", type=float, default=2.5, help="the data's size, in pools")
    arguments = parser.parse_args()
    files = math.ceil(parse_bytes(arguments.pool) * arguments.times / ROW_BYTES / ROWS_PER_FILE)
    rows = files * ROWS_PER_FILE
    ordered = ["*"] >> ops.Sort(by="key")
    graph = (
        ordered["key"] + (ordered["item"] >> ops.Categorify()) + (ordered["x*"] >> ops.Normalize())
    )
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        data, output = Path(scratch, "data"), Path(scratch, "out")
        data.mkdir()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda index: write_file(data, rows, index), range(files)))
        with Runtime.start(gpus=1, rmm_maximum_pool_size=arguments.pool) as runtime:
            print(
                f"{format_bytes(rows * ROW_BYTES)} on the {runtime.cluster.describe()}", flush=True
            )
            started = time.perf_counter()
            Workflow(graph).fit_transform(Dataset(data)).to_parquet(output)
            seconds = time.perf_counter() - started
            spilled = int(runtime.executor.spill_usage().get("device", {}).get("bytes_out", 0))
        right = is_right(output, rows)
    print(f"{seconds:.1f} s, {format_bytes(spilled)} spilled, rows {'right' if right else 'WRONG'}")
    return right and spilled > 0


if __name__ == "__main__":
    sys.exit(not main())
