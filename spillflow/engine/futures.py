"""Waiting for a cluster's tasks, but not for those that will never end."""

import asyncio
import concurrent.futures
import queue
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from distributed import Client, Future, KilledWorker

from spillflow.core.errors import SpillflowError
from spillflow.engine.overlap import waiting
from spillflow.engine.watchdog import Watchdog, killed_worker_error
from spillflow.memory.pressure import OutOfMemoryError

SECONDS_BETWEEN_CHECKS = 1.0
_SCHEDULER_REFUSAL = "worth of input dependencies"


def as_completed(client: Client, futures: Sequence[Future[Any]]) -> Iterator[Future[Any]]:
    """Each future once it is done. Raises the first error.

    Dask's `as_completed` can miss its signal, and sleep 0.1 s.
    """
    signals: queue.SimpleQueue[Future[Any] | None] = queue.SimpleQueue()
    for future in futures:
        if future.done():
            signals.put(future)
        else:
            future.add_done_callback(signals.put)
    pending, watchdog = set(futures), Watchdog(client)
    while pending:
        try:
            with nullcontext() if signals.qsize() else waiting(partial(signals.put, None)):
                changed = {signals.get(timeout=SECONDS_BETWEEN_CHECKS)}
        except queue.Empty:
            # A result that was lost with its worker signals that, and not that it is back.
            changed = set(pending)
            watchdog.check()
        for future in [each for each in pending.intersection(changed) if each.done()]:
            watchdog.reset()
            if future.status in ("error", "cancelled"):
                with _explained(client):
                    future.result()
            pending.remove(future)
            yield future


def gather(client: Client, futures: Sequence[Future[Any]]) -> list[Any]:
    """The results. One that was lost with its worker is computed again, which may never end."""

    async def results() -> list[Any]:
        return list(await client.gather(futures, asynchronous=True))

    loop: Any = client.loop
    gathering = asyncio.run_coroutine_threadsafe(results(), loop.asyncio_loop)
    watchdog = Watchdog(client)

    def is_done() -> bool:
        with waiting(gathering.cancel):
            return bool(concurrent.futures.wait([gathering], SECONDS_BETWEEN_CHECKS).done)

    try:
        while not is_done():
            if not all(future.done() for future in futures):
                watchdog.check()
    finally:
        gathering.cancel()
    with _explained(client):
        return gathering.result()


@contextmanager
def _explained(client: Client) -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        explained = killed_worker_error(client, error)
        raise explained from explained.__cause__
    except MemoryError as error:  # Dask's, since a task's own are explained where it runs
        if _SCHEDULER_REFUSAL not in str(error):
            raise OutOfMemoryError(
                f"Memory ran out while Dask moved a task's input or result ({error}). "
                "Lower `source.part_size`, or on a GPU `cluster.device_memory_limit`."
            ) from error
        raise SpillflowError(
            f"{str(error).partition(' It seems')[0]} Raise `cluster.memory_limit`, or the memory "
            "limit of workers that you start yourself."
        ) from error
