"""A synthetic click log in Criteo's shape, and a digest of the click-log job's output.

    python benchmarks/clicks.py make FOLDER [--files 32] [--rows 4000000] [--keys text]
    python benchmarks/clicks.py digest FOLDER

File N is drawn from seed N: by CuPy if RAPIDS is installed, and otherwise by NumPy, whose values
differ. Any change to the draws or their order changes the digest in docs/performance.md.
"""

import argparse
import hashlib
import importlib
import importlib.util
import operator
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import call, made, positive

FILES, ROWS = 32, 4_000_000
NUMBERS = [f"I{i}" for i in range(1, 14)]
KEYS = [f"C{i}" for i in range(1, 27)]
NAMES = ["label", *NUMBERS, *KEYS]
# The sizes of MLPerf DLRM's embedding tables for the Criteo Terabyte log.
DISTINCT_KEYS = (
    *(39_884_406, 39_043, 17_289, 7_420, 20_263, 3, 7_120, 1_543, 63, 38_532_951, 2_953_546),
    *(403_346, 10, 2_208, 11_938, 155, 4, 976, 14, 39_979_771, 25_641_295, 39_664_984),
    *(585_935, 12_972, 108, 36),
)
CLICK_RATE = 0.03
SCATTER = 2_654_435_761  # odd, so multiplying by it permutes the 32-bit keys


def draw_file(seed: int, rows: int, text_keys: bool) -> Any:
    """One file's rows, as a cuDF or pandas frame."""
    on_gpu = importlib.util.find_spec("cudf") is not None
    xp = importlib.import_module("cupy" if on_gpu else "numpy")
    xd = importlib.import_module("cudf" if on_gpu else "pandas")
    uniform = xp.random.default_rng(seed).random

    def nullable(values: Any, null_share: float) -> Any:
        present = xd.Series(uniform(rows) >= null_share)
        return xd.Series(values, dtype=None if on_gpu else "Int32").where(present)

    day = xd.DataFrame({"label": (uniform(rows) < CLICK_RATE).astype("int32")})
    for index, name in enumerate(NUMBERS):
        decades = index % 5 + 1
        counts = (10.0 ** (uniform(rows) * decades)).astype("int32")
        day[name] = nullable(counts - 2, index % 4 * 0.1)
    for index, name in enumerate(KEYS):
        # Log-uniform ranks: a key's frequency falls as 1 / rank.
        ranks = ((DISTINCT_KEYS[index] + 1.0) ** uniform(rows)).astype("uint32")
        keys = nullable((ranks * xp.uint32(SCATTER)).view("int32"), index % 3 * 0.02)
        day[name] = keys.astype("str") if text_keys else keys
    return day


def digest(output: Path) -> str:
    """The row count, a hash of the ids' totals, and the numbers' mean square, in any row order.

    Ids are also totalled over the clicked rows alone, which shows a column that is out of line.
    """
    import pyarrow.compute as pc
    import pyarrow.dataset as ds

    def total(values: Any) -> Any:
        return pc.sum(values, min_count=0).as_py()

    def of_file(path: Path) -> list[Any]:
        sums = [0] * (2 + 2 * len(KEYS))
        for batch in ds.dataset(path).to_batches(batch_size=2**20, use_threads=False):
            clicks = batch.filter(pc.field("label") == 1)
            squares = sum(total(pc.multiply(batch[name], batch[name])) for name in NUMBERS)
            ids = (total(each[name]) for name in KEYS for each in (batch, clicks))
            sums = list(map(operator.add, sums, (batch.num_rows, squares, *ids)))
        return sums

    files = sorted(path for path in output.rglob("*.parquet") if path.is_file())
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        rows, squares, *totals = map(sum, zip(*threads.map(of_file, files), strict=True))
    ids = hashlib.sha256(str(totals).encode()).hexdigest()
    return f"rows={rows} ids={ids[:12]} mean_square={squares / (rows * len(NUMBERS)):.4f}"


def add_size_options(parser: argparse.ArgumentParser) -> None:
    """How much data there is."""
    parser.add_argument("--files", type=positive, default=FILES)
    parser.add_argument("--rows", type=positive, default=ROWS, help="in each file")


def click_log(parent: Path, files: int = FILES, rows: int = ROWS, keys: str = "int") -> Path:
    """The folder of Parquet files. Another process makes them, so that this one holds no GPU."""
    size = str(files) if rows == ROWS else f"{files}x{rows}"
    options = "--files", files, "--rows", rows, "--keys", keys
    return made(
        parent / f"clicks-{keys}-{size}", lambda folder: call(__file__, "make", folder, *options)
    )


def main() -> None:
    """Writes the files, or prints a digest."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["make", "digest"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keys", choices=["int", "text"], default="int")
    add_size_options(parser)
    arguments = parser.parse_args()
    if arguments.action == "digest":
        print(digest(arguments.folder))
        return
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for seed in range(arguments.files):
        day = draw_file(seed, arguments.rows, arguments.keys == "text")
        day.to_parquet(str(arguments.folder / f"day_{seed:03}.parquet"), index=False)


if __name__ == "__main__":
    main()
