"""Taking GPUs for oneself, so that two runs never share one."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from spillflow.cluster import devices
from spillflow.cluster.devices import Gpu, GpuRequest
from spillflow.core.locks import Lock, describe_lock_holder, wait_for


@dataclass(frozen=True)
class GpuReservation:
    """The GPUs now held; or, where a warm cluster holds them for good, its `address`."""

    gpus: Sequence[Gpu] = ()
    locks: Sequence[Lock] = ()
    address: str | None = None

    def advertise(self, address: str) -> None:
        """Tells runs that want these GPUs to join the cluster at `address` instead."""
        for lock in self.locks:
            lock.describe(address=address)


def lock_directory() -> Path:
    """The folder of GPU locks, which every user of the machine shares."""
    default = Path(tempfile.gettempdir(), "spillflow-locks")
    folder = Path(os.environ.get("SPILLFLOW_LOCK_DIR") or default)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o777)
    return folder


@contextlib.contextmanager
def reserve_gpus(
    wanted: GpuRequest, timeout: float, say: Callable[[str], None]
) -> Iterator[GpuReservation]:
    """Queues until enough of the candidates are free. It takes all that it needs, or none."""
    locks = {gpu.uuid: Lock(lock_directory() / f"{gpu.uuid}.lock") for gpu in wanted.candidates}
    busy: list[Lock] = []

    def attempt() -> GpuReservation | None:
        busy.clear()
        taken: list[str] = []
        for gpu in wanted.by_preference(devices.installed_gpus()) if locks else ():
            if len(taken) < wanted.count:
                lock = locks[gpu.uuid]
                taken.append(gpu.uuid) if lock.try_acquire() else busy.append(lock)
        if len(taken) == wanted.count:
            # Free memory is read only now that the last holder has left.
            now = {gpu.uuid: gpu for gpu in devices.installed_gpus()} if taken else {}
            return GpuReservation([now[uuid] for uuid in taken], [locks[uuid] for uuid in taken])
        for uuid in taken:
            locks[uuid].release()
        warm = [address for lock in busy if (address := lock.holder().get("address"))]
        return GpuReservation(address=warm[0]) if len(locks) - len(warm) < wanted.count else None

    try:
        yield wait_for(
            attempt, lambda: f"a GPU that {describe_lock_holder(busy[0])} holds", timeout, say
        )
    finally:
        for lock in locks.values():
            lock.release()
