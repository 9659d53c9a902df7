"""Dask's own scheduler, with workers that compute nothing and only report each result's size."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask
from dask import task_spec
from dask.utils import key_split
from distributed import Client, Scheduler, wait
from distributed.comm import Comm, connect, inproc
from distributed.versions import get_versions

BYTES_A_SECOND = 10 * 2**30
"""What a stand-in claims to get through. The scheduler weighs that against moving data."""


@dataclass(frozen=True)
class Graph:
    """One submission: each task's inputs and the size of its result, and the keys that stay."""

    inputs: Mapping[str, Sequence[str]]
    nbytes: Mapping[str, int]
    wanted: Sequence[str]


@dataclass
class Tally:
    """By the kind of task: how many ran, the bytes fetched from other workers, and who ran them."""

    tasks: Counter[str] = field(default_factory=Counter)
    moved: Counter[str] = field(default_factory=Counter)
    workers: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    largest_result: int = 0
    cpu_seconds: float = 0.0


class StandIn:
    """Speaks a worker's half of the scheduler's protocol, and finishes each task at once."""

    def __init__(self, nbytes: Mapping[str, int], tally: Tally) -> None:
        self._address, self._nbytes, self._tally = inproc.new_address(), nbytes, tally
        self._held: set[str] = set()

    async def register(self, scheduler: str, threads: int) -> Comm:
        comm = await connect(scheduler)
        await comm.write(
            {
                **dict.fromkeys(("address", "name", "server_id", "stimulus_id"), self._address),
                **{name: {} for name in ("resources", "services", "extra")},
                "op": "register-worker",
                "reply": False,
                "resolve_address": False,
                "status": "running",
                "nthreads": threads,
                "now": time.time(),
                "memory_limit": None,
                "local_directory": "",
                "nanny": None,
                "versions": get_versions(),
                "metrics": {
                    "bandwidth": {"total": BYTES_A_SECOND, "workers": {}, "types": {}},
                    "digests_total_since_heartbeat": {},
                    "managed_bytes": 0,
                    "memory": 0,
                    "spilled_bytes": {"memory": 0, "disk": 0},
                },
            }
        )
        assert (await comm.read())["status"] == "OK"
        return comm

    async def serve(self, comm: Comm) -> None:
        while True:
            replies = []
            for message in await comm.read():
                if message["op"] == "compute-task":
                    replies += self._compute(message)
                elif message["op"] == "free-keys":
                    self._held.difference_update(message["keys"])
            await comm.write(replies)

    def _compute(self, message: Mapping[str, Any]) -> list[dict[str, Any]]:
        key, inputs, tally = message["key"], message["nbytes"], self._tally
        fetched, size = [each for each in inputs if each not in self._held], self._nbytes[key]
        self._held.update([*fetched, key])
        tally.tasks[key_split(key)] += 1
        tally.moved[key_split(key)] += sum(inputs[each] for each in fetched)
        tally.workers[key_split(key)].add(self._address)
        tally.largest_result = max(tally.largest_result, size)
        seconds = 0.001 + (sum(inputs.values()) + size) / BYTES_A_SECOND
        finished = {
            "op": "task-finished",
            "key": key,
            "run_id": message["run_id"],
            "nbytes": size,
            "type": b"",
            "typename": "",
            "metadata": {},
            "startstops": [{"action": "compute", "start": 1.0, "stop": 1.0 + seconds}],
        }
        replies = [{"op": "add-keys", "keys": fetched}, finished] if fetched else [finished]
        return [each | {"stimulus_id": key} for each in replies]


def schedule(graphs: Sequence[Graph], workers: int, threads: int) -> Tally:
    """Submits the graphs one after the other. Everything runs in this process, without a socket."""
    # These three go by the wall clock, which means nothing where tasks take no time.
    untimed = {"work-stealing": False, "active-memory-manager.start": False, "worker-ttl": None}
    with dask.config.set({f"distributed.scheduler.{k}": v for k, v in untimed.items()}):
        return asyncio.run(_schedule(graphs, workers, threads))


async def _schedule(graphs: Sequence[Graph], workers: int, threads: int) -> Tally:
    tally, nbytes = Tally(), {key: size for each in graphs for key, size in each.nbytes.items()}
    async with (
        Scheduler(protocol="inproc", dashboard=False, dashboard_address="127.0.0.1:0") as scheduler,
        Client(scheduler.address, asynchronous=True) as client,
        asyncio.TaskGroup() as group,
    ):
        serving = {}
        for _ in range(workers):
            stand_in = StandIn(nbytes, tally)
            comm = await stand_in.register(scheduler.address, threads)
            serving[comm] = group.create_task(stand_in.serve(comm))
        started, held = time.process_time(), {}
        for graph in graphs:
            tasks = {
                key: task_spec.Task(key, print, *map(task_spec.TaskRef, inputs))
                for key, inputs in graph.inputs.items()
            }
            earlier = {k: held[k] for own in graph.inputs.values() for k in own if k not in tasks}
            futures = client.get(tasks | earlier, list(graph.wanted), sync=False)
            await wait(futures)
            held.update(zip(graph.wanted, futures, strict=True))
        tally.cpu_seconds = time.process_time() - started
        await client.close()
        for comm, task in serving.items():
            task.cancel()
            await comm.close()
    return tally
