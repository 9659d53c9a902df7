"""Runs of bytes at some address, and how to copy between two ways of laying the same bytes out."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

ALIGNMENT = 256


class Span(NamedTuple):
    """The `size` bytes from `offset` of an object's image lie at `address`."""

    offset: int
    address: int
    size: int


class Copy(NamedTuple):
    """One transfer between two addresses."""

    target: int
    source: int
    size: int


def aligned(size: int, unit: int = ALIGNMENT) -> int:
    """`size`, rounded up to a multiple of `unit`."""
    return -(-size // unit) * unit


def layout_buffers(buffers: Iterable[tuple[int, int]]) -> list[Span]:
    """Buffers, each an address and a size, one after the other in an image."""
    spans, offset = [], 0
    for address, size in buffers:
        spans.append(Span(offset, address, size))
        offset += aligned(size)
    return spans


def image_size(spans: Sequence[Span]) -> int:
    """The size of the image that ends with the last span."""
    return aligned(spans[-1].offset + spans[-1].size) if spans else 0


def window(spans: Sequence[Span], start: int, stop: int) -> list[Span]:
    """What the spans hold of the image from `start` up to `stop`."""
    cut = ((span, max(start, span.offset), min(stop, span.offset + span.size)) for span in spans)
    return [Span(a, span.address + a - span.offset, b - a) for span, a, b in cut if a < b]


def copies(targets: Sequence[Span], sources: Sequence[Span]) -> Iterator[Copy]:
    """The transfers for the bytes that both have. Each is in order of offset."""
    t = s = 0
    while t < len(targets) and s < len(sources):
        target, source = targets[t], sources[s]
        target_end, source_end = target.offset + target.size, source.offset + source.size
        start, stop = max(target.offset, source.offset), min(target_end, source_end)
        if start < stop:
            yield Copy(
                target.address + start - target.offset,
                source.address + start - source.offset,
                stop - start,
            )
        if target_end <= source_end:
            t += 1
        else:
            s += 1
