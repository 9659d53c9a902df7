"""How the GPUs are wired, as NVML reports it. Asking creates no CUDA context."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pynvml

from spillflow.cluster.devices import Gpu

Pair = tuple[int, int]
"""From one GPU to another, by their positions among the visible ones."""

NVLINK = "NVLink"
_PATHS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: "one board",
    pynvml.NVML_TOPOLOGY_SINGLE: "PCIe switch",
    pynvml.NVML_TOPOLOGY_MULTIPLE: "PCIe switches",
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: "host bridge",
    pynvml.NVML_TOPOLOGY_NODE: "host bridges",
    pynvml.NVML_TOPOLOGY_SYSTEM: "across NUMA",
}
_MASK_WORDS = 16
_LANE_RATES = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}


@dataclass(frozen=True)
class Slot:
    """Where a GPU sits. `None` is what the driver does not tell, as in many virtual machines."""

    gpu: Gpu
    numa_nodes: Sequence[int]
    generation: int | None
    lanes: int | None
    max_lanes: int | None

    @property
    def nominal_rate(self) -> float | None:
        """The bytes a second that its PCIe link could carry one way."""
        if self.lanes and self.generation in _LANE_RATES:
            return self.lanes * _LANE_RATES[self.generation]
        return None


@dataclass(frozen=True)
class Topology:
    """Each GPU's slot, and the kind of link between each two."""

    slots: Sequence[Slot]
    links: Mapping[Pair, str]


def _asked(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _slot(gpu: Gpu, handle: Any) -> Slot:
    scope = pynvml.NVML_AFFINITY_SCOPE_NODE
    mask = _asked(pynvml.nvmlDeviceGetMemoryAffinity, handle, _MASK_WORDS, scope) or ()
    return Slot(
        gpu,
        [64 * i + bit for i, word in enumerate(mask) for bit in range(64) if word >> bit & 1],
        # An idle GPU drops to a lower generation, so the current one would mislead.
        _asked(pynvml.nvmlDeviceGetMaxPcieLinkGeneration, handle),
        _asked(pynvml.nvmlDeviceGetCurrPcieLinkWidth, handle),
        _asked(pynvml.nvmlDeviceGetMaxPcieLinkWidth, handle),
    )


def _link(one: Any, other: Any) -> str:
    status = _asked(pynvml.nvmlDeviceGetP2PStatus, one, other, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
    if status == pynvml.NVML_P2P_STATUS_OK:
        return NVLINK
    return _PATHS.get(_asked(pynvml.nvmlDeviceGetTopologyCommonAncestor, one, other), "unknown")


def read_topology(gpus: Sequence[Gpu]) -> Topology:
    """Of GPUs that `devices` has found."""
    handles = [pynvml.nvmlDeviceGetHandleByIndex(gpu.index) for gpu in gpus]
    pairs = itertools.permutations(range(len(gpus)), 2)
    return Topology(
        list(map(_slot, gpus, handles)), {(a, b): _link(handles[a], handles[b]) for a, b in pairs}
    )
