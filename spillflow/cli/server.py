"""The Prefect server behind a command."""

import functools
import subprocess

from spillflow.cli.logs import show_logs
from spillflow.errors import SpillflowError
from spillflow.locks import Lock, wait_for
from spillflow.report.progress import Reporter

_START_SECONDS = 180  # a new database takes longer than Prefect's own limit
_tethers: list[subprocess.Popen[bytes]] = []


def tether(pid: int) -> None:
    """Ends a child process when this one ends, even by `kill -9`: the pipe then closes."""
    watch = ["sh", "-c", 'cat >/dev/null; kill "$0" 2>/dev/null', str(pid)]
    quiet = subprocess.DEVNULL
    _tethers.append(
        subprocess.Popen(
            watch, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        )
    )


@functools.cache
def ensure_server() -> None:
    """Checks that the configured server answers, or else starts Prefect's temporary one."""
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    show_logs()
    if settings.api.url is not None:
        with get_client(sync_client=True) as client:
            failure = client.api_healthcheck()
        if failure is not None:
            raise SpillflowError(
                f"The Prefect server at {settings.api.url} does not answer ({failure}). "
                "Start it, or unset PREFECT_API_URL to use a temporary one."
            )
        return

    from prefect.server.api.server import SubprocessASGIServer

    say = Reporter().say
    say("No Prefect server is configured; starting a temporary one.")
    # Two servers that set up one database at the same time both fail.
    settings.home.mkdir(parents=True, exist_ok=True)
    lock = Lock(settings.home / "spillflow-server.lock")
    wait_for(lambda: lock.try_acquire() or None, lambda: "another to start", _START_SECONDS, say)
    try:
        server = SubprocessASGIServer()
        server.start(timeout=_START_SECONDS)
    finally:
        lock.release()
    assert server.server_process is not None
    tether(server.server_process.pid)
