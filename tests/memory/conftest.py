"""Stores on the real GPU, and on a stand-in whose every memory is the host's."""

import pytest

from spillflow.cluster.devices import visible_gpus
from spillflow.memory import spillable
from spillflow.memory.settings import StoreSettings
from spillflow.memory.store import TieredStore
from tests.memory.stand_in import StandIn

MIB = 2**20


@pytest.fixture
def lender(backend_name):
    """On the GPU, the worker's own device lends, so that the real copy path runs."""
    return visible_gpus()[0].uuid if backend_name == "gpu" else "neighbour"


@pytest.fixture
def make_store(tmp_path):
    """Makes and installs a store. Its background threads are not started."""

    def make(backend_name="cpu", device_limit=4 * MIB, host_limit=64 * MIB, **more):
        settings = StoreSettings(device_limit, host_limit, **more)
        if backend_name == "gpu":
            from spillflow.backend.gpu.spilling import gpu_store

            store = gpu_store(settings, str(tmp_path))
        else:
            store = TieredStore(StandIn(), settings, str(tmp_path))
        spillable.install_store(store)
        return store

    yield make
    spillable.install_store(None)
