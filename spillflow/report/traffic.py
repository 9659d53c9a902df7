"""The bytes that pass between this process and the rest of a cluster, as Linux counts them."""

import os
import socket
import stat
import struct
import sys
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from spillflow.engine import Executor

# `struct tcp_info` of linux/tcp.h, up to `tcpi_bytes_acked` and `tcpi_bytes_received`.
_TCP_INFO = struct.Struct("120xQQ")


class Traffic(BaseModel):
    """Bytes from and to the flow's process: tasks, their small results, and heartbeats."""

    sent: int
    received: int


def _totals(ports: set[str]) -> dict[Any, tuple[int, ...]]:
    """The bytes sent and received so far on each open connection to or from those ports.

    psutil would have the kernel list all of the machine's connections, which takes 10 ms.
    """
    own = {}
    for name in os.listdir("/proc/self/fd") if ports else ():
        with suppress(OSError):  # closed meanwhile, not connected, or not TCP
            if stat.S_ISSOCK(os.fstat(int(name)).st_mode):
                with socket.fromfd(int(name), socket.AF_INET6, socket.SOCK_STREAM) as copy:
                    info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                    ends = copy.getsockname(), copy.getpeername()
                own[ends] = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
    # A local scheduler is in this process, and so are both ends of the client's talk.
    return {
        (here, there): counts
        for (here, there), counts in own.items()
        if (there, here) not in own and ports & {str(here[1]), str(there[1])}
    }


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
