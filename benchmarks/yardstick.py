"""The click-log job through `spillflow run`, beside its peers on the same data.

    python benchmarks/yardstick.py CLICKS_PY FOLDER [--files 32] [--repeats 3] [--peers polars-gpu]

CLICKS_PY is the yardstick's script, which makes the data, runs the peers and digests outputs.
FOLDER should be in memory, as /dev/shm is. Each timing is of a new process with a new output.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

PIPELINE = Path(__file__).with_name("yardstick.yaml")


def call(*command: object) -> str:
    """Runs Python with these arguments, and gives what it prints."""
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout.strip()


def spillflow(source: Path, output: Path, settings: list[str]) -> float:
    """Seconds from cluster up to published."""
    settings = [f"source.path={source}", f"export.path={output}", *settings]
    flags = [word for setting in settings for word in ("--set", setting)]
    summary = json.loads(call("-m", "spillflow", "run", PIPELINE, "--json", *flags))
    if summary["status"] != "published" or summary["resumed"] or summary["expectations_failed"]:
        sys.exit(f"This was no full, clean run: {summary}")
    print(f"  {summary['cluster']}: {summary['timings']} {summary['warnings'] or ''}", flush=True)
    return float(summary["timings"]["work"])


def peer(clicks: Path, name: str, source: Path, output: Path) -> float:
    """The peer's seconds, without imports and cluster start."""
    return float(re.findall(r"work=([\d.]+)s", call(clicks, name, source, output))[-1])


def main() -> None:
    """Prints medians, and fails if the digests differ."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clicks", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, default=32)
    parser.add_argument("--keys", choices=["int", "text"], default="int")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=["polars-gpu"])
    parser.add_argument("--set", action="append", default=[], help="passed to `spillflow run`")
    arguments = parser.parse_args()

    folder = arguments.folder.absolute()
    source, scratch = folder / f"clicks-{arguments.keys}-{arguments.files}", folder / "clicks-out"
    if not source.exists():
        call(arguments.clicks, "make", source, arguments.files, arguments.keys)
    work: dict[str, list[float]] = {name: [] for name in ["spillflow", *arguments.peers]}
    whole: dict[str, list[float]] = {name: [] for name in work}
    digests = {}
    for _ in range(arguments.repeats):
        for name in work:
            shutil.rmtree(scratch, ignore_errors=True)
            output, started = scratch / name, time.perf_counter()
            if name == "spillflow":
                work[name].append(spillflow(source, output, arguments.set))
            else:
                work[name].append(peer(arguments.clicks, name, source, output))
            whole[name].append(time.perf_counter() - started)
            if name not in digests:
                digests[name] = call(arguments.clicks, "digest", output)
    shutil.rmtree(scratch)

    for name, times in work.items():
        median = statistics.median(times)
        ratio = median / statistics.median(work["spillflow"])
        print(
            f"{name}: work {median:.2f} s ({ratio:.2f}x; runs {times}), "
            f"whole process {statistics.median(whole[name]):.1f} s, {digests[name]}"
        )
    if len(set(digests.values())) > 1:
        sys.exit("The digests differ.")


if __name__ == "__main__":
    main()
