"""Machines whose GPUs differ: in free memory, in age, or by MIG."""

import os
import subprocess
from types import SimpleNamespace

import pynvml
import pytest

from spillflow.cli import main
from spillflow.cluster import devices
from spillflow.cluster.provision import provision_cluster
from spillflow.cluster.spec import estimate_cluster, size_cluster
from spillflow.cluster.stores import StorePlugin
from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError
from tests.project import REPOSITORY

GIB = 2**30
pytestmark = pytest.mark.usefixtures("dask_cuda")


def card(uuid, free=80, name="H100", capability=(9, 0), instances=None):
    memory = SimpleNamespace(total=(80 if uuid.startswith("GPU") else free) * GIB, free=free * GIB)
    return SimpleNamespace(**locals())


def given(value):
    if value is None:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return value


@pytest.fixture
def machine(monkeypatch):
    """Has NVML report these cards, with RAPIDS for CUDA 13 installed."""

    def install(*cards):
        answers = {
            "Count": lambda: len(cards),
            "HandleByIndex": cards.__getitem__,
            "MemoryInfo": lambda each: each.memory,
            "UUID": lambda each: each.uuid,
            "Name": lambda each: each.name,
            "CudaComputeCapability": lambda each: each.capability,
            "MigMode": lambda each: [int(bool(given(each.instances)))] * 2,
            "MaxMigDeviceCount": lambda each: len(each.instances),
            "MigDeviceHandleByIndex": lambda each, slot: given(each.instances[slot]),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(devices, "cuda_major", lambda: 13)
    monkeypatch.setattr(devices, "rapids_cuda", lambda: 13)
    monkeypatch.setattr(devices, "has_rapids", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


def workers(**settings):
    """The options of each worker, by the device that it is on."""
    with provision_cluster(ClusterConfig(**settings), 0, print) as provided:
        options = [spec["options"] for spec in provided.target.worker_spec.values()]
    return {each["env"]["CUDA_VISIBLE_DEVICES"].split(",")[0]: each for each in options}


@pytest.mark.parametrize(("gpus", "chosen"), [(1, {"2"}), (2, {"1", "2"}), ([0], {"0"})])
def test_a_count_takes_the_freest(machine, gpus, chosen):
    machine(card("GPU-a", free=2), card("GPU-b", free=40), card("GPU-c", free=79))
    assert workers(gpus=gpus).keys() == chosen


@pytest.mark.parametrize(("free", "pool_size"), [(70, 64), (10, 8)])
def test_a_replacement_takes_a_smaller_pool_only_if_it_must(machine, free, pool_size, caplog):
    machine(card("GPU-a"))
    replacement, pool = workers(gpus=1)["0"]["plugins"]
    machine(card("GPU-a", free=free))
    replacement.setup(None)
    assert pool.initial_pool_size == pool_size * GIB
    assert ("partly taken" in caplog.text) == (free == 10)


@pytest.mark.parametrize("settings", [{}, {"workers_per_gpu": 2}, {"rmm_maximum_pool_size": 0.5}])
def test_each_worker_is_sized_from_its_own_gpu(machine, settings):
    machine(card("GPU-a", free=60), card("GPU-b", free=6))

    def sizes(options):
        _, pool = options["plugins"]
        limit = options["data"][1]["device_memory_limit"]
        return pool.initial_pool_size, pool.maximum_pool_size, limit

    together = workers(**settings)
    for index in (0, 1):
        assert sizes(together[str(index)]) == sizes(workers(gpus=[index], **settings)[str(index)])


def test_partitions_fit_the_smallest_and_each_store_fills_its_own(machine, monkeypatch):
    machine(card("GPU-a", free=60), card("GPU-b", free=3))
    config, gpus = ClusterConfig(threads_per_worker=1), devices.installed_gpus()
    both, large, small = (size_cluster(config, each) for each in (gpus, gpus[:1], gpus[1:]))
    assert both.budget.part_size == small.budget.part_size < large.budget.part_size
    assert both.cache_size == large.cache_size + small.cache_size
    for visible, alone in (("0,1", large), ("1,0", small)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        own = StorePlugin(both.store, both.device_limits).settings
        assert own.device_limit == alone.store.device_limit


@pytest.mark.parametrize(
    ("visible", "chosen"),
    [(None, {"MIG-a", "MIG-b", "GPU-y"}), ("MIG-b", {"MIG-b"}), ("0", {"MIG-a"}), ("1", {"1"})],
)
def test_mig_instances_are_devices(machine, monkeypatch, visible, chosen):
    machine(card("GPU-x", instances=[card("MIG-a", 10), None, card("MIG-b", 40)]), card("GPU-y"))
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert workers().keys() == chosen


def test_mig_instances_are_sized_and_locked_one_by_one(machine):
    machine(card("GPU-x", instances=[card("MIG-a", 10), card("MIG-b", 40)]))
    with provision_cluster(ClusterConfig(gpus=1), 0, print) as first:
        _, pool = workers(gpus=1)["MIG-a"]["plugins"]
    assert (first.spec.budget.pool_size, pool.initial_pool_size) == (32 * GIB, 8 * GIB)
    with pytest.raises(ConfigError, match=r"harvest_devices.*MIG instance"):
        estimate_cluster(ClusterConfig(gpus=[0], harvest_devices=[1]))


def test_a_gpu_that_rapids_cannot_drive_is_named_and_never_picked(machine, monkeypatch, capsys):
    machine(card("GPU-a", name="Tesla V100", capability=(7, 0)), card("GPU-b", free=10))
    assert workers(gpus=1).keys() == {"1"}
    for gpus in ("auto", 2, [0]):
        with pytest.raises(ConfigError, match=r"Tesla V100 has compute capability 7\.0.*`cu12`"):
            estimate_cluster(ClusterConfig(gpus=gpus))
    assert main(["doctor"]) == 1
    assert "Unusable  Tesla V100" in capsys.readouterr().out
    monkeypatch.setattr(devices, "rapids_cuda", lambda: 12)
    assert estimate_cluster(ClusterConfig()).workers == 2


@pytest.mark.parametrize(
    ("cuda", "cards", "extra", "named"),
    [
        ("13.0", ["H100, 9.0", "B200, 10.0"], "cu13", ""),
        ("12.8", ["Tesla V100, 7.0"], "cu12", ""),
        ("13.0", ["H100, 9.0", "Tesla V100, 7.0"], "cu12", "Tesla V100"),
        ("13.0", ["H100, 9.0", "Quadro P400, 6.1"], "cu13", "Quadro P400"),
        ("13.0", ["Quadro P400, 6.1"], "", "Quadro P400"),
        ("11.8", ["H100, 9.0"], "", ""),
    ],
)
def test_make_chooses_the_build_that_drives_the_gpus(tmp_path, cuda, cards, extra, named):
    listing = "\n".join(cards)
    program = tmp_path / "nvidia-smi"
    program.write_text(f'#!/bin/sh\n[ -n "$1" ] && echo "{listing}" || echo "CUDA Version: {cuda}"')
    program.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["make", "--dry-run", "--always-make", "demo"]
    ran = subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True)
    assert f"touch .venv/run-{extra}\n" in ran.stdout
    assert ran.stderr.partition(" has compute capability")[0] == named
