"""Three everyday jobs that shuffle, on two workers that share a GPU, beside one worker.

    python benchmarks/exchange.py /dev/shm [--protocols ucx tcp] [--jobs sort] [--repeats 3]
    python benchmarks/exchange.py /dev/shm --cpu --scale 1

It prints the work's time, and the share of the exchanged bytes that touched the host. Then it
kills a worker in the middle of a shuffle. The exit code is 1 if any digest differs.
"""

import argparse
import json
import os
import signal
import statistics
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import everyday_jobs
from distributed import Client
from harness import Failure, positive
from in_process import run_on

from spillflow.cluster.transfers import read_transfers
from spillflow.runtime import Runtime

JOBS = ("sort", "deduplicate", "wide_join")
MOST_TIMES_ONE = {"ucx": 1.3, "tcp": 1.5}
MID_SHUFFLE_BYTES = 2**20


def run(job: str, data: Path, runtime: Runtime, cluster: Mapping[str, Any]) -> tuple[float, str]:
    """The seconds of the work, and the output's digest."""
    pipeline = everyday_jobs.pipeline(job, data) | {"cluster": cluster}
    pipeline["transform"] = [
        {**step, "broadcast_limit": 1} if step["op"] == "join" else step
        for step in pipeline["transform"]
    ]
    with tempfile.TemporaryDirectory(prefix="out-", dir=data.parent) as scratch:
        file, output = Path(scratch, "pipeline.yaml"), Path(scratch, "out")
        file.write_text(json.dumps(pipeline))
        return run_on(runtime, file, output), everyday_jobs.digest(job, output)


@contextmanager
def killing_a_worker(client: Client) -> Iterator[None]:
    """Ends one as soon as the workers have sent each other rows in the block."""
    before, over = read_transfers(client), threading.Event()
    victim, killed = min(client.run(os.getpid).values()), threading.Event()

    def watch() -> None:
        while not over.wait(0.02):
            if (read_transfers(client) - before).sent > MID_SHUFFLE_BYTES:
                os.kill(victim, signal.SIGKILL)
                killed.set()
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
    if not killed.is_set():
        raise Failure("The job ended before its workers had exchanged rows. Raise --scale.")


def clusters(arguments: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """The settings of one worker, and then those of two for each protocol."""
    if arguments.cpu:
        return {"one": {"gpus": 0, "cpu_workers": 1}, "tcp": {"gpus": 0, "cpu_workers": 2}}
    two = {"gpus": 1, "workers_per_gpu": 2}
    return {"one": {"gpus": 1}} | {
        protocol: two | {"protocol": protocol, "enable_nvlink": protocol == "ucx"}
        for protocol in arguments.protocols
    }


def main() -> bool:
    """Whether each job has one digest."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("folder", type=Path, help="for the data and outputs, such as /dev/shm")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--protocols", nargs="+", choices=MOST_TIMES_ONE, default=MOST_TIMES_ONE)
    parser.add_argument("--scale", type=float, default=30, help="TPC-H's scale factor")
    parser.add_argument("--repeats", type=positive, default=3)
    parser.add_argument("--cpu", action="store_true", help="two CPU workers, over TCP")
    arguments = parser.parse_args()
    data = arguments.folder.absolute() / f"everyday-{arguments.scale:g}"
    for table in {table for job in arguments.jobs for table in everyday_jobs.JOBS[job].tables}:
        everyday_jobs.make(data, table, arguments.scale)
    alone, digests = dict[str, float](), defaultdict(set)
    for name, cluster in clusters(arguments).items():
        with Runtime.start(**cluster) as runtime:
            client = runtime.executor.client
            for job in arguments.jobs:
                before = read_transfers(client)
                runs = [run(job, data, runtime, cluster) for _ in range(arguments.repeats)]
                moved, seconds = (
                    read_transfers(client) - before,
                    statistics.median(t for t, _ in runs),
                )
                digests[job].update(digest for _, digest in runs)
                line = f"{job}, {name}: {seconds:.2f} s"
                if job in alone:
                    line += (
                        f", {seconds / alone[job]:.2f} times one worker's (target: at most "
                        f"{MOST_TIMES_ONE[name]}); {moved.sent / len(runs) / 1e9:.2f} GB sent, "
                        f"{max(0, 1 - moved.from_device / moved.sent):.2%} through the host"
                    )
                alone.setdefault(job, seconds)
                print(line, flush=True)
            if name in MOST_TIMES_ONE:
                job = arguments.jobs[-1]
                with killing_a_worker(client):
                    seconds, digest = run(job, data, runtime, cluster)
                digests[job].add(digest)
                client.wait_for_workers(2, timeout=60)  # its replacement must start
                print(f"{job}, {name}, with a worker killed: {seconds:.2f} s", flush=True)
    differing = [job for job, found in digests.items() if len(found) > 1]
    print(f"THE DIGESTS DIFFER: {differing}" if differing else "The digests are equal.")
    return not differing


if __name__ == "__main__":
    sys.exit(not main())
