"""Prefect's temporary server, in a helper process that imports it while the command starts."""

import atexit
import functools
import multiprocessing.connection
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from spillflow.core.errors import SpillflowError
from spillflow.core.helper_process import HelperProcess
from spillflow.core.locks import Lock, wait_for

START_SECONDS = 180  # a new database takes long
_GRACE_SECONDS = 5
# What Prefect gives the temporary server that it starts itself: no UI, and no scheduler.
_SETTINGS = {
    "PREFECT_UI_ENABLED": "0",
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT__SERVER_FINAL": "1",
}
_running: list[tuple[Any, threading.Thread]] = []


def preload_server() -> None:
    """Returns at once. Nothing listens, and no database is opened, before `start_server`."""
    if not os.environ.get("PREFECT_API_URL"):
        _helper()


def start_server(home: Path, say: Callable[[str], None]) -> str:
    """Gives its URL once it answers. It stops when this process ends."""
    helper, stopping = _helper(), threading.Event()
    # Two servers that set up one database at the same time both fail.
    home.mkdir(parents=True, exist_ok=True)
    lock = Lock(home / "spillflow-server.lock")
    wait_for(lambda: lock.try_acquire() or None, lambda: "another to start", START_SECONDS, say)
    try:
        port = helper.call(_listen)
    finally:
        lock.release()

    def stop() -> None:
        stopping.set()
        with suppress(SpillflowError):
            helper.call(_stop)

    atexit.register(stop)
    watch = helper.process.sentinel, stopping
    threading.Thread(target=_exit_without, args=watch, daemon=True).start()
    return f"http://127.0.0.1:{port}/api"


def _exit_without(server: int, stopping: threading.Event) -> None:
    """Ends this process if its server ends first, since Prefect would retry for many minutes."""
    multiprocessing.connection.wait([server])
    if not stopping.wait(_GRACE_SECONDS):
        print("Error: The temporary Prefect server was stopped. Run again.", file=sys.stderr)
        os._exit(SpillflowError.exit_code)


@functools.cache
def _helper() -> HelperProcess:
    return HelperProcess("the temporary Prefect server", _prepare)


def _prepare() -> None:
    os.environ.update(_SETTINGS)
    from prefect.settings import get_current_settings

    if get_current_settings().api.url is None:  # A profile may name a server, too.
        _application()


@functools.cache
def _application() -> Any:
    from prefect.server.api.server import create_app

    return create_app()


def _listen() -> int:
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0))
    # Connections inherit it. Without it, each answer's body waits for its header's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(_application(), log_level="error", lifespan="on"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    _running.append((server, thread))
    deadline = time.monotonic() + START_SECONDS
    while not server.started:
        if not thread.is_alive() or time.monotonic() > deadline:
            raise SpillflowError("The temporary Prefect server did not start; see above.")
        thread.join(0.02)
    return int(listener.getsockname()[1])


def _stop() -> None:
    """Lets the server store the last events."""
    for server, thread in _running:
        server.should_exit = True
        thread.join(_GRACE_SECONDS)
