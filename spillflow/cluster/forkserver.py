"""A fork server, which imports the workers' libraries while this process imports its own.

It takes no GPU, and is no part of a cluster. A process can have only one, with one environment, so
this is for commands that start one cluster.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import multiprocessing
import multiprocessing.forkserver
import os
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import psutil

from spillflow.cluster.devices import resolve_gpu_request
from spillflow.cluster.environment import for_libraries, for_process
from spillflow.config.cluster import ClusterConfig

if TYPE_CHECKING:
    from spillflow.backend import BackendName

BACKEND_VARIABLE = "SPILLFLOW_PRELOAD"

_CUDA_NOT_INITIALIZED = 3
_served: set[BackendName] = set()
_server_is_fit = False


def preload_workers(config: ClusterConfig) -> None:
    """Starts the server for the cluster that `config` describes, and returns at once."""
    if _served or config.address is not None:
        return
    backend: BackendName = "gpu" if resolve_gpu_request(config).count else "cpu"
    variables = {
        # Dask gives its workers this seed, unless there is one.
        "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "6640"),
        **for_process(),
        **for_libraries(backend),
        BACKEND_VARIABLE: backend,
        # The server would otherwise look for libraries in the working folder first.
        "PYTHONSAFEPATH": os.environ.get("PYTHONSAFEPATH") or BACKEND_VARIABLE,
    }
    multiprocessing.set_forkserver_preload(["spillflow.cluster.preload"])
    # Its socket cannot be made in a folder with a very long path. Workers then start anew.
    with _environment(variables), contextlib.suppress(OSError):
        multiprocessing.forkserver.ensure_running()
        _served.add(backend)
        # It would finish its imports first, and keep the command's output open that long.
        atexit.register(_end_server)


def _end_server() -> None:
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if any("multiprocessing.forkserver" in word for word in child.cmdline()):
                child.kill()


def can_fork(backend: BackendName) -> bool:
    """Whether there is a server that is fit to start such workers. Waits for its imports."""
    if backend not in _served:
        return False
    trial = multiprocessing.get_context("forkserver").Process(target=_exit_unless_fit)
    try:
        trial.start()
    except (OSError, EOFError):
        return False  # An import has failed there, and a new worker will tell why.
    trial.join()
    return not trial.exitcode


def confirm_server() -> None:
    """For the server, after its imports. CUDA does not survive a fork, so it must not be up."""
    global _server_is_fit
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        _server_is_fit = True
    else:
        status = driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))
        _server_is_fit = status == _CUDA_NOT_INITIALIZED


def _exit_unless_fit() -> None:
    sys.exit(not _server_is_fit)


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
