"""Real servers on loopback, which the tests start and stop."""

import contextlib
import signal
import socket
import subprocess
import time

import httpx
import psutil

from tests.project import command, environment


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, what, timeout=180):
    """Waits until `condition` gives something, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return result


def answers(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success


def background(*arguments, log, env=None, cwd=None):
    """Runs a Python module, and afterwards ends it and whatever it started."""
    return program(command(*arguments), log=log, env=env, cwd=cwd)


@contextlib.contextmanager
def program(arguments, *, log, env=None, cwd=None):
    """`background` for any command."""
    with open(log, "w") as output:
        process = subprocess.Popen(
            arguments,
            env=env or environment(),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            # A shell's background jobs ignore Ctrl-C, and their children would too.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            children = psutil.Process(process.pid).children(recursive=True)
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            for each in [*children, process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


def prefect_environment(home, **more):
    """An environment that knows nothing of the user's own Prefect set-up."""
    env = {k: v for k, v in environment().items() if not k.startswith("PREFECT_")}
    own = {"PREFECT_HOME": str(home), "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    return {**env, **own, "SPILLFLOW_LOCK_DIR": str(home / "locks"), **more}


class Prefect:
    """A Prefect server's API, and the environment in which commands use it."""

    def __init__(self, url, env):
        self.url, self.env = url, env

    def request(self, method, path, body=None):
        options = {"json": body, "trust_env": False, "timeout": 60}
        for pause in (0, 1, 2, 4, 8):
            time.sleep(pause)
            response = httpx.request(method, self.url + path, **options)
            # While its SQLite database is locked, the server asks its clients to try again.
            if response.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                break
        return response.raise_for_status().json() if response.content else None

    def get(self, path):
        return self.request("GET", path)

    def of_run(self, kind, run_id):
        """The run's `task_runs`, `artifacts` or `logs`."""
        by_id = {"any_": [run_id]}
        where = {"logs": {"flow_run_id": by_id}} if kind == "logs" else {"flow_runs": {"id": by_id}}
        return self.request("POST", f"/{kind}/filter", where)

    def log(self, run_id):
        return "\n".join(entry["message"] for entry in self.of_run("logs", run_id))

    def last_run(self, config):
        runs = self.request("POST", "/flow_runs/filter", {"sort": "START_TIME_DESC"})
        return next(run for run in runs if run["parameters"].get("config") == str(config))

    def wait(self, run_id, *states):
        """Waits for the run to end, or to reach one of `states`."""

        def arrived():
            run = self.get(f"/flow_runs/{run_id}")
            return (
                run["state_type"] in (states or ("COMPLETED", "FAILED", "CRASHED", "CANCELLED"))
                and run
            )

        return eventually(arrived, f"the flow run to be {states or 'over'}")


@contextlib.contextmanager
def prefect_server(home):
    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    env = prefect_environment(
        home,
        PREFECT_API_URL=url,
        PREFECT_UI_STATIC_DIRECTORY=str(home / "ui"),
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS="2",
        PREFECT_WORKER_QUERY_SECONDS="1",
        PREFECT_WORKER_PREFETCH_SECONDS="0",
    )
    start = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", port]
    with background(*start, log=home / "server.log", env=env):
        eventually(lambda: answers(f"{url}/health"), "the Prefect server")
        yield Prefect(url, env)


@contextlib.contextmanager
def s3_server(folder):
    """moto's S3 server. Yields its URL."""
    port = free_port()
    with background("moto.server", "-H", "127.0.0.1", "-p", port, log=folder / "moto.log"):
        eventually(lambda: answers(f"http://127.0.0.1:{port}/moto-api/"), "the S3 server")
        yield f"http://127.0.0.1:{port}"


def s3_environment(url):
    """The variables that lead a process to that server, and to no other."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "key-from-the-environment",
        "AWS_SECRET_ACCESS_KEY": "secret-from-the-environment",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
