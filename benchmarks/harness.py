"""What the benchmarks share: timing Spillflow and its peers in turn, each as a new process."""

import argparse
import json
import os
import re
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

SPILLFLOW = "spillflow"
FAR_SLOWER = 1.5

Entrant = Callable[[Path], float]
"""Does the job into a new folder, and gives the seconds of its work."""


class Failure(Exception):
    """One process failed, or did not do the whole job."""


def call(*command: object, timeout: float | None = None) -> str:
    """Runs Python with these arguments, and gives what it prints."""
    words = list(map(str, command))
    with subprocess.Popen(
        [sys.executable, *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            printed, errors = process.communicate(timeout=timeout)
        except BaseException as error:
            # Its workers would keep the GPU from the next run.
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, subprocess.TimeoutExpired):
                raise Failure(f"{' '.join(words)} took more than {timeout:g} s") from None
            raise
    if process.returncode:
        raise Failure(f"{' '.join(words)} exited {process.returncode}:\n{errors[-2000:]}")
    return printed.strip()


def positive(text: str) -> int:
    """An option that counts something."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("should be at least 1")
    return int(text)


def parse(
    parser: argparse.ArgumentParser,
    peers: Sequence[str],
    cpu_peer: str,
    gpu_peers: Sequence[str] | None = None,
) -> argparse.Namespace:
    """Adds the options that every comparison has, and applies them.

    `gpu_peers` run beside the GPU backend; by default the first peer does.
    """
    gpu_peers = list(peers[:1] if gpu_peers is None else gpu_peers)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("folder", type=Path, help="for the data and outputs, such as /dev/shm")
    parser.add_argument("--repeats", type=positive, default=3)
    parser.add_argument("--peers", nargs="*", choices=peers, help=f"default: {gpu_peers}")
    parser.add_argument("--cpu", action="store_true", help=f"the CPU backend, beside {cpu_peer}")
    parser.add_argument("--cores", type=positive, help="confine every process to so many cores")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each process")
    parser.add_argument("--no-server", action="store_true", help="each run starts Prefect's own")
    parser.add_argument("--set", action="append", default=[], help="passed to `spillflow run`")
    arguments = parser.parse_args()
    arguments.folder = arguments.folder.absolute()
    arguments.set.insert(0, f"cluster.gpus={0 if arguments.cpu else 1}")
    if arguments.peers is None:
        arguments.peers = [cpu_peer] if arguments.cpu else gpu_peers
    if arguments.cores:
        cores = sorted(os.sched_getaffinity(0))
        if arguments.cores > len(cores):
            parser.error(f"--cores is {arguments.cores}, but this machine has {len(cores)}")
        os.sched_setaffinity(0, cores[: arguments.cores])
    return arguments


def made(folder: Path, make: Callable[[Path], object]) -> Path:
    """`folder`, which `make` fills unless an earlier call has. Half-made data is never reused."""
    if not folder.exists():
        partial, started = folder.with_name(f"{folder.name}.partial"), time.perf_counter()
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        make(partial)
        partial.rename(folder)
        print(f"Made {folder} in {time.perf_counter() - started:.0f} s", flush=True)
    return folder


@contextmanager
def prefect_server(arguments: argparse.Namespace) -> Iterator[None]:
    """Has a server up for the block: that of `PREFECT_API_URL`, or a new one on loopback."""
    from spillflow.cli.server import local_server
    from spillflow.core import telemetry

    telemetry.disable_telemetry()
    if arguments.no_server or os.environ.get("PREFECT_API_URL"):
        yield
        return
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(PREFECT_HOME=home, PREFECT_SERVER_UI_ENABLED="false")
        with local_server(port) as url:
            os.environ["PREFECT_API_URL"] = url
            try:
                yield
            finally:
                del os.environ["PREFECT_API_URL"]


def spillflow(pipeline: Path, settings: Sequence[str], arguments: argparse.Namespace) -> Entrant:
    """`spillflow run`, whose work is from cluster up to published."""

    def run(output: Path) -> float:
        every = [*settings, f"export.path={output}", *arguments.set]
        flags = [word for setting in every for word in ("--set", setting)]
        command = "-m", "spillflow", "run", pipeline, "--json", *flags
        summary = json.loads(call(*command, timeout=arguments.timeout))
        if summary["status"] != "published" or summary["resumed"] or summary["expectations_failed"]:
            raise Failure(f"This was no full, clean run: {summary}")
        warnings = summary["warnings"] or ""
        print(f"  {summary['cluster']}: {summary['timings']} {warnings}", flush=True)
        return float(summary["timings"]["work"])

    return run


def peer(command: Sequence[object], arguments: argparse.Namespace) -> Entrant:
    """A script that takes the output last, and prints `work=1.2s`: no imports or cluster start."""

    def run(output: Path) -> float:
        printed = call(*command, output, timeout=arguments.timeout)
        if not (found := re.findall(r"work=([\d.]+)s", printed)):
            raise Failure(f"It printed no time: {printed}")
        return float(found[-1])

    return run


@contextmanager
def timed_work() -> Iterator[None]:
    """Prints what `peer` reads."""
    started = time.perf_counter()
    yield
    print(f"work={time.perf_counter() - started:.3f}s", flush=True)


@dataclass
class Result:
    """One entrant's seconds in each repeat, and the digest of its first output."""

    work: list[float] = field(default_factory=list)
    whole: list[float] = field(default_factory=list)
    digest: str = "no digest"
    failed: bool = False


def compare(
    job: str,
    entrants: Mapping[str, Entrant],
    digest: Callable[[Path], str],
    arguments: argparse.Namespace,
) -> bool:
    """`measure`, and whether all of them finished, with equal digests."""
    results = measure(job, entrants, digest, arguments).values()
    return agree(results) and not any(result.failed for result in results)


def agree(results: Iterable[Result]) -> bool:
    """Whether those that finished have one digest."""
    return len({result.digest for result in results if not result.failed}) < 2


def measure(
    job: str,
    entrants: Mapping[str, Entrant],
    digest: Callable[[Path], str],
    arguments: argparse.Namespace,
) -> dict[str, Result]:
    """Runs each in turn, repeatedly, and prints medians. One that fails is not run again.

    Nor is a further peer that is far slower than the first.
    """
    results = {name: Result() for name in entrants}
    first_peers = [result for name, result in results.items() if name != SPILLFLOW][:1]
    for repeat in range(1, arguments.repeats + 1):
        for name, result in results.items():
            if result.failed or (name != SPILLFLOW and _is_outclassed(result, first_peers)):
                continue
            with tempfile.TemporaryDirectory(prefix="out-", dir=arguments.folder) as scratch:
                output, started = Path(scratch, name), time.perf_counter()
                try:
                    result.work.append(entrants[name](output))
                    result.whole.append(time.perf_counter() - started)
                    times = f"work {result.work[-1]:.2f} s, whole process {result.whole[-1]:.1f} s"
                    print(f"{job}, {name}, run {repeat}: {times}", flush=True)
                    if repeat == 1:
                        result.digest = digest(output)
                        print(f"  {result.digest}", flush=True)
                except Exception as error:
                    result.failed = True
                    print(f"{job}, {name}, run {repeat}: FAILED: {error}", flush=True)
    _report(job, results)
    return results


def _is_outclassed(result: Result, first_peers: Sequence[Result]) -> bool:
    return any(
        result.work and each.work and result.work[0] > FAR_SLOWER * each.work[0]
        for each in first_peers
    )


def _report(job: str, results: Mapping[str, Result]) -> None:
    ours = results[SPILLFLOW]
    for name, result in results.items():
        parts = []
        for label, times, own in (
            ("work", result.work, ours.work),
            ("whole process", result.whole, ours.whole),
        ):
            if times:
                median = statistics.median(times)
                compared = own and result is not ours
                ratio = f" ({median / statistics.median(own):.2f}x Spillflow's)" if compared else ""
                parts.append(f"{label} {median:.2f} s{ratio}")
        parts += [result.digest, *["FAILED"] * result.failed]
        print(f"== {job}, {name}, median of {len(result.work)}: {', '.join(parts)}", flush=True)
    if not agree(results.values()):
        print(f"== {job}: THE DIGESTS DIFFER", flush=True)
