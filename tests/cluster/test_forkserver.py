"""Workers that come from the fork server. A process has one, so each case is a new process."""

import json
import subprocess
import sys

import dask.config
import distributed  # noqa: F401 - adds its defaults to Dask's config
import pytest

from spillflow.cluster.environment import (
    CPU_ENVIRONMENT,
    DASK_ENVIRONMENT,
    GPU_ENVIRONMENT,
    PRE_SPAWN,
)
from tests.project import REPOSITORY, cluster_for, environment

START = """
import json, os, sys
from distributed import Client
from spillflow.cluster.forkserver import preload_workers
from spillflow.cluster.provision import provision_cluster
from spillflow.runtime import Runtime
from spillflow.config.cluster import ClusterConfig

def facts():
    return {"parent": os.getppid(), "early": "spillflow.runtime" in sys.modules, **os.environ}

config, before = ClusterConfig(**json.loads(sys.argv[1])), dict(os.environ)
preload_workers(config)
assert dict(os.environ) == before
with provision_cluster(config, 60, print) as provided, Client(provided.target) as client:
    found = next(iter(client.run(facts).values()))
    executor = Runtime.on(client, provided.spec).executor
    task = executor.task("sum", lambda backend: backend.arange(0, 5).sum())
    found.update(forked=found["parent"] != os.getpid(), sum=executor.compute([task], "")[0])
print(json.dumps(found))
"""


def worker_facts(backend_name, folder, **variables):
    command = [sys.executable, "-P", "-c", START, json.dumps(cluster_for(backend_name))]
    env = environment(PYTHONSAFEPATH="", **variables)
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_a_forked_worker_has_its_libraries_and_variables(backend_name, tmp_path):
    (tmp_path / "sqlglot.py").write_text("raise ImportError('the working folder was searched')")
    facts = worker_facts(backend_name, tmp_path)
    assert (facts["forked"], facts["early"], facts["sum"]) == (True, True, 10)
    assert (GPU_ENVIRONMENT if backend_name == "gpu" else CPU_ENVIRONMENT).items() <= facts.items()
    assert "SPILLFLOW_PRELOAD" not in facts
    assert "PYTHONSAFEPATH" not in facts


def test_our_copy_of_dasks_defaults_is_true():
    assert (
        dask.config.get(PRE_SPAWN, config=dask.config.merge(*dask.config.defaults))
        == DASK_ENVIRONMENT
    )


@pytest.mark.parametrize("obstacle", ["no socket", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_workers_start_anew_if_the_server_is_unfit(obstacle, tmp_path):
    folder = tmp_path / ("long" * 30)
    folder.mkdir()
    if obstacle == "cuda":
        (folder / "sitecustomize.py").write_text(
            "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
        )
        facts = worker_facts("gpu", tmp_path, PYTHONPATH=f"{folder}:{REPOSITORY}")
    elif sys.version_info >= (3, 13):
        pytest.skip("Python finds another folder for the socket")
    else:
        facts = worker_facts("cpu", tmp_path, TMPDIR=str(folder))
    assert (facts["forked"], facts["sum"]) == (False, 10)
