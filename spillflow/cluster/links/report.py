"""What `spillflow doctor --links` prints."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

from dask.utils import format_bytes

from spillflow.cluster import devices
from spillflow.cluster.links import advice
from spillflow.cluster.links.bandwidth import (
    HOST_KINDS,
    LinkBandwidths,
    MakeProbe,
    cuda_probe,
    measure_in_subprocess,
)
from spillflow.cluster.links.topology import Pair, Slot, Topology, read_topology
from spillflow.cluster.reservation import reserve_gpus
from spillflow.core.errors import SpillflowError

_BUSY = "A Spillflow run or warm cluster holds a GPU. Measure the links once it has ended."


def link_report(make_probe: MakeProbe = cuda_probe) -> Iterator[str]:
    """Blocks of text, each as soon as it is known. The GPUs are locked while they are timed."""
    gpus = devices.visible_gpus()
    if not gpus:
        yield "No GPU is visible, so there are no links to measure."
        return
    topology = read_topology(gpus)
    yield from _wiring(topology)
    with ExitStack() as stack:
        try:
            claim = stack.enter_context(reserve_gpus(devices.GpuRequest(gpus, len(gpus)), 0, print))
        except SpillflowError:
            raise SpillflowError(_BUSY) from None
        if claim.address is not None:
            raise SpillflowError(_BUSY)
        speeds = measure_in_subprocess(gpus, make_probe)
    yield from _figures(len(gpus), speeds)
    yield "\n".join(f"{label:<10}{text}" for label, text in _advice(topology, speeds))


def _table(title: str, rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([title, *("  " + "  ".join(map(str.rjust, row, widths)) for row in rows)])


def _matrix(title: str, count: int, cells: Mapping[Pair, str]) -> str:
    gpus = range(count)
    rows = [[str(a), *(cells.get((a, b), "-") for b in gpus)] for a in gpus]
    return _table(title, [["from\\to", *map(str, gpus)], *rows])


def _slot(position: int, slot: Slot) -> list[str]:
    return [
        str(position),
        slot.gpu.name,
        format_bytes(slot.gpu.total),
        ",".join(map(str, slot.numa_nodes)) or "unknown",
        f"{slot.generation}.0 x{slot.lanes}" if slot.generation and slot.lanes else "unknown",
    ]


def _wiring(topology: Topology) -> Iterator[str]:
    slots = [_slot(*each) for each in enumerate(topology.slots)]
    yield _table("GPUs", [["GPU", "Name", "Memory", "NUMA node", "PCIe"], *slots])
    if topology.links:
        yield _matrix("Link", len(slots), topology.links)


def _figures(count: int, speeds: LinkBandwidths) -> Iterator[str]:
    if speeds.access:
        answers = {pair: "yes" if can else "no" for pair, can in speeds.access.items()}
        yield _matrix("Peer access", count, answers)
    for title, name, unit in (
        ("Bandwidth one way, GB/s", "one_way", 1e9),
        ("Bandwidth both ways, GB/s", "both_ways", 1e9),
        ("Latency, microseconds", "latency", 1e-6),
    ):
        for access, matrices in (("off", speeds.staged), ("on", speeds.direct)):
            if figures := getattr(matrices, name):
                cells = {pair: f"{value / unit:.1f}" for pair, value in figures.items()}
                yield _matrix(f"{title}, peer access {access}", count, cells)
    headings = [f"{way} {kind}" for kind in HOST_KINDS for way in ("from", "to")]
    rows = []
    for gpu in range(count):
        rates = (speeds.host[way] for kind in HOST_KINDS for way in ((kind, gpu), (gpu, kind)))
        rows.append([str(gpu), *(f"{rate / 1e9:.1f}" for rate in rates)])
    yield _table("Host memory, GB/s", [["GPU", *headings], *rows])


def _advice(topology: Topology, speeds: LinkBandwidths) -> Iterator[tuple[str, str]]:
    for warning in advice.slow_links(topology, speeds):
        yield "Warning", warning
    settings, reason = advice.protocol(topology, speeds)
    listed = ", ".join(f"{key}: {value}" for key, value in settings.items())
    yield "Protocol", f"cluster: {{{listed}}}, because {reason}"
    for gpu in range(len(topology.slots)):
        if order := advice.harvest_order(topology, speeds, gpu):
            yield "Harvest", f"For GPU {gpu}, harvest_devices: {order}"
        else:
            yield "Harvest", f"For GPU {gpu}, none: no other GPU is faster to reach than the host"
