"""The machine's GPUs, as NVML reports them. Asking creates no CUDA context."""

import contextlib
import importlib.metadata
import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pynvml

from spillflow.config.cluster import ClusterConfig
from spillflow.core.errors import ConfigError

SHARING_VARIABLE = "SPILLFLOW_WORKERS_ON_GPU"
# The least compute capability that RAPIDS is built for, by CUDA release.
_LEAST_CAPABILITY = {12: 7.0, 13: 7.5}


@dataclass(frozen=True)
class Gpu:
    """One device or MIG instance. `index` is the number that `nvidia-smi` gives its card."""

    index: int
    uuid: str
    name: str
    total: int
    free: int
    capability: float | None = None

    @property
    def is_instance(self) -> bool:
        """Whether it is a MIG instance, and so only a part of its card."""
        return self.uuid.startswith("MIG-")

    def handle(self) -> Any:
        """What NVML's functions take."""
        if self.is_instance:
            return pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
        return pynvml.nvmlDeviceGetHandleByIndex(self.index)


@dataclass(frozen=True)
class GpuRequest:
    """`count` GPUs out of `candidates`. With none, `reason` says why the CPU is used."""

    candidates: Sequence[Gpu]
    count: int
    reason: str = ""

    def by_preference(self, now: Sequence[Gpu]) -> list[Gpu]:
        """The candidates as they are `now`. Where there is a choice, the freest come first."""
        known = {gpu.uuid: gpu for gpu in now}
        gpus = [known[gpu.uuid] for gpu in self.candidates]
        return sorted(gpus, key=lambda gpu: -gpu.free) if self.count < len(gpus) else gpus


def installed_gpus() -> list[Gpu]:
    """Every GPU that the driver has, or in MIG mode its instances; none without a driver."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    gpus = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        card = pynvml.nvmlDeviceGetHandleByIndex(index)
        for handle in _instances(card) if _is_in_mig_mode(card) else [card]:
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
            gpus.append(Gpu(index, uuid, name, memory.total, memory.free, _capability(card)))
    return gpus


def _capability(card: Any) -> float | None:
    try:
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(card)
    except pynvml.NVMLError:
        return None
    return float(major + minor / 10)


def _is_in_mig_mode(card: Any) -> bool:
    try:
        return bool(pynvml.nvmlDeviceGetMigMode(card)[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
    except pynvml.NVMLError:  # most cards have no such mode
        return False


def _instances(card: Any) -> list[Any]:
    found = []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with contextlib.suppress(pynvml.NVMLError):  # an empty slot, or another container's
            found.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, slot))
    return found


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
        # The number of a card in MIG mode stands for its first instance.
        matches = [gpu for gpu in gpus if entry == str(gpu.index)][:1]
        matches += [gpu for gpu in gpus if entry and gpu.uuid.startswith(entry)]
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
    too_old = any(_is_too_old(gpu, 13) for gpu in visible_gpus())
    extra = "cu12" if too_old or cuda_major() == 12 else "cu13"
    return f"Install Spillflow with its `{extra}` extra"


def rapids_cuda() -> int | None:
    """The CUDA release that the installed RAPIDS is built for, if its wheels tell."""
    wheels = importlib.metadata.distributions
    return next((n for n in _LEAST_CAPABILITY if any(wheels(name=f"cudf-cu{n}"))), None)


def _is_too_old(gpu: Gpu, cuda: int) -> bool:
    return gpu.capability is not None and gpu.capability < _LEAST_CAPABILITY[cuda]


def incompatibility(gpu: Gpu) -> str | None:
    """Why the installed RAPIDS cannot drive this GPU, if it cannot."""
    has = f"{gpu.name} has compute capability {gpu.capability}"
    if _is_too_old(gpu, 12):
        return f"{has}, and RAPIDS needs {_LEAST_CAPABILITY[12]}."
    if _is_too_old(gpu, 13) and rapids_cuda() == 13:
        return (
            f"{has}, and RAPIDS for CUDA 13 needs {_LEAST_CAPABILITY[13]}. The `cu12` extra, in "
            "place of `cu13`, drives it."
        )
    return None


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
    problems = {gpu: why for gpu in wanted.candidates if (why := incompatibility(gpu))}
    if len(wanted.candidates) - len(problems) < wanted.count:
        fix = "List other GPUs, or set it to 0 to run on the CPU."
        raise ConfigError(f"{next(iter(problems.values()))} {fix}", key)
    if not has_rapids():
        fix = f"{install_hint()}, or set it to 0 to run on the CPU."
        raise ConfigError(f"There is a GPU, but cuDF and dask-cuda are not installed. {fix}", key)
    return GpuRequest([gpu for gpu in wanted.candidates if gpu not in problems], wanted.count)
