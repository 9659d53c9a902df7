"""The Prefect server behind a command."""

import functools
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spillflow.cli.logs import show_logs
from spillflow.cli.temporary_server import START_SECONDS, start_server
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.core.locks import wait_for
from spillflow.report.progress import Reporter

_tethers: list[subprocess.Popen[bytes]] = []


def exit_with_parent(pid: int) -> None:
    """Ends a child process when this one ends, even by `kill -9`: the pipe then closes."""
    watch = ["sh", "-c", 'cat >/dev/null; kill "$0" 2>/dev/null', str(pid)]
    quiet = subprocess.DEVNULL
    _tethers.append(
        subprocess.Popen(
            watch, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        )
    )


def configured_server() -> str | None:
    """The URL in Prefect's settings, if there is one. Raises if nothing answers there."""
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    url = get_current_settings().api.url
    if url is not None:
        with get_client(sync_client=True) as client:
            failure = client.api_healthcheck()
        if failure is not None:
            raise SpillflowError(
                f"The Prefect server at {url} does not answer ({failure}). "
                "Start it, or unset PREFECT_API_URL."
            )
    return url


@contextmanager
def local_server(port: int) -> Iterator[str]:
    """A full server, with its UI and scheduler, on loopback. Prefect uses it within the block."""
    import httpx
    from prefect.settings import PREFECT_API_URL, temporary_settings

    url = f"http://127.0.0.1:{port}/api"
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise ConfigError(
                f"Port {port} is taken. Choose another with --port, or if that is a Prefect "
                f"server, set PREFECT_API_URL={url}."
            )
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1"]
    process = subprocess.Popen(
        [*command, "--port", str(port)],
        env={**os.environ, "PREFECT_API_URL": url},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        # Ctrl-C must reach the server only after the deployments have been paused through it.
        start_new_session=True,
    )
    exit_with_parent(process.pid)

    def answers() -> bool | None:
        if process.poll() is not None:
            raise SpillflowError("The Prefect server stopped as it started; see its output above.")
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success or None
        return None

    try:
        wait_for(answers, lambda: "the Prefect server to start", START_SECONDS, print)
        with temporary_settings({PREFECT_API_URL: url}):
            yield url
    finally:
        process.terminate()
        process.wait()


@functools.cache
def ensure_server() -> None:
    """Uses the configured server, or else starts Prefect's temporary one."""
    from prefect.context import refresh_global_settings_context
    from prefect.settings import get_current_settings

    show_logs()
    if configured_server() is not None:
        return
    say = Reporter().say
    say("No Prefect server is configured; starting a temporary one.")
    url = start_server(get_current_settings().home, say)
    os.environ.update(PREFECT_API_URL=url, PREFECT_UI_URL="")  # It has no UI to link to.
    refresh_global_settings_context()
