"""Backends as fixtures, so that one test body runs on the CPU and on the GPU."""

import contextlib
import inspect
import logging
import os
import shutil
import uuid
from pathlib import Path

import fsspec
import pytest
from distributed import Client

from spillflow.backend import get_backend
from spillflow.cluster import devices
from spillflow.cluster.provision import provision_cluster
from spillflow.config.cluster import ClusterConfig
from spillflow.core import telemetry
from spillflow.engine import Executor
from spillflow.runtime import Runtime
from tests import contracts
from tests.databases import Scratch, postgresql_server
from tests.host_device import HostDevice
from tests.project import WORKERS_PER_GPU, Project, cluster_for
from tests.servers import prefect_server, s3_environment, s3_server
from tests.support import has_gpu

telemetry.disable_telemetry()
contracts.enforce()


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail, rather than skip, where there is no GPU"
    )
    parser.addoption(
        "--workers-per-gpu",
        type=int,
        default=1,
        metavar="N",
        help="run tasks on N workers that share one GPU, or for the CPU half on N CPU workers",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "in_process: needs its tasks to run in the test's process")
    if config.getoption("--workers-per-gpu") < 1:
        raise pytest.UsageError("--workers-per-gpu should be 1 or more")
    os.environ[WORKERS_PER_GPU] = str(config.getoption("--workers-per-gpu"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"prefect", "s3_url"} & set(item.fixturenames):
            item.add_marker(pytest.mark.ops)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)("needs a GPU")


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend_name(request):
    if request.param == "gpu" and has_gpu():
        import rmm

        # Without a pool, the tests would spend most of their time in cudaMalloc and cudaFree.
        rmm.reinitialize(pool_allocator=True, initial_pool_size=2**29)
    return request.param


@pytest.fixture(scope="session")
def backend(backend_name):
    return get_backend(backend_name)


@pytest.fixture(scope="session")
def several_workers(backend_name, pytestconfig, tmp_path_factory):
    """The client of the cluster that `--workers-per-gpu` asks for, if it does."""
    count = pytestconfig.getoption("--workers-per-gpu")
    if count == 1:
        yield None
        return
    config = ClusterConfig(**cluster_for(backend_name), cpu_workers=count)
    levels = {handler: handler.level for handler in logging.getLogger().handlers}
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            # Tests that start clusters of their own must not queue behind this one.
            patch.setenv("SPILLFLOW_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
            provided = stack.enter_context(provision_cluster(config, 60, print))
        # A cluster silences the handlers on Dask's logger, and those of `caplog` are among them.
        for handler, level in levels.items():
            handler.setLevel(level)
        client = stack.enter_context(Client(provided.target, set_as_default=False))
        Runtime.on(client, provided.spec)
        assert len(client.nthreads()) == count
        yield client


@pytest.fixture
def executor(backend_name, several_workers, request):
    """Runs tasks in this process, or on the workers of `--workers-per-gpu`.

    A patch or a store that is made here would not reach those, so tests that take one stay here.

    Work that leaves the GPU for the host leaves a note, and a note that the test did not take
    with `executor.notes()` fails it.
    """
    local = {"monkeypatch", "make_store"} & inspect.signature(request.function).parameters.keys()
    here = local or request.node.get_closest_marker("in_process")
    made = Executor(backend_name, None if here else several_workers)
    if made.client and "bucket" in request.fixturenames:
        settings = s3_environment(request.getfixturevalue("s3_url"))
        made.client.run(lambda: os.environ.update(settings))
    yield made
    assert made.notes() == []


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data that lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return folder


@pytest.fixture(autouse=True)
def _own_locks_and_cache(tmp_path_factory, monkeypatch):
    """No test queues behind a real run, or leaves files in the user's home."""
    folder = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("SPILLFLOW_LOCK_DIR", str(folder / "locks"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))


@pytest.fixture
def three_gpus(monkeypatch, tmp_path):
    """Stands in for NVML on a machine with three GPUs."""
    gpus = [devices.Gpu(i, f"GPU-{i}abc", "Stand-in", 80 * 2**30, 60 * 2**30) for i in range(3)]
    monkeypatch.setattr(devices, "installed_gpus", lambda: gpus)
    monkeypatch.setattr(devices, "has_rapids", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("SPILLFLOW_LOCK_DIR", str(tmp_path / "locks"))
    return gpus


@pytest.fixture
def project(tmp_path, executor):
    """A project that runs on each backend."""
    return Project(tmp_path, executor)


@pytest.fixture
def cpu_project(tmp_path):
    """A project for behaviour that no backend has a part in."""
    return Project(tmp_path)


@pytest.fixture(scope="session")
def prefect(tmp_path_factory):
    with prefect_server(tmp_path_factory.mktemp("prefect")) as server:
        yield server


@pytest.fixture(scope="session")
def s3_url(tmp_path_factory):
    pytest.importorskip("moto")
    with s3_server(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture
def bucket(s3_url, monkeypatch):
    """A new bucket's URL. The environment has the credentials and the server's address."""
    for name, value in s3_environment(s3_url).items():
        monkeypatch.setenv(name, value)
    name = uuid.uuid4().hex
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    fsspec.filesystem("s3").mkdir(name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def postgresql_url():
    with postgresql_server() as url:
        yield url


@pytest.fixture
def sqlite(tmp_path):
    return Scratch(f"sqlite:///{tmp_path}/shop.db")


@pytest.fixture
def postgresql(postgresql_url, monkeypatch):
    """An empty database. Its URL has a password, so a pipeline finds it in the environment."""
    scratch = Scratch(postgresql_url)
    scratch.execute("DROP SCHEMA IF EXISTS public, other CASCADE", "CREATE SCHEMA public")
    monkeypatch.setenv("TEST_DATABASE", postgresql_url)
    return scratch


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.ops)])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def host_device(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    return HostDevice(tmp_path_factory.mktemp("kernels"))
