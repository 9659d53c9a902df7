"""The bytes that pass between this process and the rest of a cluster, as Linux counts them."""

import socket
import struct
import sys
from contextlib import suppress
from typing import Any

import psutil
from pydantic import BaseModel

from spillflow.engine import Executor

# `struct tcp_info` of linux/tcp.h, up to `tcpi_bytes_acked` and `tcpi_bytes_received`.
_TCP_INFO = struct.Struct("120xQQ")


class Traffic(BaseModel):
    """Bytes from and to the flow's process: tasks, their small results, and heartbeats."""

    sent: int
    received: int


def _totals(ports: set[str]) -> dict[Any, tuple[int, ...]]:
    """The bytes sent and received so far on each open connection to or from those ports."""
    connections = psutil.Process().net_connections("tcp") if ports else []
    own = {(each.laddr, each.raddr): each for each in connections if each.raddr}
    totals = {}
    for (here, there), each in own.items():
        # A local scheduler is in this process, and so are both ends of the client's talk.
        if (there, here) not in own and ports & {str(end[1]) for end in (here, there) if end}:
            with suppress(OSError), socket.fromfd(each.fd, each.family, each.type) as copy:
                info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                totals[here, there] = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
    return totals


class TrafficMeter:
    """Counts from when it is made until `stop`, on the connections that are open then."""

    def __init__(self, executor: Executor) -> None:
        self._ports: set[str] = set()
        if executor.client is not None and sys.platform == "linux":
            cluster = executor.client.scheduler_info(n_workers=-1)
            addresses = [cluster.get("address", ""), *cluster.get("workers", ())]
            self._ports = {address.rpartition(":")[2] for address in addresses}
        self._before = _totals(self._ports)

    def stop(self) -> Traffic | None:
        """`None` if nothing could be counted: without workers, over UCX, or not on Linux."""
        sent = received = 0
        for ends, now in _totals(self._ports).items():
            before = self._before.get(ends, (0, 0))
            sent, received = sent + now[0] - before[0], received + now[1] - before[1]
        return Traffic(sent=sent, received=received) if sent or received else None
