"""One pass over a rank's rows. Threads ready the next chunk while the last is consumed."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from spillflow.api.loader.batches import Batches, Framework
from spillflow.api.loader.schedule import Piece, Share, in_chunks
from spillflow.backend import Backend, Column, Frame, get_backend
from spillflow.engine import Executor, Table
from spillflow.engine.derived import unchanged
from spillflow.ops.schema import Schema

_READERS = 8


class OneThreadExecutor(Executor):
    """Runs tasks on the calling thread, where Dask would start a pool that outlives the epoch."""

    @property
    def _local_scheduler(self) -> str:
        return "sync"


@dataclass(frozen=True)
class Epoch:
    """`rows` counts each partition's rows. Without a `seed`, they keep their order.

    `prepare` readies a new thread for the backend.
    """

    table: Table
    rows: Sequence[int]
    executor: Executor
    share: Share
    chunk_size: int
    schema: Schema
    framework: Framework
    seed: tuple[int, ...] | None
    prepare: Callable[[], None]

    def chunks(self) -> Generator[Batches, None, None]:
        """Each is made while the one before is in use. Closing the generator ends the threads."""
        with (
            ThreadPoolExecutor(_READERS, "spillflow-loader", self.prepare) as readers,
            ThreadPoolExecutor(1, "spillflow-loader", self.prepare) as ahead,
        ):
            following = partial(next, self._chunks(readers), None)
            coming = ahead.submit(following)
            while (chunk := coming.result()) is not None:
                coming = ahead.submit(following)
                yield chunk

    def _chunks(self, readers: ThreadPoolExecutor) -> Iterator[Batches]:
        """Each chunk's whole batches. The rows that are left join the next chunk."""
        parts, share = self.table.parts, self.share
        order = list(range(len(parts)))
        if self.seed is not None:
            order = np.random.default_rng(self.seed).permutation(order).tolist()
        backend, made, frames = get_backend(self.executor.backend), 0, list[Frame]()
        pieces, sizes = share.pieces(order, self.rows), [part.nbytes for part in parts]
        chunks = list(in_chunks(pieces, sizes, self.chunk_size))
        reads = ([readers.submit(self._rows_of, backend, each) for each in own] for own in chunks)
        coming = next(reads, [])
        for first, *_ in chunks:
            read, coming = coming, next(reads, [])  # so that the readers never run dry
            frames += (each.result() for each in read)
            del read
            bounds, rows = [0], sum(frame.rows for frame in frames)
            while made < len(share) and bounds[-1] + share.size(made) <= rows:
                bounds.append(bounds[-1] + share.size(made))
                made += 1
            if len(bounds) > 1:
                yield self._batches(backend, first, frames, bounds)

    def _batches(
        self, backend: Backend, first: Piece, frames: list[Frame], bounds: Sequence[int]
    ) -> Batches:
        """Takes these batches' rows out of `frames`."""
        frame, used = backend.concat(frames), bounds[-1]
        frames.clear()
        if self.seed is None:
            order = backend.arange(0, frame.rows)
        else:
            order = self._order(backend, frame.rows, 1, first.part, first.start)
        if used < frame.rows:
            frames.append(frame.take(order.slice(used, frame.rows)))
        if self.seed is not None:
            frame = frame.take(order.slice(0, used))
        batches = Batches(frame, bounds, self.schema, self.framework)
        backend.synchronize()
        return batches

    def _rows_of(self, backend: Backend, piece: Piece) -> Frame:
        part, names = self.table.parts[piece.part], self.schema.column_names
        task = self.table.task(self.executor, "read", part, unchanged, names)
        frame: Frame = self.executor.compute([task], "")[0]
        if piece.stop - piece.start == frame.rows:
            return frame
        if self.seed is None:
            frame = frame.slice(piece.start, piece.stop)
        else:
            order = self._order(backend, frame.rows, 2, piece.part)
            frame = frame.take(order.slice(piece.start, piece.stop))
        backend.synchronize()
        return frame

    def _order(self, backend: Backend, rows: int, *purpose: int) -> Column:
        """A permutation, made where the rows are."""
        first = np.random.default_rng([*(self.seed or ()), *purpose]).integers(2**62)
        return backend.sort_order([backend.arange(int(first), rows).hash()])
