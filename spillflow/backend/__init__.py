"""Columns and frames that behave the same on a CPU (Arrow) and on a GPU (cuDF).

Everything above this package is written once, against these classes.
"""

import functools
from contextlib import AbstractContextManager, nullcontext

from spillflow.backend.base import Backend, BackendName, Lookup
from spillflow.backend.column import Column
from spillflow.backend.frame import Frame, FrameContainer

__all__ = [
    "Backend",
    "BackendName",
    "Column",
    "Frame",
    "FrameContainer",
    "Lookup",
    "get_backend",
    "pooled",
]


@functools.cache
def get_backend(name: BackendName) -> Backend:
    """The backend of that name. Asking for the GPU imports cuDF, so only workers do it."""
    if name == "gpu":
        from spillflow.backend.gpu.backend import GpuBackend

        return GpuBackend()
    from spillflow.backend.cpu.backend import CpuBackend

    return CpuBackend()


def pooled(name: BackendName) -> AbstractContextManager[None]:
    """Spans work outside a worker. Device memory is reused in it, and given back at its end."""
    if name == "cpu":
        return nullcontext()
    from spillflow.backend.gpu import pool

    return pool.pooled()
