"""Waiting for a cluster's tasks."""

import queue
import time
from collections.abc import Iterator, Sequence
from typing import Any

from distributed import Client, Future

from spillflow.errors import SpillflowError

SECONDS_WITHOUT_WORKERS = 300.0
"""Time for lost workers to be replaced. Dask alone would wait for them without end."""

_SECONDS_BETWEEN_LOOKS = 1.0


def as_done(client: Client, futures: Sequence[Future[Any]]) -> Iterator[Future[Any]]:
    """Each future once it is done. Dask's `as_completed` can miss its signal, and sleep 0.1 s."""
    signals: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    for future in futures:
        if future.done():
            signals.put(future)
        else:
            future.add_done_callback(signals.put)
    pending, alive = set(futures), time.monotonic()
    while pending:
        try:
            changed = {signals.get(timeout=_SECONDS_BETWEEN_LOOKS)}
            alive = time.monotonic()
        except queue.Empty:
            # A result that was lost with its worker signals that, and not that it is back.
            changed = set(pending)
            if client.nthreads():
                alive = time.monotonic()
            elif time.monotonic() - alive > SECONDS_WITHOUT_WORKERS:
                raise SpillflowError(
                    f"The cluster has had no workers for {SECONDS_WITHOUT_WORKERS:g} s. They "
                    "ended and did not start again, as when another program has filled their GPU "
                    "or their machine is lost. Check that, and run again."
                ) from None
        for future in changed & pending:
            if future.done():
                pending.remove(future)
                yield future
