"""How much the workers have sent each other."""

from dataclasses import dataclass
from typing import Any

from distributed import Client

from spillflow.memory.spillable import current_store


@dataclass(frozen=True)
class Transfers:
    """`from_device` is the part of `sent` that never touched the host."""

    sent: int = 0
    from_device: int = 0

    def __sub__(self, earlier: "Transfers") -> "Transfers":
        return Transfers(self.sent - earlier.sent, self.from_device - earlier.from_device)


def _of_worker(dask_worker: Any) -> tuple[int, int]:
    store = current_store()
    return dask_worker.transfer_outgoing_bytes_total, store.metrics.sent_from_device if store else 0


def read_transfers(client: Client) -> Transfers:
    """The bytes since the workers started. The small results that a client fetched count too."""
    return Transfers(*map(sum, zip(*client.run(_of_worker).values(), strict=True)))
