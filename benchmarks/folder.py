"""`spillflow run` of a folder of tiny pipelines in a chain, against that of one of them.

python benchmarks/folder.py [--pipelines 10] [--repeats 3]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def timed(*arguments: object) -> float:
    """The wall seconds of one command, on the CPU."""
    command = [sys.executable, "-m", "spillflow", "run", *map(str, arguments), "--gpus", "0"]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    """Prints median seconds. The commands take turns, after one run that is not timed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipelines", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, source = Path(scratch), "data.parquet"
        pq.write_table(pa.table({"x": range(100)}), folder / source)
        for number in range(arguments.pipelines):
            steps = [{"op": "filter", "where": f"x > {number}"}]
            values = {"source": {"path": source}, "transform": steps}
            source = f"out/{number}"
            (folder / f"{number}.yaml").write_text(
                json.dumps(values | {"export": {"path": source}})
            )
        commands = {
            "one pipeline": (folder / "0.yaml", "--force"),
            f"{arguments.pipelines} pipelines": (folder, "--force"),
            "the same, up to date": (folder,),
        }
        timed(folder / "0.yaml")
        rounds = [[timed(*each) for each in commands.values()] for _ in range(arguments.repeats)]
    for label, seconds in zip(commands, zip(*rounds, strict=True), strict=True):
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        print(f"{label}: {statistics.median(seconds):.1f} s ({spread})")


if __name__ == "__main__":
    main()
