"""Starting a LocalCUDACluster is the only change that a script needs."""

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from distributed import Client

from spillflow import Dataset, Workflow, ops
from tests.support import assert_tables_equal


@pytest.mark.gpu
def test_the_current_client_s_gpu_workers_do_the_work(tmp_path):
    from dask_cuda import LocalCUDACluster

    rng, source = np.random.default_rng(0), str(tmp_path / "train.parquet")
    pq.write_table(pa.table({"c": rng.zipf(1.5, 9000), "x": rng.normal(size=9000)}), source, 3000)

    def fitted(**options):
        graph = (["c"] >> ops.Categorify()) + (["x"] >> ops.Normalize())
        return Workflow(graph).fit(Dataset(source, part_size="50kB", **options))

    on_cpu = Dataset(source, cpu=True)
    expected = fitted(cpu=True).transform(on_cpu).to_arrow()
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCUDACluster(n_workers=1, **loopback) as cluster, Client(cluster) as client:
        workflow = fitted()
        result = workflow.transform(Dataset(source, part_size="50kB"))
        result.to_parquet(str(tmp_path / "out"))
        assert "dask_cudf" in type(result.to_ddf()).__module__
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        workflow.save(str(tmp_path / "workflow"))
    written = ds.dataset(tmp_path / "out")
    assert "cudf" in pq.read_metadata(written.files[0]).created_by.lower()
    assert_tables_equal(written.to_table(), expected, 1e-12)
    loaded = Workflow.load(str(tmp_path / "workflow"))
    assert_tables_equal(loaded.transform(on_cpu).to_arrow(), expected, 1e-12)


@pytest.mark.gpu
def test_the_current_client_s_capped_pool_sorts_more_than_it_holds(tmp_path):
    from dask_cuda import LocalCUDACluster

    rows = 20_000_000  # 1.28 GB
    keys = np.random.default_rng(0).permutation(rows)
    table = pa.table({"key": keys, **{f"x{i}": keys + 0.5 for i in range(7)}})
    pq.write_table(table, tmp_path / "in.parquet", 250_000, use_dictionary=False)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1}
    pool = {"rmm_pool_size": "512MB", "rmm_maximum_pool_size": "512MB"}
    with LocalCUDACluster(**options, **pool) as cluster, Client(cluster):
        workflow = Workflow(["*"] >> ops.Sort(by="key"))
        workflow.fit_transform(Dataset(tmp_path / "in.parquet")).to_parquet(tmp_path / "out")
    assert np.array_equal(pq.read_table(tmp_path / "out")["x6"], np.arange(rows) + 0.5)
