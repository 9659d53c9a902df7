import asyncio
import contextlib
from types import SimpleNamespace

import numpy as np
from distributed import Client
from distributed.http.routing import RoutingApplication

from spillflow.cluster.provision import provision_cluster
from spillflow.config.cluster import ClusterConfig
from spillflow.report.progress import Reporter
from spillflow.runtime import Runtime
from tests.project import CATEGORIFY, NOT_NULL, Project

UNIQUE = {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "id"}}


@contextlib.contextmanager
def running(**settings):
    with (
        provision_cluster(ClusterConfig(**settings), 60, print) as provided,
        Client(provided.target, set_as_default=False) as client,
    ):
        yield Runtime.on(client, provided.spec, Reporter()).executor


def threaded_client(**more):
    """One worker of four threads in this process, so that a test can look inside it."""
    options = {"n_workers": 1, "threads_per_worker": 4, "memory_limit": 2**33, "host": "127.0.0.1"}
    options |= {"processes": False, "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    return Client(set_as_default=False, **options, **more)


def busy_project(root, executor):
    root.mkdir()
    rng = np.random.default_rng(0)
    project = Project(root, executor)
    for part in range(12):
        ids = np.arange(part * 5000, part * 5000 + 5001)
        values = [None if value < -2 else value for value in rng.normal(size=len(ids))]
        project.add(part, id=ids, x=values, c=rng.zipf(1.3, len(ids)).astype(str))
    return project.configure(
        validate={"on_failure": "quarantine", "expectations": [NOT_NULL, UNIQUE]},
        transform=[CATEGORIFY, {"op": "normalize", "columns": ["x"]}],
    )


class RMMSetup:
    initial_pool_size = maximum_pool_size = managed_memory = None


class StandInCluster:
    """Names and places its workers by dask-cuda's rule, and starts none."""

    def __init__(self, CUDA_VISIBLE_DEVICES, n_workers, **options):
        self.cuda_visible_devices, self.options = CUDA_VISIBLE_DEVICES, options
        self.worker_spec, self.workers = {}, {}
        self.scheduler = SimpleNamespace(http_application=RoutingApplication())
        while len(self.worker_spec) < n_workers:
            self.worker_spec.update(self.new_worker_spec())

    def new_worker_spec(self):
        own = min(set(self.cuda_visible_devices) - set(self.worker_spec))
        order = sorted(self.cuda_visible_devices, key=lambda device: device != own)
        options = {
            "env": {"CUDA_VISIBLE_DEVICES": ",".join(map(str, order))},
            "data": (dict, {"device_memory_limit": self.options["device_memory_limit"]}),
            "plugins": {RMMSetup()},
        }
        return {own: {"options": options}}

    def sync(self, function, *arguments):
        return asyncio.run(function(*arguments))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        return None
