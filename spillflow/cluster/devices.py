"""The machine's GPUs, as NVML reports them. Asking creates no CUDA context."""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass

import pynvml

from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError

SHARING_VARIABLE = "SPILLFLOW_WORKERS_ON_GPU"


@dataclass(frozen=True)
class Gpu:
    """One device. `index` is the number that `nvidia-smi` gives it."""

    index: int
    uuid: str
    name: str
    total: int
    free: int


@dataclass(frozen=True)
class GpuRequest:
    """`count` GPUs out of `candidates`. With none, `reason` says why the CPU is used."""

    candidates: Sequence[Gpu]
    count: int
    reason: str = ""


def installed_gpus() -> list[Gpu]:
    """Every GPU that the driver has; none without a driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    gpus = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
        gpus.append(Gpu(index, uuid, name, memory.total, memory.free))
    return gpus


def cuda_major() -> int | None:
    """The newest CUDA release that the driver supports, if there is a driver."""
    try:
        pynvml.nvmlInit()
        return int(pynvml.nvmlSystemGetCudaDriverVersion()) // 1000
    except pynvml.NVMLError:
        return None


def visible_gpus() -> list[Gpu]:
    """The GPUs in `CUDA_VISIBLE_DEVICES`. As in CUDA, an entry that names none ends the list."""
    gpus = installed_gpus()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return gpus
    visible: list[Gpu] = []
    for entry in map(str.strip, listed.split(",")):
        if entry.startswith("MIG-"):
            raise ConfigError(
                "CUDA_VISIBLE_DEVICES names a MIG instance, which Spillflow cannot size or lock. "
                "Start `dask cuda worker` on it and set `cluster.address`."
            )
        matches = [g for g in gpus if entry == str(g.index) or (entry and g.uuid.startswith(entry))]
        if len(matches) != 1 or matches[0] in visible:
            break
        visible += matches
    return visible


def workers_on_own_gpu() -> int:
    """On a worker, how many of the cluster's workers its GPU has."""
    return int(os.environ.get(SHARING_VARIABLE, 1))


def has_rapids() -> bool:
    """Whether the GPU extra is installed."""
    return all(importlib.util.find_spec(name) for name in ("cudf", "dask_cuda"))


def install_hint() -> str:
    """How to get the GPU libraries."""
    extra = "cu12" if cuda_major() == 12 else "cu13"
    return f"Install Spillflow with its `{extra}` extra"


def _hidden() -> str:
    return " under CUDA_VISIBLE_DEVICES" if "CUDA_VISIBLE_DEVICES" in os.environ else ""


def named_gpus(entries: Sequence[int | str], setting: str) -> list[Gpu]:
    """The visible GPUs at those positions, or with those UUIDs."""
    visible = visible_gpus() if entries else []
    known: dict[int | str, Gpu] = {gpu.uuid: gpu for gpu in visible}
    known.update(enumerate(visible))
    for entry in entries:
        if entry not in known:
            problem = f"There is no device {entry!r} among the {len(visible)} GPUs{_hidden()}."
            raise ConfigError(f"{problem} `spillflow doctor` lists them.", ("cluster", setting))
    return list(dict.fromkeys(known[entry] for entry in entries))


def resolve_gpu_request(config: ClusterConfig) -> GpuRequest:
    """What `cluster.gpus` means on this machine. Raises if that cannot be met."""
    key = ("cluster", "gpus")
    if config.gpus == 0:
        return GpuRequest([], 0, "`cluster.gpus` is 0")
    visible = visible_gpus()
    hidden = _hidden()
    if config.gpus == "auto":
        if not visible:
            return GpuRequest([], 0, f"no GPU was found{hidden}")
        wanted = GpuRequest(visible, len(visible))
    elif isinstance(config.gpus, int):
        if config.gpus > len(visible):
            fix = f"at most {len(visible)}" if visible else "0 or `auto` to run on the CPU"
            problem = f"Asks for {config.gpus}, but this machine has {len(visible)} GPUs{hidden}."
            raise ConfigError(f"{problem} Set it to {fix}.", key)
        wanted = GpuRequest(visible, config.gpus)
    else:
        chosen = named_gpus(config.gpus, "gpus")
        wanted = GpuRequest(chosen, len(chosen))
    if not has_rapids():
        fix = f"{install_hint()}, or set it to 0 to run on the CPU."
        raise ConfigError(f"There is a GPU, but cuDF and dask-cuda are not installed. {fix}", key)
    return wanted
