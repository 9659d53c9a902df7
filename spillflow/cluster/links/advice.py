"""What follows from the links: warnings, the protocol, and whose memory to borrow."""

import itertools
from collections.abc import Iterator

from spillflow.cluster.links.bandwidth import LinkBandwidths
from spillflow.cluster.links.topology import NVLINK, Pair, Topology

_SLOW = 0.5
_CLEARLY = 1.1


def gigabytes(rate: float) -> str:
    """A rate, for a sentence."""
    return f"{rate / 1e9:.1f} GB/s"


def _to_host(speeds: LinkBandwidths, gpu: int) -> float:
    return min(speeds.host[gpu, "pinned"], speeds.host["pinned", gpu])


def _between(speeds: LinkBandwidths, pair: Pair) -> float:
    """Spilled data goes there and back, so the slower direction counts."""
    return min(speeds.rate(pair), speeds.rate(pair[::-1]))


def slow_links(topology: Topology, speeds: LinkBandwidths) -> Iterator[str]:
    """A sentence for each link that is much slower than it should be."""
    for gpu, slot in enumerate(topology.slots):
        if slot.lanes and slot.max_lanes and slot.lanes < slot.max_lanes:
            lanes = f"{slot.lanes} of its {slot.max_lanes} PCIe lanes"
            yield f"GPU {gpu} uses {lanes}. Check its slot."
        rate = _to_host(speeds, gpu)
        if slot.nominal_rate and rate < _SLOW * slot.nominal_rate:
            yield (
                f"Slow link: GPU {gpu} reaches pinned host memory at {gigabytes(rate)}, and its "
                f"PCIe link could carry {gigabytes(slot.nominal_rate)}."
            )
    pairs = list(itertools.combinations(range(len(topology.slots)), 2))
    for pair in pairs:
        kind, rate = topology.links[pair], _between(speeds, pair)
        link = f"Slow link: GPUs {pair[0]} and {pair[1]} ({kind}) copy at {gigabytes(rate)}"
        staged = min(speeds.staged.one_way[way] for way in (pair, pair[::-1]))
        alike = max(_between(speeds, other) for other in pairs if topology.links[other] == kind)
        host = min(_to_host(speeds, gpu) for gpu in pair)
        if rate < _SLOW * staged:
            yield (
                f"{link} with peer access, and at {gigabytes(staged)} without. "
                "Check PCIe ACS and the IOMMU."
            )
        elif rate < _SLOW * alike:
            yield f"{link}, and another such pair at {gigabytes(alike)}."
        elif rate < (host if kind == NVLINK else _SLOW * host):
            without = "" if speeds.access[pair] else " They have no peer access."
            yield f"{link}, and to the host at {gigabytes(host)}.{without}"


def protocol(topology: Topology, speeds: LinkBandwidths) -> tuple[dict[str, str], str]:
    """The `cluster` settings for talk between workers, and the reason."""
    if len(topology.slots) == 1:
        return {"protocol": "tcp"}, "one GPU has no peers"
    gaining = [
        pair
        for pair, rate in speeds.direct.one_way.items()
        if rate > _CLEARLY * speeds.staged.one_way[pair]
    ]
    if any(topology.links[pair] == NVLINK for pair in gaining):
        return {"protocol": "ucx", "enable_nvlink": "true"}, "UCX can use NVLink, and TCP cannot"
    if gaining:
        return {"protocol": "ucx"}, "peer access over PCIe beats going through the host"
    return {"protocol": "tcp"}, "no pair is faster with peer access"


def harvest_order(topology: Topology, speeds: LinkBandwidths, gpu: int) -> list[int]:
    """The GPUs that `gpu` reaches clearly faster than pinned host memory, the fastest first."""
    others = (other for other in range(len(topology.slots)) if other != gpu)
    rates = {other: _between(speeds, (gpu, other)) for other in others}
    worthwhile = (other for other in rates if rates[other] > _CLEARLY * _to_host(speeds, gpu))
    return sorted(worthwhile, key=lambda other: -rates[other])
