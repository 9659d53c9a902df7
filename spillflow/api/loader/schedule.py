"""Which rows a rank reads in an epoch, and how they are cut. Each rank works this out alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spillflow.core.errors import ConfigError


@dataclass(frozen=True)
class Piece:
    """Rows `start` to `stop` of a partition, counted after any shuffle of it."""

    part: int
    start: int
    stop: int


@dataclass(frozen=True)
class Share:
    """One rank's span of an epoch's rows, and its batches: `full` whole ones, and then `last`."""

    start: int
    batch_size: int
    full: int
    last: tuple[int, ...] = ()

    @classmethod
    def of(cls, rows: int, batch_size: int, rank: int, ranks: int, drop_last: bool) -> "Share":
        """Every rank gets as many batches as the others, and none is empty."""
        start, stop = rows * rank // ranks, rows * (rank + 1) // ranks
        if drop_last:
            return cls(start, batch_size, rows // ranks // batch_size)
        batches = -(-rows // (ranks * batch_size))
        if rows // ranks < batches:
            raise ConfigError(
                f"{rows:,} rows cannot give {ranks} ranks equally many batches of up to "
                f"{batch_size:,}. Pass `drop_last=True`."
            )
        full, rest = divmod(stop - start, batch_size)
        if rest or full == batches:
            return cls(start, batch_size, full, (rest,) if rest else ())
        # Another rank has one row more, and so one more batch. This one halves its last.
        return cls(start, batch_size, full - 1, (batch_size - batch_size // 2, batch_size // 2))

    def __len__(self) -> int:
        return self.full + len(self.last)

    @property
    def stop(self) -> int:
        """The end of its span."""
        return self.start + self.full * self.batch_size + sum(self.last)

    def size(self, batch: int) -> int:
        """The rows in the batch of that number."""
        return self.batch_size if batch < self.full else self.last[batch - self.full]

    def pieces(self, order: Sequence[int], rows: Sequence[int]) -> Iterator[Piece]:
        """Its rows, where the partitions, which have so many each, follow in that order."""
        first = 0
        for part in order:
            start, stop = max(self.start - first, 0), min(self.stop - first, rows[part])
            if start < stop:
                yield Piece(part, start, stop)
            first += rows[part]


def in_chunks(pieces: Iterator[Piece], nbytes: Sequence[int], most: int) -> Iterator[list[Piece]]:
    """Runs of pieces whose partitions have up to `most` bytes together, or else one piece."""
    chunk: list[Piece] = []
    size = 0
    for piece in pieces:
        if chunk and size + nbytes[piece.part] > most:
            yield chunk
            chunk, size = [], 0
        chunk.append(piece)
        size += nbytes[piece.part]
    if chunk:
        yield chunk
