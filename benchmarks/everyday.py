"""Twelve everyday jobs through `spillflow run`, beside their peers, and a table of speed targets.

    python benchmarks/everyday.py /dev/shm                      every target: about an hour
    python benchmarks/everyday.py /dev/shm --rows work --repeats 1 --jobs sort read_csv
    python benchmarks/everyday.py /dev/shm --profile --jobs wide_join
    python benchmarks/everyday.py /dev/shm --cpu                the two targets that need no GPU

Rows, for --rows:
    work     the jobs beside Polars GPU and DuckDB, and the process's time beyond the work
    warm     that time on a warm cluster
    pool     the jobs' work in a 14 GB pool, over their work without a cap
    double   their work at twice the scale, over that
    clicks   the click log beside Polars GPU
    cpu      the jobs on the CPU backend and two cores, beside DuckDB
    tiny     a tiny gated run on the CPU, beside an empty Prefect flow

`pool`, `double` and their baseline each run all jobs on one cluster, from this process.
With --cpu, `work`, `warm`, `double` and `clicks` use the CPU backend too. Data stays in FOLDER for
the next call. The exit code is 1 if a run fails or digests differ; a missed target only shows.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import clicks
import everyday_jobs
import yardstick
from everyday_jobs import JOBS
from everyday_peers import PEERS
from harness import (
    SPILLFLOW,
    Entrant,
    Failure,
    Result,
    agree,
    call,
    measure,
    parse,
    peer,
    prefect_server,
    spillflow,
)
from in_process import one_cluster

HERE = Path(__file__).parent
ROWS = ("work", "warm", "pool", "double", "clicks", "cpu", "tiny")
CPU_ROWS = ("cpu", "tiny")
SAME_DATA = {"warm": "work", "uncapped": "work", "pool": "uncapped"}
ON_CPU, CPU_CORES = "cluster.gpus=0", 2
EMPTY_FLOW = "import prefect\n\nprefect.flow(name='empty')(lambda: None)()\nprint('work=0s')\n"
TINY = {
    "name": "tiny",
    "source": {"path": "tiny.csv"},
    "validate": {
        "expectations": [
            {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "id"}}
        ]
    },
    "transform": [{"op": "normalize", "columns": ["x"]}],
    "export": {"path": "out"},
}

Results = dict[str, dict[str, Result]]
"""By job, and then by entrant."""


@dataclass(frozen=True)
class Target:
    """One line of the table. `values` has a figure for each job, or `None` where a run failed."""

    label: str
    values: Mapping[str, float | None]
    bound: float
    at_least: bool = False

    def __str__(self) -> str:
        missed = [
            job
            for job, value in self.values.items()
            if value is None or (value < self.bound if self.at_least else value > self.bound)
        ]
        known = {job: value for job, value in self.values.items() if value is not None}
        worst = (min if self.at_least else max)(known, key=known.__getitem__, default=None)
        figure = "none" if worst is None else f"{known[worst]:.2f} {worst}"
        wanted = f"{'at least' if self.at_least else 'at most'} {self.bound:g}"
        verdict = f"MISSED {' '.join(missed)}" if missed else "met"
        return f"| {self.label} | {wanted} | {figure.strip()} | {verdict.strip()} |"


def work(result: Result | None) -> float | None:
    """The median, unless a run failed."""
    return None if result is None or result.failed else statistics.median(result.work)


def whole(result: Result) -> float | None:
    """The median, unless a run failed."""
    return None if result.failed else statistics.median(result.whole)


def overhead(result: Result) -> float | None:
    """The median of the process's time beyond the work, unless a run failed."""
    beyond = (total - part for total, part in zip(result.whole, result.work, strict=True))
    return None if result.failed else statistics.median(beyond)


def ratio(above: float | None, below: float | None) -> float | None:
    """`None` unless both are there."""
    return None if above is None or below is None else above / below


def mean(ratios: Sequence[float | None]) -> dict[str, float | None]:
    """The geometric mean, as a target's only value."""
    known = [each for each in ratios if each is not None]
    return {"": statistics.geometric_mean(known) if len(known) == len(ratios) else None}


