"""Workers write their blocks into one npy file or Zarr array for each result."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from spillflow.backend.arrays import Array, ArrayBackend
from spillflow.backend.timing import phase
from spillflow.engine import Executor
from spillflow.matrix.blocks import BlockedArray, block_task
from spillflow.matrix.regions import is_in_memory, region_writer
from spillflow.matrix.sources.zarr_array import require_zarr
from spillflow.sinks import swap
from spillflow.sinks.manifest import FileRecord

_LARGEST_CHUNK = 32 * 2**20
_Begun = tuple[Callable[..., None], dict[Path, int]]


class Encoder(NamedTuple):
    """`begin` writes the header, and gives what writes a block and the rows of each file."""

    begin: Callable[[Path, BlockedArray], _Begun]
    require_library: Callable[[], None] = lambda: None


def write_arrays(
    arrays: Mapping[str, BlockedArray], executor: Executor, folder: Path, kind: str
) -> list[FileRecord]:
    """This process writes only the headers."""
    folder.mkdir(parents=True, exist_ok=True)
    tasks, rows_by_file = [], dict[Path, int]()
    for name, blocks in arrays.items():
        path = folder / f"{name}.{kind}"
        write, files = ENCODERS[kind].begin(path, blocks)
        rows_by_file |= files
        tasks += [
            block_task(executor, "write", partial(write, rows), {"block": part})
            for rows, part in zip(blocks.spans, blocks.parts, strict=True)
        ]
    executor.compute(tasks, "Writing")
    return [
        FileRecord(path=path.relative_to(folder).as_posix(), rows=rows, size=path.stat().st_size)
        for path, rows in rows_by_file.items()
    ]


def _begin_npy(path: Path, blocks: BlockedArray) -> _Begun:
    spec = blocks.spec
    header = {"descr": np.dtype(spec.dtype).str, "fortran_order": False, "shape": spec.shape}
    with path.open("wb") as file:
        npy_format.write_array_header_1_0(file, header)
        start = file.tell()
        file.truncate(start + spec.nbytes)
    swap.sync(path)
    return partial(_write_npy, str(path), start), {path: spec.rows}


def _write_npy(
    path: str, start: int, rows: slice, arrays: ArrayBackend, values: dict[str, Array]
) -> None:
    block = values["block"]
    start += rows.start * math.prod(block.shape[1:]) * block.dtype.itemsize
    with (
        phase("unload"),
        region_writer(path, start, block.nbytes, is_in_memory(Path(path))) as save,
    ):
        arrays.unload(block, save)


def _begin_zarr(path: Path, blocks: BlockedArray) -> _Begun:
    """Chunks divide blocks, so no two tasks write to one."""
    import zarr

    spec, height = blocks.spec, blocks.height
    while height > 1 and spec.nbytes // max(1, spec.rows) * height > _LARGEST_CHUNK:
        height //= 2
    chunks = tuple(max(1, n) for n in (min(height, spec.rows), *spec.shape[1:])[: len(spec.shape)])
    made = zarr.create_array(
        path, shape=spec.shape, dtype=spec.dtype, chunks=chunks, overwrite=True
    )
    swap.sync(path / "zarr.json")
    files = _chunk_files(made, slice(0, spec.rows))
    rows = {path / "zarr.json": 0} | {path / key: count for key, count in files.items()}
    return partial(_write_zarr, str(path)), rows


def _chunk_files(array: Any, rows: slice) -> dict[str, int]:
    if not array.shape:
        return {array.metadata.encode_chunk_key(()): 1}
    height, others = array.chunks[0], [range(min(1, n)) for n in array.shape[1:]]
    return {
        array.metadata.encode_chunk_key((start // height, *rest)): min(height, rows.stop - start)
        for start in range(rows.start, rows.stop, height)
        for rest in itertools.product(*others)
    }


def _write_zarr(path: str, rows: slice, arrays: ArrayBackend, values: dict[str, Array]) -> None:
    import zarr

    with phase("unload"):
        # With every chunk written, a missing file is known to be lost rather than all zeros.
        array = zarr.open_array(path, mode="r+").with_config({"write_empty_chunks": True})
        array[rows if array.shape else ...] = arrays.fetch(values["block"])
        for key in _chunk_files(array, rows):
            swap.sync(Path(path, key))


ENCODERS = {"npy": Encoder(_begin_npy), "zarr": Encoder(_begin_zarr, require_zarr)}
