"""Timing copies between the GPUs, and between each GPU and the host."""

import itertools
import multiprocessing
import os
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from typing import Protocol

from spillflow.cluster.devices import Gpu
from spillflow.cluster.links.topology import Pair
from spillflow.core.errors import SpillflowError

Place = int | str
"""A GPU's position, or the host's `pinned` or `pageable` memory."""
Route = tuple[Place, Place]

HOST_KINDS = ("pinned", "pageable")
_LARGE = 128 * 2**20  # more than a GPU's cache holds
_SMALL = 4
_LARGE_COPIES, _SMALL_COPIES = 4, 200
_ROUNDS = 3


class Probe(Protocol):
    """What the timing needs of the hardware. Peer access is off to begin with."""

    def can_access(self, device: int, peer: int) -> bool:
        """Whether one GPU can reach the other's memory directly."""

    def set_access(self, device: int, peer: int, on: bool) -> None:
        """Turns that on or off."""

    def time(self, routes: Sequence[Route], size: int, copies: int) -> float:
        """The seconds for so many copies in turn, each along all routes at once."""


MakeProbe = Callable[[int, int], Probe]
"""Given the number of GPUs, and the size of the largest copy."""


@dataclass
class Matrices:
    """Bytes a second, and seconds of latency. `both_ways` adds up the two directions."""

    one_way: dict[Pair, float] = field(default_factory=dict)
    both_ways: dict[Pair, float] = field(default_factory=dict)
    latency: dict[Pair, float] = field(default_factory=dict)


@dataclass
class LinkBandwidths:
    """`direct` is with peer access on, where it can be, and `staged` with it off.

    `staged` also has each GPU's copies to itself, and `host` the bytes a second of each route.
    """

    access: dict[Pair, bool] = field(default_factory=dict)
    direct: Matrices = field(default_factory=Matrices)
    staged: Matrices = field(default_factory=Matrices)
    host: dict[Route, float] = field(default_factory=dict)

    def rate(self, pair: Pair) -> float:
        """What the spill store would get, which turns peer access on where it can."""
        return self.direct.one_way.get(pair, self.staged.one_way[pair])


def measure_links(make_probe: MakeProbe, count: int) -> LinkBandwidths:
    """One pair at a time, so that no figure includes another pair's traffic."""
    probe, speeds = make_probe(count, _LARGE), LinkBandwidths()

    def seconds(routes: Sequence[Route], size: int, copies: int) -> float:
        probe.time(routes, size, 1)  # the first copy sets the path up
        return statistics.median(probe.time(routes, size, copies) for _ in range(_ROUNDS)) / copies

    def rate(*routes: Route) -> float:
        return len(routes) * _LARGE / seconds(routes, _LARGE, _LARGE_COPIES)

    def fill(matrices: Matrices, *pairs: Pair) -> None:
        for pair in pairs:
            matrices.one_way[pair] = rate(pair)
            matrices.latency[pair] = seconds([pair], _SMALL, _SMALL_COPIES)
        if len(pairs) == 2:
            matrices.both_ways.update(dict.fromkeys(pairs, rate(*pairs)))

    for gpu in range(count):
        fill(speeds.staged, (gpu, gpu))
        for kind in HOST_KINDS:
            speeds.host[kind, gpu], speeds.host[gpu, kind] = rate((kind, gpu)), rate((gpu, kind))
    for a, b in itertools.combinations(range(count), 2):
        speeds.access.update({pair: probe.can_access(*pair) for pair in ((a, b), (b, a))})
        fill(speeds.staged, (a, b), (b, a))
        possible = [pair for pair in ((a, b), (b, a)) if speeds.access[pair]]
        for device, peer in possible:
            probe.set_access(device, peer, True)
        fill(speeds.direct, *possible)
        for device, peer in possible:
            probe.set_access(device, peer, False)
    return speeds


def cuda_probe(count: int, size: int) -> Probe:
    """The real one. It makes a CUDA context on every GPU."""
    from spillflow.backend.gpu.links import CudaProbe

    return CudaProbe(count, size)


def _measure_here(make_probe: MakeProbe, uuids: Sequence[str]) -> LinkBandwidths:
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
    try:
        return measure_links(make_probe, len(uuids))
    except (RuntimeError, MemoryError, ImportError) as error:
        # CuPy's own error could not be unpickled without importing CuPy.
        raise SpillflowError(f"The links could not be measured: {error}") from None


def measure_in_subprocess(
    gpus: Sequence[Gpu], make_probe: MakeProbe = cuda_probe
) -> LinkBandwidths:
    """Measures in a new process, so that this one gets no CUDA context and can start a cluster."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_measure_here, make_probe, [gpu.uuid for gpu in gpus]).result()
        except BrokenProcessPool:
            raise SpillflowError(
                "The process that measured the links died. See `nvidia-smi` and the kernel's log."
            ) from None
