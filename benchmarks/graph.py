"""PageRank on an R-MAT graph: resident beside cuGraph, and with the pool capped on both stores.

    python benchmarks/graph.py [--scale 25] [--dtype float64] [JOB...]
    python benchmarks/graph.py --cpu --scale 16

Workers generate the edges, with Graph500's proportions. The cap is half of the edge list at eight
bytes an edge. An iteration's time is the difference between a long run and a short one, for each
entrant. With --cpu the peer is SciPy, and the second job shares small blocks between two workers.

The stock store cannot spill when an allocation fails, and runs out of memory with the default
settings. So it may hold only a quarter of the cap, and gets partitions of half the size.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from dask.utils import parse_bytes
from distributed import Client

from spillflow.backend import Backend, Column, Frame
from spillflow.cluster.provision import provision_cluster
from spillflow.config.cluster import ClusterConfig
from spillflow.engine import Partition, Table, Task
from spillflow.engine.shuffle import seeded_random
from spillflow.graph.blocks import EdgeBlock
from spillflow.graph.build import Graph, build
from spillflow.graph.pagerank import PageRankProgram, uniform_ranks
from spillflow.graph.pregel import VALUE, VertexState, iterate
from spillflow.graph.senders import SENDER
from spillflow.graph.vertices import EdgeColumns, EdgeList
from spillflow.runtime import Runtime

DAMPING = 0.85
SHORT, LONG = 2, 12
EDGES_PER_VERTEX = 16
DRAW, DRAWS_PER_HASH = 2**16, 4
# Where the chances of the four quadrants end: 0.57, 0.19, 0.19 and 0.05.
A, B, C = (int(share * DRAW) for share in (0.57, 0.76, 0.95))
SCATTER = 0x9E3779B1  # odd, so multiplying by it permutes the ids
RESIDENT_SHARE = 0.35  # of the GPU; the rest is left for cuGraph
PEER_TOLERANCE = 1e-3  # cuGraph computes in float32


def rmat(scale: int, first: int, rows: int, backend: Backend, names: Sequence[str]) -> Frame:
    """Those of the graph's edges. Each depends on its number alone."""
    numbers = backend.arange(first, rows)
    ids = dict.fromkeys(("src", "dst"), backend.full(0, rows, pa.int64()))
    for level in range(scale):
        if level % DRAWS_PER_HASH == 0:
            bits = seeded_random(numbers, level, "rmat")
        chance, bits = bits.arithmetic("%", DRAW), bits.arithmetic("//", DRAW)
        below = chance.compare(">=", B)
        right = chance.compare(">=", C) | (chance.compare(">=", A) & ~below)
        for name, bit in (("src", below), ("dst", right)):
            ids[name] = ids[name].arithmetic("*", 2).arithmetic("+", bit.cast(pa.int64()))
    spread = {n: ids[n].arithmetic("*", SCATTER).arithmetic("%", 2**scale) for n in names}
    return Frame(backend, {name: each.cast(pa.int32()) for name, each in spread.items()})


def edge_list(scale: int, part_size: int) -> EdgeList:
    """The graph, in partitions that leave room for generating them."""
    total, rows = EDGES_PER_VERTEX * 2**scale, max(1, part_size // 16)
    spans = itertools.pairwise([*range(0, total, rows), total])
    parts = [Partition(partial(rmat, scale, a, b - a), a, b - a, 8 * (b - a)) for a, b in spans]
    schema = pa.schema({"src": pa.int32(), "dst": pa.int32()})
    return EdgeList(Table(schema, parts), EdgeColumns("src", "dst", pa.int32(), directed=True))


def per_iteration(run: Callable[[int], Any], repeats: int) -> tuple[float, float, Any]:
    """The median seconds of one more iteration and of a long run, and the long run's result."""
    run(SHORT)
    extras, wholes = [], []
    for _ in range(repeats):
        started = time.perf_counter()
        run(SHORT)
        between = time.perf_counter()
        result = run(LONG)
        wholes.append(time.perf_counter() - between)
        extras.append((wholes[-1] - (between - started)) / (LONG - SHORT))
    return statistics.median(extras), statistics.median(wholes), result


def with_cugraph(sources: Column, targets: Column, _: int) -> Callable[[int], Callable[[], Any]]:
    """Runs so many iterations, and gives what fetches the ranks."""
    import cupy
    import pylibcugraph
    import rmm

    from spillflow.backend.gpu.graph import as_cupy

    cupy.cuda.runtime.deviceSynchronize()
    # It needs several unbroken gigabytes at once, which a pool that has been in use may lack.
    free = cupy.cuda.runtime.memGetInfo()[0] * 9 // 10 // 256 * 256
    rmm.mr.set_current_device_resource(rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), free))
    handle, properties = pylibcugraph.ResourceHandle(), pylibcugraph.GraphProperties()
    ends = as_cupy(sources), as_cupy(targets)
    graph = pylibcugraph.SGGraph(handle, properties, *ends, store_transposed=True, renumber=True)

    def run(iterations: int) -> Callable[[], Any]:
        settings = None, None, None, None, DAMPING, 1e-30, iterations, False
        order, ranks, early = pylibcugraph.pagerank(
            handle, graph, *settings, fail_on_nonconvergence=False
        )
        cupy.cuda.runtime.deviceSynchronize()
        if early:
            raise RuntimeError(f"cuGraph stopped before {iterations} iterations.")
        return lambda: ranks.get()[np.argsort(order.get())]

    return run


