"""The job of NVTabular's multi-GPU example: 788 M time-series rows, encoded and shuffled.

    python benchmarks/timeseries.py FOLDER [--files 25]
    python benchmarks/timeseries.py FOLDER --cpu --files 2 --rows 200000

The data has the example's shape, with other random values: each file has a row for every second
of a year. It takes about 20 GB, and so does the output. On a GPU no peer runs unless one is named.
"""

import argparse
import hashlib
import string
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from harness import SPILLFLOW, compare, made, parse, peer, positive, prefect_server, spillflow

PIPELINE = Path(__file__).with_name("timeseries.yaml")
ROWS = 365 * 24 * 3600
_GROUP_ROWS = 1_000_000
_NAMES = pa.array(letter + "amelia"[: 2 + i % 5] for i, letter in enumerate(string.ascii_uppercase))


def _rows(rng: np.random.Generator, start: int, stop: int) -> pa.Table:
    count = stop - start
    return pa.table(
        {
            "timestamp": np.datetime64("2000-01-01", "us") + np.arange(start, stop) * 10**6,
            "id": rng.poisson(1000, count),
            "name": _NAMES.take(rng.integers(len(_NAMES), size=count)),
            "x": rng.uniform(-1, 1, count),
            "y": rng.uniform(-1, 1, count),
            "label": rng.integers(2, size=count, dtype=np.uint8),
        }
    )


def write_year(folder: Path, seed: int, rows: int) -> None:
    """One file of the input."""
    rng, path = np.random.default_rng(seed), folder / f"part_{seed:03}.parquet"
    with pq.ParquetWriter(path, _rows(rng, 0, 0).schema) as writer:
        for start in range(0, rows, _GROUP_ROWS):
            writer.write_table(_rows(rng, start, min(rows, start + _GROUP_ROWS)))


def digest(output: Path) -> str:
    """Of the rows whatever their order, and of whether that order is a shuffled one."""
    rows, falls, squares, sums = 0, 0, 0.0, np.zeros(4, np.int64)
    for batch in ds.dataset(output).to_batches(batch_size=2**20):
        values = {name: batch[name].to_numpy() for name in batch.schema.names}
        ids = np.stack([values["name"], values["id"]]).astype(np.int64)
        # Those of the labelled rows alone catch columns that have slipped against each other.
        sums += [*ids.sum(axis=1), *(ids @ values["label"])]
        squares += sum(np.square(values[name], dtype=np.float64).sum() for name in "xy")
        falls += np.count_nonzero(values["timestamp"][1:] < values["timestamp"][:-1])
        rows += len(batch)
    return (
        f"rows={rows} ids={hashlib.sha256(sums.tobytes()).hexdigest()[:12]} "
        f"mean_square={squares / rows / 2:.4f} shuffled={falls > rows / 4}"
    )


def main() -> bool:
    """Whether every run finished, with equal digests."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=positive, default=25)
    parser.add_argument("--rows", type=positive, default=ROWS, help="in each file")
    arguments = parse(parser, ["duckdb"], "duckdb", gpu_peers=[])

    def generate(folder: Path) -> None:
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            list(
                threads.map(lambda i: write_year(folder, i, arguments.rows), range(arguments.files))
            )

    source = made(arguments.folder / f"timeseries-{arguments.files}x{arguments.rows}", generate)
    script = Path(__file__).with_name("timeseries_peer.py")
    entrants = {
        SPILLFLOW: spillflow(PIPELINE, [f"source.path={source}"], arguments),
        **{name: peer([script, source], arguments) for name in arguments.peers},
    }
    with prefect_server(arguments):
        return compare(source.name, entrants, digest, arguments)


if __name__ == "__main__":
    sys.exit(not main())
