"""Letting a worker that replaces a lost one start in the GPU memory that is left.

Over UCX the other workers keep the lost one's pool mapped, and so allocated.
"""

import logging
from typing import Any

from dask.utils import format_bytes
from distributed import WorkerPlugin

from spillflow.cluster.devices import visible_gpus
from spillflow.memory.spans import aligned

_SHARE_OF_FREE = 0.8
_logger = logging.getLogger("spillflow")


class ReplacementPlugin(WorkerPlugin):
    """Goes before dask-cuda's plugin `pool`. It leaves a cluster's first workers alone."""

    name = "spillflow-replacement"

    def __init__(self, pool: Any) -> None:
        self.pool, self.is_replacement = pool, False

    def setup(self, worker: Any) -> None:
        wanted = self.pool.initial_pool_size
        if not self.is_replacement or wanted is None or self.pool.managed_memory:
            return
        if wanted > (free := visible_gpus()[0].free):
            self.pool.initial_pool_size = size = aligned(int(free * _SHARE_OF_FREE))
            _logger.warning(
                "The GPU is still partly taken, so a new worker has a pool of %s and not %s.",
                *map(format_bytes, (size, wanted)),
            )


def expect_replacements(cluster: Any) -> None:
    """Once all workers are up. A nanny gives each later process the plugins as they are then."""
    for worker in cluster.worker_spec.values():
        for plugin in worker["options"].get("plugins", ()):
            if isinstance(plugin, ReplacementPlugin):
                plugin.is_replacement = True
