"""What the tests of the store put in it."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa

from spillflow.memory.spillable import make_spillable, pin_scope

ROWS = 20_001


def spilled(store, value):
    with pin_scope():
        handle = make_spillable(value)
    store.make_room(2**40)
    return handle


def varied():
    def column(value, kind=None):
        return pa.array([value, None, value] * (ROWS // 3), kind)

    return pa.table(
        {
            "n": np.arange(ROWS),
            "flag": column(True),
            "text": column("é"),
            "empty": pa.array([""] * ROWS),
            "list": column([1.5, None]),
            "struct": column({"a": ["x"]}),
            "money": column(Decimal("1.25")),
            "day": column(dt.date(2020, 1, 1)),
            "time": column(dt.datetime(2020, 1, 1), pa.timestamp("us", "Asia/Tokyo")),
        }
    )