class Benchmark:
    """Each method that is named after a row measures it, and gives its targets."""

    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.scratch = arguments, scratch
        self.measured: dict[str, Results] = {}

    def work(self) -> Iterator[Target]:
        peers = self.arguments.peers
        results = self._jobs("work", self.arguments.scale, peers=peers)
        if peers:
            ours = {job: work(each[SPILLFLOW]) for job, each in results.items()}
            theirs = {
                job: [time for name in peers if (time := work(each[name])) is not None]
                for job, each in results.items()
            }
            speeds = [ratio(next(iter(theirs[job]), None), ours[job]) for job in results]
            label = f"Speed, geometric mean of {len(results)}, over {' or else '.join(peers)}"
            yield Target(label, mean(speeds), 2, at_least=True)
            each = {job: ratio(min(theirs[job], default=None), ours[job]) for job in results}
            yield Target("Speed of each job, over the faster peer", each, 1, at_least=True)
        beyond = {job: overhead(each[SPILLFLOW]) for job, each in results.items()}
        yield Target("Seconds of the process beyond the work", beyond, 5)

    def warm(self) -> Iterator[Target]:
        with warm_cluster(self.arguments.set) as address:
            results = self._jobs("warm", self.arguments.scale, [f"cluster.address={address}"])
        beyond = {job: overhead(each[SPILLFLOW]) for job, each in results.items()}
        yield Target("Seconds beyond the work on a warm cluster", beyond, 3)

    def pool(self) -> Iterator[Target]:
        size, scale = self.arguments.pool, self.arguments.scale
        capped = self._on_one_cluster("pool", scale, [f"cluster.rmm_maximum_pool_size={size}"])
        yield Target(f"Work in a {size} pool, over uncapped", self._over_uncapped(capped), 4)

    def double(self) -> Iterator[Target]:
        doubled = self._on_one_cluster("double", 2 * self.arguments.scale)
        yield Target("Work at twice the scale, over once", self._over_uncapped(doubled), 2.3)

    def clicks(self) -> Iterator[Target]:
        arguments, rival = self.arguments, "duckdb" if self.arguments.cpu else "polars-gpu"
        source = clicks.click_log(arguments.folder, arguments.click_files, arguments.click_rows)
        entrants = {
            SPILLFLOW: spillflow(yardstick.PIPELINE, [f"source.path={source}"], arguments),
            rival: peer([yardstick.PEERS_SCRIPT, rival, source], arguments),
        }
        results = measure("clicks", entrants, clicks.digest, arguments)
        self.measured["clicks"] = {source.name: results}
        speed = ratio(work(results[rival]), work(results[SPILLFLOW]))
        yield Target(f"Speed on the click log, over {rival}", {"": speed}, 4, at_least=True)

    def cpu(self) -> Iterator[Target]:
        scale = self.arguments.cpu_scale
        for job in self.arguments.jobs:
            self._pipeline(job, scale)
        with confined(CPU_CORES):
            results = self._jobs("cpu", scale, [ON_CPU], ["duckdb"])
        times = [ratio(work(each[SPILLFLOW]), work(each["duckdb"])) for each in results.values()]
        label = (
            f"CPU backend's work at scale {scale:g}, geometric mean of {len(times)}, over duckdb"
        )
        yield Target(label, mean(times), 1.5)

    def tiny(self) -> Iterator[Target]:
        file, empty = self.scratch / "tiny.yaml", self.scratch / "empty.py"
        rows = (f"{number},{number % 7}.5\n" for number in range(1000))
        (self.scratch / "tiny.csv").write_text("id,x\n" + "".join(rows))
        file.write_text(json.dumps(TINY))
        empty.write_text(EMPTY_FLOW)
        entrants = {
            SPILLFLOW: self._spillflow(file, [ON_CPU]),
            "empty flow": peer([empty], self.arguments),
        }
        with confined(CPU_CORES):
            results = measure("tiny", entrants, lambda _: "no digest", self.arguments)
        self.measured["tiny"] = {"tiny": results}
        times = ratio(whole(results[SPILLFLOW]), whole(results["empty flow"]))
        yield Target("A tiny gated run's process, over an empty flow's", {"": times}, 2.5)

    def profile(self) -> None:
        """Prints where each job's time goes, in place of any target."""
        arguments = self.arguments
        for job in arguments.jobs:
            file = self._pipeline(job, arguments.cpu_scale if arguments.cpu else arguments.scale)
            with tempfile.TemporaryDirectory(prefix="out-", dir=arguments.folder) as output:
                command = HERE / "everyday_profile.py", file, f"export.path={output}/out"
                try:
                    print(call(*command, *arguments.set, timeout=arguments.timeout), flush=True)
                except Failure as error:
                    print(f"== {job}: FAILED: {error}", flush=True)

    @cached_property
    def _uncapped(self) -> Results:
        return self._on_one_cluster("uncapped", self.arguments.scale)

    def _over_uncapped(self, results: Results) -> dict[str, float | None]:
        return {
            job: ratio(work(each[SPILLFLOW]), work(self._uncapped[job][SPILLFLOW]))
            for job, each in results.items()
        }

    def _data(self, scale: float) -> Path:
        return Path(self.arguments.folder, f"everyday-{scale:g}")

    def _pipeline(self, job: str, scale: float) -> Path:
        for table in JOBS[job].tables:
            everyday_jobs.make(self._data(scale), table, scale)
        file = self.scratch / f"{job}.yaml"
        file.write_text(json.dumps(everyday_jobs.pipeline(job, self._data(scale))))
        return file

    def _spillflow(self, file: Path, settings: Sequence[str]) -> Entrant:
        last = {"set": [*self.arguments.set, *settings]}
        return spillflow(file, [], argparse.Namespace(**vars(self.arguments) | last))

    def _jobs(
        self, row: str, scale: float, settings: Sequence[str] = (), peers: Sequence[str] = ()
    ) -> Results:
        results = self.measured[row] = {}
        for job in self.arguments.jobs:
            entrants = {SPILLFLOW: self._spillflow(self._pipeline(job, scale), settings)}
            for name in peers:
                command = HERE / "everyday_peers.py", name, job, self._data(scale)
                entrants[name] = peer(command, self.arguments)
            results[job] = self._measure(row, job, entrants)
        return results

    def _on_one_cluster(self, row: str, scale: float, settings: Sequence[str] = ()) -> Results:
        files = {job: self._pipeline(job, scale) for job in self.arguments.jobs}
        with one_cluster([*self.arguments.set, *settings]) as entrant:
            results = self.measured[row] = {
                job: self._measure(row, job, {SPILLFLOW: entrant(file)})
                for job, file in files.items()
            }
        return results

    def _measure(self, row: str, job: str, entrants: Mapping[str, Entrant]) -> dict[str, Result]:
        digest = partial(everyday_jobs.digest, job)
        return measure(f"{job} ({row})", entrants, digest, self.arguments)

    def print_times(self) -> None:
        """Each row's seconds, of the work and of the whole process."""
        for row, results in self.measured.items():
            names = list(next(iter(results.values())))
            print(f"\n| {row}: work / whole | {' | '.join(names)} |\n{'|---' * (len(names) + 1)}|")
            for job, each in results.items():
                cells = (
                    "failed" if result.failed else f"{work(result):.2f} / {whole(result):.1f}"
                    for result in each.values()
                )
                print(f"| {job} | {' | '.join(cells)} |")

    def faults(self) -> Iterator[str]:
        """Spillflow's failures, and digests that differ among runs on the same data."""
        for row, results in self.measured.items():
            for job, each in results.items():
                same_data = self.measured.get(SAME_DATA.get(row, row), {})
                if each[SPILLFLOW].failed:
                    yield f"{job} ({row}) FAILED"
                elif not agree([*each.values(), *same_data.get(job, {}).values()]):
                    yield f"{job} ({row}): THE DIGESTS DIFFER"


