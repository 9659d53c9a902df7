import sys
import types

import pytest

from tests.cluster.support import StandInCluster, running
from tests.project import cluster_for


@pytest.fixture(scope="module")
def workers(backend_name, tmp_path_factory):
    """Two CPU workers, or a GPU worker that spills nearly everything."""
    more = {"cpu_workers": 2} if backend_name == "cpu" else {"device_memory_limit": "100kB"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPILLFLOW_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        with running(**cluster_for(backend_name), **more) as executor:
            executor.cache_size = 10**9
            yield executor


@pytest.fixture
def dask_cuda(monkeypatch):
    stand_in = types.SimpleNamespace(LocalCUDACluster=StandInCluster)
    monkeypatch.setitem(sys.modules, "dask_cuda", stand_in)
