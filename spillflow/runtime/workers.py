"""Readying a worker for its first task."""

import gc
import sys

from spillflow.backend import BackendName
from spillflow.cluster.worker import import_libraries
from spillflow.core.threads import SWITCH_SECONDS
from spillflow.runtime.warm_up import warm_up

_prepared: set[str] = set()


def prepare_worker(name: BackendName) -> None:
    """Pays the costs of first use, which a task would pay while the other threads wait."""
    if name in _prepared:
        return
    sys.setswitchinterval(SWITCH_SECONDS)
    import_libraries(name)
    if name == "gpu":
        warm_up(name)
        gc.freeze()
    _prepared.add(name)
