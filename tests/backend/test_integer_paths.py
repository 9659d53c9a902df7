"""The shortcuts for integer and text keys, against plain Python."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from spillflow.engine.statistics import COUNT, count_values, merge_counts

KINDS = ["int8", "uint16", "int32", "int64", "uint64"]


def extremes(kind, rows, seed, nulls=0.0):
    """Few distinct values, which sometimes span the whole type."""
    rng, limits = np.random.default_rng(seed), np.iinfo(kind)
    pool = [limits.max, limits.max - 1, limits.max - 9, limits.min, limits.min + 1, 0]
    values = rng.choice(np.array(pool[: 3 if seed % 2 else 6], kind), rows)
    return pa.array(values, mask=rng.random(rows) < nulls)


@pytest.mark.parametrize("kind", KINDS)
def test_counts_are_merged_exactly(backend, kind):
    for seed, (rows, nulls) in enumerate([(0, 0), (1, 0), (99, 0), (99, 0.2), (99, 0.2), (9, 1)]):
        parts = [extremes(kind, rows, seed + 2 * i, nulls) for i in range(3)]
        counts = [count_values(backend.frame(pa.table({"k": part}))) for part in parts]
        merged = merge_counts(counts).to_arrow()
        assert merged.schema.types == [parts[0].type, pa.int64()]
        found = zip(merged["k"].to_pylist(), merged[COUNT].to_pylist(), strict=True)
        expected = Counter(pa.concat_arrays(parts).to_pylist())
        assert sorted(found, key=str) == sorted(expected.items(), key=str)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("descending", [(False, True), (True, False)])
def test_the_order_of_several_keys_is_stable(backend, kind, descending):
    for seed in range(4):
        keys = [extremes(kind, 200, seed), extremes("int16", 200, seed + 7)]
        signs = [-1 if down else 1 for down in descending]
        rows = list(zip(*(key.to_pylist() for key in keys), strict=True))
        ranks = [(signs[0] * a, signs[1] * b) for a, b in rows]
        order = backend.sort_order([backend.column(key) for key in keys], descending)
        assert order.to_list() == sorted(range(200), key=ranks.__getitem__)


@pytest.mark.parametrize("repeats", [0, 1, 9])
def test_text_is_found_whichever_side_is_larger(backend, repeats):
    known, probes = [*"abcdefg", None, ""], ["g", None, "x", "g", ""] * repeats
    lookup = backend.lookup([backend.column(pa.array(known))])
    found = lookup.find([backend.column(pa.array(probes, pa.string()))])
    assert found.to_list() == [known.index(each) if each in known else -1 for each in probes]