def with_scipy(sources: Column, targets: Column, size: int) -> Callable[[int], Callable[[], Any]]:
    """Like `with_cugraph`."""
    from scipy.sparse import csr_array

    columns, rows = (each.to_arrow().to_numpy() for each in (sources, targets))
    degrees = np.bincount(columns, minlength=size)
    matrix = csr_array((1 / degrees[columns], (rows, columns)), (size, size))
    dangling = np.flatnonzero(degrees == 0)

    def run(iterations: int) -> Callable[[], Any]:
        ranks = np.full(size, 1 / size)
        for _ in range(iterations):
            ranks = DAMPING * (matrix @ ranks + ranks[dangling].sum() / size) + (1 - DAMPING) / size
        return lambda: ranks

    return run


def peer(
    repeats: int, backend: Backend, state: VertexState, order: Frame, *blocks: EdgeBlock
) -> tuple[float, float]:
    """On the worker: the peer's seconds for an iteration, and how far its ranks are from ours."""
    sources = backend.concat_columns([order[SENDER].take(block.sources) for block in blocks])
    targets = backend.concat_columns([block.targets() for block in blocks])
    prepare = with_cugraph if backend.name == "gpu" else with_scipy
    seconds, _, fetch = per_iteration(prepare(sources, targets, state.vectors.rows), repeats)
    return seconds, float(np.abs(fetch() - state.vectors[VALUE].to_arrow().to_numpy()).sum())


def digest(_: Backend, state: VertexState) -> str:
    """On the worker: a hash of every bit of the ranks."""
    return xxhash.xxh3_64_hexdigest(state.vectors[VALUE].to_arrow().to_numpy().tobytes())


def measure(name: str, graph: Graph, repeats: int, kind: pa.DataType) -> str:
    """Prints the times, and gives the digest of the ranks."""
    executor = graph.executor
    (first,) = executor.persist([uniform_ranks(graph, kind)], "")
    executor.spill_usage()

    def run(rounds: int) -> Task:
        return iterate(graph, PageRankProgram(DAMPING, rounds, None, kind), first, "")[0]

    seconds, whole, state = per_iteration(run, repeats)
    usage = executor.spill_usage()
    (found,) = executor.compute([executor.task("digest", digest, state)], "")
    print(
        f"{name}: {1000 * seconds:.1f} ms an iteration, {LONG} in {whole:.2f} s, ranks {found}",
        f"spilled {usage}" if usage else "",
        flush=True,
    )
    if name == "resident":
        task = executor.task("peer", partial(peer, repeats), state, graph.senders, *graph.blocks)
        ((theirs, gap),) = executor.compute([task], "")
        library = "cuGraph" if executor.backend == "gpu" else "SciPy"
        print(
            f"{library}: {1000 * theirs:.1f} ms an iteration; ours takes {seconds / theirs:.2f}x "
            f"that. The ranks differ by {gap:.1e} in all",
            flush=True,
        )
        if not gap < PEER_TOLERANCE:
            raise RuntimeError(f"The ranks are not those of {library}.")
    return str(found)


def run_job(name: str, settings: dict[str, Any], arguments: argparse.Namespace) -> str:
    """`measure` on a new cluster."""
    with (
        provision_cluster(ClusterConfig(**settings), 60, print) as provided,
        Client(provided.target, set_as_default=False) as client,
    ):
        executor, started = Runtime.on(client, provided.spec).executor, time.perf_counter()
        if name == "shared":
            executor.part_size = min(executor.part_size, EDGES_PER_VERTEX * 2**arguments.scale * 4)
        if name == "stock":
            executor.part_size //= 2
        graph = build(executor, edge_list(arguments.scale, executor.part_size))
        print(
            f"{name}: {provided.spec.describe()}\n{name}: {graph.size:,} vertices and "
            f"{graph.edges:,} distinct edges, blocks: {len(graph.blocks)}, "
            f"{graph.nbytes / 1e6:,.0f} MB in all, built in {time.perf_counter() - started:.1f} s",
            flush=True,
        )
        return measure(name, graph, arguments.repeats, pa.type_for_alias(arguments.dtype))


def main() -> int:
    """Fails if a job does, or if their ranks differ in any bit."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("jobs", nargs="*", help="resident, tiered, stock; or resident, shared")
    parser.add_argument("--scale", type=int, default=25, help="2**SCALE ids, with 16 edges each")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--dtype", choices=["float32", "float64"], default="float32", help="cuGraph's is float32"
    )
    parser.add_argument("--cap", help="another size for the capped pool, such as 3GB")
    parser.add_argument("--cpu", action="store_true", help="the CPU backend, beside SciPy")
    arguments = parser.parse_args()
    if not 1 <= arguments.scale <= 30 or arguments.repeats < 1:
        parser.error("--scale is from 1 to 30, and --repeats at least 1")
    cap = arguments.cap or 4 * EDGES_PER_VERTEX * 2**arguments.scale
    capped, cpu = {"gpus": 1, "rmm_maximum_pool_size": cap}, {"gpus": 0, "threads_per_worker": 1}
    stock = {**capped, "spill": "dask", "device_memory_limit": parse_bytes(cap) // 4}
    jobs = (
        {"resident": {**cpu, "cpu_workers": 1}, "shared": {**cpu, "cpu_workers": 2}}
        if arguments.cpu
        else {
            "resident": {"gpus": 1, "rmm_maximum_pool_size": RESIDENT_SHARE},
            "tiered": capped,
            "stock": stock,
        }
    )
    if unknown := set(arguments.jobs) - set(jobs):
        parser.error(f"there is no job {', '.join(unknown)}; choose from {', '.join(jobs)}")
    digests, failed = set(), False
    for name in arguments.jobs or jobs:
        try:
            digests.add(run_job(name, jobs[name], arguments))
        except Exception as error:
            failed = True
            print(f"{name}: FAILED: {error!r}", flush=True)
    if len(digests) > 1:
        print("THE RANKS DIFFER", flush=True)
    return int(failed or len(digests) > 1)


if __name__ == "__main__":
    sys.exit(main())
