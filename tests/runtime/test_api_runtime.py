"""The Python API has the store and the recovery that flows have."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow import Dataset, Runtime, Workflow, ops
from spillflow.core.errors import ConfigError
from spillflow.runtime import runtime
from tests.project import cluster_for


def write_shuffled(folder, files, rows):
    order = np.random.default_rng(0).permutation(files * rows).reshape(files, rows)
    for i, keys in enumerate(order):
        pq.write_table(
            pa.table({"k": keys, "c": keys % 1000, "x": keys * 0.5}), folder / f"{i}.parquet"
        )


def sort_and_fit(data, out):
    rows = ["k", "c", "x"] >> ops.Sort(by="k")
    workflow = Workflow(
        rows["k"] + (rows["c"] >> ops.Categorify()) + (rows["x"] >> ops.Normalize())
    )
    workflow.fit_transform(data).to_parquet(out)
    found = pq.read_table(out)
    keys = np.arange(len(found))
    assert np.array_equal(found["k"], keys)
    assert np.array_equal(found["c"], keys % 1000 + 3)
    assert np.allclose(found["x"], (keys - keys.mean()) / keys.std(ddof=1))
    return len(found)


def test_work_in_this_process_spills(tmp_path, monkeypatch):
    spec = runtime._this_process(True)
    store = dataclasses.replace(spec.store, device_limit=2**21)
    monkeypatch.setattr(runtime, "_this_process", lambda _: dataclasses.replace(spec, store=store))
    write_shuffled(tmp_path, 4, 100_000)
    assert sort_and_fit(Dataset(tmp_path, cpu=True, part_size="1MB"), tmp_path / "_out") == 400_000
    assert runtime._own_store(store).metrics.take()["disk"]["bytes_in"] > 0


@pytest.mark.parametrize("options", [{}, {"npartitions": 2}])
def test_partitions_are_split_when_memory_runs_out(monkeypatch, backend_name, options):
    apply = ops.LogOp.apply

    def cramped(self, frame, state):
        if frame.rows > 300:
            raise MemoryError("no room")
        return apply(self, frame, state)

    monkeypatch.setattr(ops.LogOp, "apply", cramped)
    data = Dataset(pa.table({"x": [0.0] * 1000}), cpu=backend_name == "cpu", **options)
    with pytest.warns(RuntimeWarning, match="partitions were split"):
        assert (
            Workflow(["x"] >> ops.LogOp()).transform(data).to_arrow()["x"].to_pylist() == [0] * 1000
        )


def test_settings_are_checked_as_a_pipeline_s_are():
    with pytest.raises(ConfigError, match="Did you mean `gpus`"), Runtime.start(gpu=1):
        pass


@pytest.mark.ops
def test_a_workflow_runs_on_a_started_runtime_through_its_store(tmp_path, backend_name):
    write_shuffled(tmp_path, 8, 1_000_000)
    limits = {"device_memory_limit": "32MB"} if backend_name == "gpu" else {"memory_limit": "800MB"}
    with Runtime.start(**cluster_for(backend_name), **limits) as started:
        assert sort_and_fit(Dataset(tmp_path, part_size="16MB"), tmp_path / "_out") == 8_000_000
        usage = started.executor.spill_usage()
    assert usage["host" if backend_name == "gpu" else "disk"]["bytes_in"] > 0
