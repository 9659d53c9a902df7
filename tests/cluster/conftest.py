import pytest

from spillflow.cluster import devices


@pytest.fixture
def three_gpus(monkeypatch, tmp_path):
    """Stands in for NVML on a machine with three GPUs."""
    gpus = [devices.Gpu(i, f"GPU-{i}abc", "Stand-in", 80 * 2**30, 60 * 2**30) for i in range(3)]
    monkeypatch.setattr(devices, "installed_gpus", lambda: gpus)
    monkeypatch.setattr(devices, "has_rapids", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("SPILLFLOW_LOCK_DIR", str(tmp_path / "locks"))
    return gpus
