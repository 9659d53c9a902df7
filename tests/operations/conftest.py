import contextlib
import os
import re
from pathlib import Path

import psutil
import pytest

from tests.project import call
from tests.servers import background, eventually


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.ops)
            item.add_marker(pytest.mark.timeout(900))


class Traps:
    """See traps/sitecustomize.py. Every process started with `env` carries the folder's name."""

    def __init__(self, folder, env):
        self.folder = folder
        path = os.pathsep.join([str(Path(__file__).with_name("traps")), env["PYTHONPATH"]])
        self.env = {**env, "PYTHONPATH": path, "TEST_TRAPS": str(folder)}

    def set(self, stage, action):
        for stale in self.folder.glob(f"{stage}.*"):
            stale.unlink()
        (self.folder / stage).write_text(action)

    def sprung(self, stage):
        """Waits, and gives the worker's and the flow's processes."""
        marker = self.folder / f"{stage}.sprung"
        eventually(marker.exists, f"the run to reach {stage}")
        return [psutil.Process(int(pid)) for pid in marker.read_text().split()]

    def release(self, stage):
        (self.folder / f"{stage}.released").touch()

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_TRAPS") == str(self.folder):
                    found.append(process)
        return found


@pytest.fixture
def traps(tmp_path_factory, prefect):
    return Traps(tmp_path_factory.mktemp("traps"), prefect.env)


class Pool:
    """A work pool with a running process worker."""

    def __init__(self, prefect, traps, worker):
        self.prefect, self.traps, self.worker = prefect, traps, worker

    def deploy(self, project, *flags):
        """Gives the deployment, which is named after the project's folder."""
        name = re.sub(r"\W", "-", project.root.name)
        project.configure(name=name)
        done = call("spillflow", "deploy", project.file, *flags, env=self.prefect.env)
        assert done.returncode == 0, done.stderr
        return self.prefect.get(f"/deployments/name/spillflow/{name}")

    def start(self, deployment, **body):
        path = f"/deployments/{deployment['id']}/create_flow_run"
        return self.prefect.request("POST", path, body)["id"]

    def set_state(self, run_id, kind, name):
        body = {"state": {"type": kind, "name": name}, "force": kind == "SCHEDULED"}
        self.prefect.request("POST", f"/flow_runs/{run_id}/set_state", body)

    def wait_until_idle(self):
        """Until the worker is the only process left of all that it started."""
        eventually(
            lambda: [p.pid for p in self.traps.processes()] == [self.worker.pid], "no orphans", 90
        )


@pytest.fixture(scope="session")
def pool(tmp_path_factory, prefect):
    traps = Traps(tmp_path_factory.mktemp("pool"), prefect.env)
    assert call("spillflow", "deploy", env=prefect.env).returncode == 0
    start = ["prefect", "worker", "start", "--pool", "spillflow", "--type", "process"]
    with background(
        *start, log=traps.folder / "worker.log", env=traps.env, cwd=traps.folder
    ) as worker:
        yield Pool(prefect, traps, worker)
