"""The click-log job through `spillflow run`, beside its peers on the same data.

    python benchmarks/yardstick.py CLICKS_PY FOLDER [--files 32] [--keys text]
    python benchmarks/yardstick.py CLICKS_PY FOLDER --cpu --cores 2 --files 8 --rows 1000000

CLICKS_PY is the yardstick's script, which makes the data, runs the peers and digests outputs.
FOLDER should be in memory, as /dev/shm is. Each timing is of a new process with a new output.
"""

import argparse
import os
import sys
from pathlib import Path

from harness import SPILLFLOW, call, compare, made, parse, peer, positive, prefect_server, spillflow

PIPELINE = Path(__file__).with_name("yardstick.yaml")
ROWS = 4_000_000


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """The yardstick's script, and the size of its data."""
    parser.add_argument("clicks", type=Path, help="the yardstick's script")
    parser.add_argument("--files", type=positive, default=32)
    parser.add_argument("--rows", type=positive, default=ROWS, help="in each file")


def click_log(arguments: argparse.Namespace, keys: str) -> Path:
    """The folder of Parquet files."""
    size = f"{arguments.files}" + f"x{arguments.rows}" * (arguments.rows != ROWS)
    os.environ["CLICKS_ROWS_PER_FILE"] = str(arguments.rows)
    return made(
        arguments.folder / f"clicks-{keys}-{size}",
        lambda folder: call(arguments.clicks, "make", folder, arguments.files, keys),
    )


def main() -> bool:
    """Whether every run finished, with equal digests."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    parser.add_argument("--keys", choices=["int", "text"], default="int")
    arguments = parse(parser, ["polars-gpu", "dask-cudf", "polars", "duckdb"], "duckdb")
    clicks, source = arguments.clicks, click_log(arguments, arguments.keys)
    entrants = {
        SPILLFLOW: spillflow(PIPELINE, [f"source.path={source}"], arguments),
        **{name: peer([clicks, name, source], arguments) for name in arguments.peers},
    }
    with prefect_server(arguments):
        return compare(source.name, entrants, lambda out: call(clicks, "digest", out), arguments)


if __name__ == "__main__":
    sys.exit(not main())
