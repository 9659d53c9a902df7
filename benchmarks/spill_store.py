"""The tiered store alone: its speed beside dask-cuda's store, and what each technique adds.

    python benchmarks/spill_store.py

The GPU lends to itself, so the peer rows show the policy's cost and not a real link's speed.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

os.environ.setdefault("CUDF_PER_THREAD_STREAM", "1")

from spillflow.backend import Frame, get_backend
from spillflow.cluster.devices import visible_gpus
from spillflow.memory import spillable
from spillflow.memory.settings import StoreSettings

MB, GB = 10**6, 10**9
BLOCK, BLOCKS = 32 * MB, 62
REPEATS = 5


def frame_of(size: int, columns: int) -> Frame:
    """A frame of about that many bytes."""
    backend = get_backend("gpu")
    return Frame(backend, {str(i): backend.arange(i, size // columns // 8) for i in range(columns)})


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that `action` takes, and its result."""
    get_backend("gpu").synchronize()
    started = time.perf_counter()
    result = action()
    get_backend("gpu").synchronize()
    return time.perf_counter() - started, result


def new_store(device_limit: int, **settings: Any) -> Any:
    """Replaces this process's store."""
    from spillflow.backend.gpu.spilling import gpu_store

    store = gpu_store(StoreSettings(device_limit, 16 * GB, **settings), tempfile.gettempdir())
    spillable.install_store(store)
    return store


def bandwidth() -> None:
    """A 2 GB cuDF frame, to the host and back. The first round warms the pinned pool."""
    from dask_cuda.device_host_file import device_to_host, host_to_device

    store, native = new_store(8 * GB), get_backend("gpu").to_native(frame_of(2 * GB, 40))
    rounds: dict[str, list[tuple[float, float]]] = {"tiered": [], "dask": []}
    for _ in range(1 + REPEATS):
        with spillable.pin_scope():
            handle = spillable.make_spillable(native)
        out, _ = timed(lambda: store.make_room(1))
        rounds["tiered"].append((out, timed(lambda handle=handle: spillable.unspill(handle))[0]))
        del handle
        out, held = timed(lambda: device_to_host(native))
        rounds["dask"].append((out, timed(lambda held=held: host_to_device(held))[0]))
    for name, times in rounds.items():
        out, back = (2 / statistics.median(each) for each in zip(*times[1:], strict=True))
        print(f"{name}: out {out:.1f} GB/s, back {back:.1f} GB/s", flush=True)


def rewrite(**settings: Any) -> float:
    """Milliseconds to replace each of 2 GB of blocks by its sorted copy, with 0.5 GB of room."""
    import rmm

    spillable.install_store(None)
    # A new pool for each row, or later rows would pay for the gaps that earlier ones left.
    rmm.reinitialize(pool_allocator=True, initial_pool_size=2**31)
    store = new_store(GB // 2, **{"prefetch_depth": 32 * MB, **settings})
    store.start()
    blocks = []
    for _ in range(BLOCKS):
        with spillable.pin_scope():
            blocks.append(spillable.make_spillable(frame_of(BLOCK, 4)))

    def one_pass() -> None:
        for i in range(BLOCKS):
            store.hint_upcoming([block.entry for block in blocks[i + 1 : i + 65]])
            with spillable.pin_scope():
                frame = spillable.unspill(blocks[i])
                blocks[i] = spillable.make_spillable(
                    frame.take(frame.backend.sort_order([frame["0"]]))
                )

    return 1000 * statistics.median(timed(one_pass)[0] for _ in range(REPEATS))


def techniques() -> None:
    """One row for each change from the defaults."""
    rows: dict[str, dict[str, Any]] = {"no lender": {}}
    rows |= {f"no {switch}": {switch: False} for switch in ("pre_eviction", "large_transfers")}
    rows |= {
        f"prefetch {depth} MB": {"prefetch_depth": depth * MB} for depth in (0, 2, 8, 128, 256)
    }

    def lent(share: float) -> dict[str, Any]:
        return {"lenders": (visible_gpus()[0].uuid,), "harvest_limit": int(share * BLOCK * BLOCKS)}

    rows |= {f"lender with {share:.0%} of the data": lent(share) for share in (0.05, 0.2, 0.4, 0.6)}
    for switch in ("write_back", "parallel_fetch", "multi_path_prefetch"):
        rows[f"lender with 60%, no {switch}"] = {**lent(0.6), switch: False}
    for name, settings in rows.items():
        print(f"{name}: {rewrite(**settings):.0f} ms", flush=True)


def main() -> None:
    """Prints both measurements. It needs a GPU."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    import rmm

    rmm.reinitialize(pool_allocator=True, initial_pool_size=16 * 2**30)
    bandwidth()
    techniques()
    spillable.install_store(None)


if __name__ == "__main__":
    main()
