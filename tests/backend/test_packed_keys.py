"""The CPU's shortcuts for integer keys against Arrow's kernels, on rows enough to take them."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from spillflow.backend import Frame, get_backend
from spillflow.backend.cpu import grouping

ROWS = 6000
HOST = get_backend("cpu")
KEYS = {
    "dense": [(pa.int32(), -3000, 3000)],
    "compound": [(pa.date32(), -50, 50), (pa.bool_(), 0, 2), (pa.uint8(), 200, 256)],
    "sparse": [(pa.int64(), -(2**40), 2**40), (pa.int16(), -9, 9)],
    "at the ends": [(pa.int64(), -(2**63), -(2**63) + 9000), (pa.uint64(), 2**64 - 9, 2**64)],
    "too wide": [(pa.int64(), -(2**63), 2**63), (pa.timestamp("us"), 0, 5)],
}
each_key = pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
with_nulls = pytest.mark.parametrize("nulls", [0, 0.2])


def numbers(rng, kind, low, high, nulls):
    drawn = rng.integers(low, high, ROWS + 3, np.uint64 if high > 2**63 else np.int64)
    values = pa.array(drawn, mask=rng.random(ROWS + 3) < nulls)[3:]
    return values.cast(pa.int32()).cast(kind) if kind == pa.date32() else values.cast(kind)


def table_of(keys, nulls, seed=0):
    rng = np.random.default_rng(seed)
    return pa.table({f"k{i}": numbers(rng, *key, nulls) for i, key in enumerate(keys)})


def in_order(table, count):
    return table.sort_by([(name, "ascending") for name in table.column_names[:count]])


@each_key
@with_nulls
def test_sorting(keys, nulls):
    table = table_of(keys, nulls)
    table = table.append_column("text", pa.array([None, "b", "é", "a", ""] * (ROWS // 5)))
    names = table.column_names[::-1]
    order = [(name, ["descending", "ascending"][i % 2]) for i, name in enumerate(names)]
    found = HOST.sort_order(
        [HOST.column(table[n]) for n in names], [d == "descending" for _, d in order]
    )
    assert found.to_list() == pc.sort_indices(table, order).to_pylist()


@each_key
@with_nulls
@pytest.mark.parametrize("presorted", [False, True])
def test_grouping(keys, nulls, presorted):
    table, rng = table_of(keys, nulls), np.random.default_rng(1)
    table = in_order(table, len(keys)) if presorted else table
    whole = numbers(rng, pa.int16(), -99, 99, nulls)
    money = pc.multiply(whole.cast(pa.decimal128(5, 0)), Decimal("0.25"))
    kinds = [
        whole,
        whole.cast(pa.float32()),
        money,
        pc.greater(whole, 0),
        pc.abs(whole).cast(pa.uint8()),
    ]
    requests = [(each, how) for each in kinds for how in ("size", "count", "sum", "min", "max")]
    requests += [(numbers(rng, pa.timestamp("ms", "UTC"), -9, 9, nulls), "max")]
    columns = [each.combine_chunks() for each in table.columns]
    found, expected = (
        pa.table({str(i): each for i, each in enumerate(function(columns, requests))})
        for function in (grouping.aggregate, grouping._by_hashing)
    )
    assert in_order(found, len(keys)).equals(in_order(expected, len(keys)))


def test_a_sum_of_decimals_beyond_64_bits_stays_exact():
    keys = Frame(HOST, {"k": HOST.column(pa.array([i // 2 * 2 for i in range(ROWS)]))})
    values = HOST.column(pa.array([Decimal(2**62 + 1)] * ROWS, pa.decimal128(20, 0)))
    assert set(HOST.aggregate(keys, {"v": (values, "sum")})["v"].to_list()) == {2**63 + 2}


@each_key
@with_nulls
def test_finding(keys, nulls):
    def rows(table):
        stored = (
            each.cast(pa.int64()) if each.type == pa.timestamp("us") else each
            for each in table.columns
        )
        return list(zip(*(each.to_pylist() for each in stored), strict=True))

    probes = pa.concat_tables([table_of(keys, nulls), table_of(keys, 0.1, seed=2)])
    known = probes[:40].group_by(probes.column_names).aggregate([])
    places = {row: place for place, row in enumerate(rows(known))}
    index = HOST.lookup(list(map(HOST.column, known.columns)))
    found = index.find(list(map(HOST.column, probes.columns)))
    assert found.to_list() == [places.get(row, -1) for row in rows(probes)]
