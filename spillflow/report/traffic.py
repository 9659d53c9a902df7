"""Counting the bytes that pass between this process and the rest of a cluster.

Dask has no such count, so it is taken where Tornado's streams, which carry Dask's TCP
connections, read and write their sockets.
"""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from tornado.iostream import IOStream

from spillflow.engine import Executor

_Ends = tuple[Any, Any]
_meters: list[Counter[tuple[_Ends, str]]] = []


class Traffic(BaseModel):
    """Bytes from and to the flow's process: tasks, their small results, and heartbeats."""

    sent: int
    received: int


def _counting(method: Callable[..., Any], direction: str) -> Callable[..., Any]:
    @functools.wraps(method)
    def counted(stream: Any, data: Any) -> Any:
        size = method(stream, data)
        if size and _meters and (ends := _ends_of(stream)):
            for meter in tuple(_meters):
                meter[ends, direction] += size
        return size

    return counted


def _ends_of(stream: Any) -> _Ends | None:
    if "_spillflow_ends" not in vars(stream):
        try:
            stream._spillflow_ends = stream.socket.getsockname(), stream.socket.getpeername()
        except OSError:
            return None
    ends: _Ends = stream._spillflow_ends
    return ends


@functools.cache
def _instrument() -> None:
    for name, direction in (("write_to_fd", "sent"), ("read_from_fd", "received")):
        setattr(IOStream, name, _counting(getattr(IOStream, name), direction))


class TrafficMeter:
    """Counts from when it is made until `stop`."""

    def __init__(self, executor: Executor) -> None:
        self._counts: Counter[tuple[_Ends, str]] = Counter()
        scheduler = getattr(getattr(executor.client, "cluster", None), "scheduler", None)
        self._dashboard_port = getattr(getattr(scheduler, "http_server", None), "port", None)
        if executor.client is not None:
            _instrument()
            _meters.append(self._counts)

    def stop(self) -> Traffic | None:
        """`None` if nothing could be counted: without workers, or over UCX or TLS."""
        _meters[:] = [meter for meter in _meters if meter is not self._counts]
        counts, totals = dict(self._counts), {"sent": 0, "received": 0}
        connections = {ends for ends, _ in counts}
        for ((here, there), direction), size in counts.items():
            # A local scheduler is in this process, and so are both ends of the client's talk.
            if (there, here) not in connections and self._dashboard_port not in here[1:2]:
                totals[direction] += size
        return Traffic(**totals) if any(totals.values()) else None