@contextmanager
def confined(cores: int) -> Iterator[None]:
    """The processes that are started in the block have so many cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(before)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def warm_cluster(settings: Sequence[str]) -> Iterator[str]:
    """`spillflow cluster up` for the block. Gives its address."""
    flags = [word for setting in settings for word in ("--set", setting)]
    command = [sys.executable, "-m", "spillflow", "cluster", "up", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"cluster\.address=(\S+)", line) for line in process.stdout or ())
            if (address := next(filter(None, found), None)) is None:
                raise Failure("The warm cluster did not start.")
            yield address[1]
        finally:
            process.terminate()


def main() -> bool:
    """Whether Spillflow finished every job, with the peers' digests."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, help="default: all")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB")
    parser.add_argument("--scale", type=float, default=30, help="TPC-H's scale factor")
    parser.add_argument("--cpu-scale", type=float, default=2, help="that of `cpu`, and its profile")
    parser.add_argument("--pool", default="14GB")
    parser.add_argument("--click-files", type=int, default=clicks.FILES)
    parser.add_argument("--click-rows", type=int, default=clicks.ROWS, help="in each file")
    parser.add_argument("--profile", action="store_true", help="print where each job's time goes")
    parser.epilog = f"Jobs: {', '.join(JOBS)}"
    arguments = parse(parser, list(PEERS), "duckdb", gpu_peers=["polars-gpu", "duckdb"])
    arguments.rows = arguments.rows or (CPU_ROWS if arguments.cpu else ROWS)
    if arguments.cpu and "pool" in arguments.rows:
        parser.error("the row `pool` needs a GPU")
    if not min(arguments.scale, arguments.cpu_scale) > 0:
        parser.error("a scale should be above 0")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(arguments, Path(scratch))
        if arguments.profile:
            benchmark.profile()
            return True
        with prefect_server(arguments):
            rows = (row for row in ROWS if row in arguments.rows)
            targets = [target for row in rows for target in getattr(benchmark, row)()]
    benchmark.print_times()
    print(f"\n| Medians of {arguments.repeats} | Target | Measured, at worst | |")
    print("|---|---|---|---|")
    faults = list(benchmark.faults())
    print(*targets, "", *faults or ["The digests are equal."], sep="\n")
    return not faults


if __name__ == "__main__":
    sys.exit(not main())
