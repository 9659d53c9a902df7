"""Tables of distinct keys larger than the device, which one task works through in pieces."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from dask.sizeof import sizeof

from spillflow.backend import Column, Frame
from spillflow.engine.exchange import TARGET, hash_targets, split_by_target
from spillflow.engine.ordering import Order, choose_bounds, range_targets, sample, sort_order
from spillflow.engine.reduce import PartialResults
from spillflow.engine.statistics import COUNT, merge_counts
from spillflow.memory.spillable import make_spillable, nested_pin_scope, shard_count, unspill

_T = TypeVar("_T")


class Shards(PartialResults):
    """Frames that have no key in common, each of which spills on its own."""


def shards_of(counts: Frame | Shards) -> list[Any]:
    """Its frames, each of which must be passed through `unspill`."""
    return counts.held if isinstance(counts, Shards) else [counts]


def map_shards(pieces: Iterable[Any], function: Callable[[Frame], _T]) -> list[_T]:
    """`function` of each frame, with one on the device at a time.

    It must pass large results to `make_spillable`.
    """
    results = []
    for piece in pieces:
        with nested_pin_scope():
            results.append(function(unspill(piece)))
    return results


def _shards_for(pieces: Sequence[Any]) -> int:
    return shard_count(sum(map(sizeof, pieces)))


def merge_sharded(
    parts: Sequence[Frame | Shards],
    merge: Callable[[Sequence[Frame]], Frame] = merge_counts,
    is_key: Callable[[str], bool] = lambda name: name != COUNT,
) -> Frame | Shards:
    """`merge` of the parts, by hash and a shard at a time if the whole would crowd the device."""
    pieces = [piece for part in parts for piece in shards_of(part)]
    if (count := _shards_for(pieces)) == 1:
        return merge([unspill(piece) for piece in pieces])

    def by_hash(frame: Frame) -> Frame:
        keys: list[Column] = [frame[name] for name in frame.names if is_key(name)]
        return frame.assign({TARGET: hash_targets(keys, count)})

    return Shards(_regroup(pieces, by_hash, count, merge))


def concat_shards(parts: Sequence[Frame | Shards]) -> Frame | Shards:
    """Parts that have no key in common, as one frame unless that would crowd the device."""
    pieces = [piece for part in parts for piece in shards_of(part)]
    if _shards_for(pieces) > 1:
        return Shards(pieces)
    frames: list[Frame] = [unspill(piece) for piece in pieces]
    return frames[0].backend.concat(frames)


def sort_shards(
    pieces: Sequence[Any], prepare: Callable[[Frame], Frame], order: Order
) -> list[Any]:
    """The rows that `prepare` leaves, in order, cut into about as many frames as there were."""
    samples = map_shards(pieces, lambda frame: sample(prepare(frame).select(order)))
    backend = samples[0].backend
    bounds = choose_bounds(order, len(pieces), backend, *samples)

    def in_order(frames: Sequence[Frame]) -> Frame:
        whole = backend.concat(frames)
        return whole.take(sort_order(whole, order))

    return list(
        _regroup(pieces, lambda f: range_targets(order, prepare(f), bounds), len(pieces), in_order)
    )


def _regroup(
    pieces: Iterable[Any],
    aim: Callable[[Frame], Frame],
    count: int,
    finish: Callable[[Sequence[Frame]], Frame],
) -> Iterator[Any]:
    """`finish` of the rows that `aim` gives each `TARGET`, with few on the device at once."""
    cuts = []
    for piece in pieces:
        with nested_pin_scope():
            frame = aim(unspill(piece))
            cuts.append(split_by_target(range(count + 1), frame.backend, frame).held)
    del frame
    for target in range(count):
        with nested_pin_scope():
            arrived = [unspill(each[target]) for each in cuts]
            done = make_spillable(
                finish([f.select(n for n in f.names if n != TARGET) for f in arrived])
            )
            del arrived
        for each in cuts:
            each[target] = None
        yield done
