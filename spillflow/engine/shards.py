"""Tables of distinct keys larger than the device, which one task works through in pieces."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from dask.sizeof import sizeof

from spillflow.backend import Column, Frame
from spillflow.engine.exchange import TARGET, cut, hash_targets
from spillflow.engine.ordering import Order, choose_bounds, route, sample, sort_order
from spillflow.engine.reduce import Partials
from spillflow.engine.statistics import COUNT, merge_counts
from spillflow.memory.kept import briefly, keep, shard_count, use

_T = TypeVar("_T")


class Shards(Partials):
    """Frames that have no key in common, each of which spills on its own."""


def pieces_of(counts: Frame | Shards) -> list[Any]:
    """Its frames, each of which must be passed through `use`."""
    return counts.held if isinstance(counts, Shards) else [counts]


def each_piece(pieces: Iterable[Any], function: Callable[[Frame], _T]) -> list[_T]:
    """`function` of each frame, with one on the device at a time. It must `keep` what is large."""
    results = []
    for piece in pieces:
        with briefly():
            results.append(function(use(piece)))
    return results


def _shards_for(pieces: Sequence[Any]) -> int:
    return shard_count(sum(map(sizeof, pieces)))


def merge_sharded(
    parts: Sequence[Frame | Shards],
    merge: Callable[[Sequence[Frame]], Frame] = merge_counts,
    is_key: Callable[[str], bool] = lambda name: name != COUNT,
) -> Frame | Shards:
    """`merge` of the parts, by hash and a shard at a time if the whole would crowd the device."""
    pieces = [piece for part in parts for piece in pieces_of(part)]
    if (count := _shards_for(pieces)) == 1:
        return merge([use(piece) for piece in pieces])

    def by_hash(frame: Frame) -> Frame:
        keys: list[Column] = [frame[name] for name in frame.names if is_key(name)]
        return frame.assign({TARGET: hash_targets(keys, count)})

    return Shards(_regroup(pieces, by_hash, count, merge))


def gathered(parts: Sequence[Frame | Shards]) -> Frame | Shards:
    """Parts that have no key in common, as one frame unless that would crowd the device."""
    pieces = [piece for part in parts for piece in pieces_of(part)]
    if _shards_for(pieces) > 1:
        return Shards(pieces)
    frames: list[Frame] = [use(piece) for piece in pieces]
    return frames[0].backend.concat(frames)


def sorted_pieces(
    pieces: Sequence[Any], prepare: Callable[[Frame], Frame], order: Order
) -> list[Any]:
    """The rows that `prepare` leaves, in order, cut into about as many frames as there were."""
    samples = each_piece(pieces, lambda frame: sample(prepare(frame).select(order)))
    backend = samples[0].backend
    bounds = choose_bounds(order, len(pieces), backend, *samples)

    def in_order(frames: Sequence[Frame]) -> Frame:
        whole = backend.concat(frames)
        return whole.take(sort_order(whole, order))

    return list(_regroup(pieces, lambda f: route(order, prepare(f), bounds), len(pieces), in_order))


def _regroup(
    pieces: Iterable[Any],
    aim: Callable[[Frame], Frame],
    count: int,
    finish: Callable[[Sequence[Frame]], Frame],
) -> Iterator[Any]:
    """`finish` of the rows that `aim` gives each `TARGET`, with few on the device at once."""
    cuts = []
    for piece in pieces:
        with briefly():
            frame = aim(use(piece))
            cuts.append(cut(range(count + 1), frame.backend, frame).held)
    del frame
    for target in range(count):
        with briefly():
            arrived = [use(each[target]) for each in cuts]
            done = keep(finish([f.select(n for n in f.names if n != TARGET) for f in arrived]))
            del arrived
        for each in cuts:
            each[target] = None
        yield done
