import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from spillflow.backend.summary import ColumnSummary
from spillflow.engine.statistics import Moments

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def summarize(backend, *arrays):
    return backend.summarize([backend.column(array) for array in arrays])


@pytest.mark.parametrize("rows", [1, 255, 40_001])
def test_many_columns_at_once_agree_with_the_plain_reductions(backend, rows):
    random = np.random.default_rng(rows)
    arrays = [
        random.integers(np.iinfo(name).min, np.iinfo(name).max, rows, name, endpoint=True)
        for name in INTEGERS
    ]
    for name in ("float32", "float64"):
        arrays.append(random.normal(-3, 5, rows).astype(name))
        arrays[-1][1::7] = np.nan
    nulls = np.arange(rows) % 5 == 3
    columns = [backend.column(pa.array(a, mask=mask)) for a in arrays for mask in (None, nulls)]

    for column, summary in zip(columns, backend.summarize(columns), strict=True):
        values = column.nan_to_null()
        total = sum(value for value in values.to_list() if value is not None)
        assert summary[:3] == pytest.approx(Moments.of(column), rel=1e-11)
        assert (summary.lowest, summary.highest) == values.min_max()
        assert summary.total == (total if isinstance(total, int) else pytest.approx(total))


def test_a_large_offset_does_not_cancel_the_spread(backend):
    near, constant = summarize(
        backend, pa.array(1e9 + np.arange(30_000) % 3), pa.array([0.1] * 30_000)
    )
    assert near.spread == pytest.approx(20_000, rel=1e-7)
    assert constant[:3] == (30_000, 0.1, 0.0)


def test_the_smallest_floats_are_not_taken_for_zero(backend):
    (tiny,) = summarize(backend, pa.array([-(2.0**-149), 0.0, 2.0**-130], pa.float32()))
    assert (tiny.lowest, tiny.highest) == (-(2.0**-149), 2.0**-130)


def test_infinities(backend):
    one, both = summarize(backend, pa.array([1.0, math.inf]), pa.array([-math.inf, 0, math.inf]))
    assert (one.mean, one.total, one.lowest, one.highest) == (math.inf, math.inf, 1.0, math.inf)
    assert (both.lowest, both.highest) == (-math.inf, math.inf)
    assert all(map(math.isnan, (one.spread, both.mean, both.spread)))


def test_columns_without_values(backend):
    arrays = pa.array([], pa.int8()), pa.nulls(2, pa.int64()), pa.array([math.nan]), pa.nulls(3)
    assert summarize(backend, *arrays) == [ColumnSummary()] * 4
    assert summarize(backend) == []


def test_other_types(backend):
    assert summarize(
        backend,
        pa.array([True, None, False]),
        pa.array([dt.date(1969, 12, 31), dt.date(1970, 1, 4)]),
        pa.array([7, 7], pa.timestamp("ns", "UTC")),
        pa.array([Decimal("1.5"), Decimal("2.5")]),
        pa.array(["a", None]),
        pa.array([[1], [], None]),
    ) == [
        ColumnSummary(2, 0.5, 0.5, 1, 0, 1),
        ColumnSummary(2, 1.0, 8.0, 2, -1, 3),
        ColumnSummary(2, 7.0, 0.0, 14, 7, 7),
        ColumnSummary(2, 2.0, 0.5, 4.0, 1.5, 2.5),
        ColumnSummary(1),
        ColumnSummary(2),
    ]
