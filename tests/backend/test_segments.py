"""Copying runs of rows: the kernel on the host, and the backends' methods that it serves."""

import random
from decimal import Decimal

import pyarrow as pa
import pytest

from spillflow.backend.device import Buffers
from spillflow.backend.segments import TEXT, Extents, Run, SegmentCopy

FLAT = pa.schema(
    {
        "byte": pa.int8(),
        "short": pa.int16(),
        "day": pa.date32(),
        "long": pa.int64(),
        "money": pa.decimal128(38, 0),
        "text": pa.string(),
        "blob": pa.binary(),
    }
)


def random_table(rng):
    rows = rng.choice([1, 31, 32, 33, 200, 5000])

    def column(kind):
        nulls, longest = rng.choice([0, 0, 0.3, 1]), rng.choice([0, 9])
        make = {
            "text": lambda: "é" * rng.randint(0, longest),
            "blob": lambda: rng.randbytes(rng.randint(0, longest)),
            "money": lambda: Decimal(rng.randrange(-(10**37), 10**37)),
        }.get(kind.name, lambda: rng.randrange(-128, 128))
        return pa.array([None if rng.random() < nulls else make() for _ in range(rows)], kind.type)

    return pa.table(list(map(column, FLAT)), FLAT)


def random_slices(rng, tables):
    chosen = rng.choices(tables, k=rng.randint(1, 5))
    return [(each, *sorted(rng.sample(range(len(each) + 1), 2))) for each in chosen]


def end_to_end(slices):
    return pa.concat_tables(table[start:stop] for table, start, stop in slices)


def addresses(table):
    buffers = ([*each.chunk(0).buffers(), None] for each in table.columns)
    found = ([0 if each is None else each.address for each in own] for own in buffers)
    return [Extents(values, mask, chars) for mask, values, chars, *_ in found]


@pytest.mark.parametrize("seed", range(8))
def test_the_kernel_gives_each_group_its_rows(host_device, seed):
    rng = random.Random(seed)
    tables = [random_table(rng) for _ in range(3)]
    groups = [random_slices(rng, tables) for _ in range(3)]
    runs = [[Run(addresses(table), *span) for table, *span in group] for group in groups]
    widths = [TEXT if kind.num_buffers == 3 else kind.byte_width for kind in FLAT.types]
    copy = SegmentCopy(host_device, widths, runs)
    buffers = [[Buffers(*host_device.allocate(each)) for each in own] for own in copy.sizes]
    nulls = copy.run([[Extents(*(b.ptr for b in each)) for each in own] for own in buffers])
    for group, *made in zip(groups, nulls, buffers, strict=True):
        for expected, count, own in zip(end_to_end(group).columns, *made, strict=True):
            found = host_device.column(expected.type, len(expected), count, own, [])
            assert found.to_arrow() == expected


@pytest.mark.parametrize("seed", range(6))
def test_pieces_and_slices_hold_the_same_rows(backend, seed):
    rng = random.Random(seed)
    table = random_table(rng)
    table = table.append_column("truth", table["byte"].cast(pa.bool_()))
    table = table.append_column("nothing", pa.nulls(len(table)))
    if seed == 0:
        table = table.append_column("list", pa.array([[1, None]] * len(table)))
    order = pa.array(rng.sample(range(len(table)), len(table)), pa.int32())
    bounds = sorted([0, 0, len(table), *rng.choices(range(len(table)), k=4)])
    pieces = list(backend.pieces(backend.frame(table), backend.column(order), bounds))
    shuffled = table.take(order)
    assert backend.concat([each.select(["text"]) for each in pieces])["text"].to_list() == (
        shuffled["text"].to_pylist()
    )
    assert backend.concat(pieces).to_arrow() == shuffled
    for piece, start, stop in zip(pieces, bounds, bounds[1:], strict=False):
        assert piece.to_arrow() == shuffled[start:stop]
    slices = random_slices(rng, [*filter(len, pieces), backend.frame(table)])
    expected = end_to_end((frame.to_arrow(), start, stop) for frame, start, stop in slices)
    assert backend.concat_slices(slices).to_arrow() == expected
