"""Which type a column of text gets, and which values."""

import datetime as dt
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from spillflow.backend.parsing import parsing_kernels
from spillflow.core.errors import InputError
from tests.sources.support import collect, float_spellings, scanned, took_the_host, write
from tests.support import assert_tables_equal

NAN, INF, UTC = float("nan"), float("inf"), dt.UTC
TEXT = object()


@pytest.fixture
def column(executor, tmp_path):
    """Reads values as the second column of a file, and returns it with the guesses."""

    def read(values, **options):
        lines = ["n;v", *(f"{n};{value}" for n, value in enumerate(values))]
        path = write(tmp_path / "a.csv", "\n".join(lines))
        opened = scanned(path, header=True, delimiter=";", **options).open(executor)
        return collect(executor, opened).select(["v"]), "\n".join(opened.guesses)

    return read


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "", "-20", " 3 ", "NA"], [1, None, -20, 3, None]),
        (["9223372036854775807", "-9223372036854775808"], [2**63 - 1, -(2**63)]),
        (["1", "9223372036854775808"], pa.array([1, 2**63], pa.uint64())),
        (["-1", "9223372036854775808"], TEXT),
        (["18446744073709551616"], TEXT),
        (["0.5", "9007199254740993"], TEXT),
        (["1", "-.31", "1.5e3", "1e-05", "NaN", "-inf"], [1, -0.31, 1500, 1e-5, NAN, -INF]),
        (["7", "007"], TEXT),
        (["+4915112345678"], TEXT),
        (["41700002", "12e45678"], TEXT),
        (["41700002", "12345e67"], TEXT),
        (["1.5", "1e999"], TEXT),
        (["192.168.100.200"], TEXT),
        (["555 123 456"], TEXT),
        (["12\0"], TEXT),
        (["NA", "US"], TEXT),
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (["1.234,5", "12"], [1234.5, 12]),
        (["1,234.5", "12"], [1234.5, 12]),
        (["1,234,567", "1,000"], [1234567, 1000]),
        (["1'234.5"], [1234.5]),
        (["1\u00a0234,5", "1 000"], [1234.5, 1000]),
        (["1.5", "1,5"], TEXT),
        (["true", "FALSE", "", "True"], [True, False, None, True]),
        (["2024-02-29", "1969/12/31"], [dt.date(2024, 2, 29), dt.date(1969, 12, 31)]),
        (["2023-02-29"], TEXT),
        (["2024-01-01", "2024-13-01"], TEXT),
        (["03/04/2025", "31.1.2024"], [dt.date(2025, 4, 3), dt.date(2024, 1, 31)]),
        (["03/04/2025", "1/31/2024"], [dt.date(2025, 3, 4), dt.date(2024, 1, 31)]),
        (["31 Jan 2024", "1-MARCH-1900"], [dt.date(2024, 1, 31), dt.date(1900, 3, 1)]),
        (["Jan 31, 2024"], [dt.date(2024, 1, 31)]),
        (["31 Foo 2024"], TEXT),
        (
            ["2024-01-31", "2024-01-31T10:20:30.5", "2024-01-31 12:05 AM"],
            [dt.datetime(2024, 1, 31, *clock) for clock in [(), (10, 20, 30, 500000), (0, 5)]],
        ),
        (["1970-01-01 00:00:00.000000001"], pa.array([1], pa.timestamp("ns"))),
        (
            ["2024-01-31T10:00:00Z", "2024-01-31 10:00-05:30", "2024-01-31 10:00:00+01"],
            [dt.datetime(2024, 1, 31, *clock, tzinfo=UTC) for clock in [(10,), (15, 30), (9,)]],
        ),
        (["2024-01-31T10:00:00Z", "2024-01-31T10:00:00"], TEXT),
        (["2024-01-31 24:00:00"], TEXT),
        (["", ""], pa.array([None, None], pa.string())),
    ],
)
def test_guesses(column, values, expected):
    assert_tables_equal(column(values)[0], {"v": values if expected is TEXT else expected})


@pytest.mark.parametrize(
    ("value", "option", "expected"),
    [
        ("1.234", {"decimal": "."}, 1.234),
        ("1.234", {"thousands": "."}, 1234),
        ("1,234", {"decimal": ","}, 1.234),
        ("1,234", {"thousands": ","}, 1234),
        ("1 234", {"thousands": " "}, 1234),
        ("03/04/2025", {"date_order": "dmy"}, dt.date(2025, 4, 3)),
        ("03/04/2025", {"date_order": "mdy"}, dt.date(2025, 3, 4)),
        ("03/04/99", {"date_order": "dmy"}, dt.date(1999, 4, 3)),
    ],
)
def test_an_ambiguous_value_stays_text_until_the_named_option_is_set(
    column, value, option, expected
):
    rows, guesses = column([value])
    assert_tables_equal(rows, {"v": [value]})
    assert f"`{next(iter(option))}" in guesses
    assert_tables_equal(column([value], **option)[0], {"v": [expected]})


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("int8", ["007", "+7", "7.0", "-128", "NA"], pa.array([7, 7, 7, -128, None], pa.int8())),
        ("float32", ["1.5", "007", "+1e3"], pa.array([1.5, 7, 1000], pa.float32())),
        ("string", ["1", "NA", ""], ["1", "NA", None]),
        ("binary", ["a", ""], [b"a", None]),
        ("bool", ["yes", "0", "T"], [True, False, True]),
        ("date", ["20240131", "2024-02-01"], [dt.date(2024, 1, 31), dt.date(2024, 2, 1)]),
        ("time", ["1:02", "", "11:59:59.5 PM"], [dt.time(1, 2), None, dt.time(23, 59, 59, 500000)]),
        ("timestamp[us, UTC]", ["2024-01-31"], [dt.datetime(2024, 1, 31, tzinfo=UTC)]),
        (
            "decimal(5,2)",
            ["1,5", "-999,990", "", "100"],
            pa.array([Decimal("1.5"), Decimal("-999.99"), None, 100], pa.decimal128(5, 2)),
        ),
    ],
)
def test_declared_types(column, kind, values, expected):
    assert_tables_equal(column(values, dtypes={"v": kind})[0], {"v": expected})


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("int8", "128"),
        ("uint8", "-1"),
        ("int64", "1.5"),
        ("float64", "abc"),
        ("decimal(5,2)", "1.005"),
        ("decimal(5,2)", "1000"),
        ("date", "03/04/2025"),
        ("timestamp[ms]", "2024-01-31 00:00:00.0001"),
    ],
)
def test_a_value_that_its_declared_type_cannot_hold_is_malformed(column, kind, value):
    with pytest.raises(InputError, match=r"line 3: .* for `v`, which is declared"):
        column(["", value], dtypes={"v": kind})


def test_the_calendar_agrees_with_python(column):
    chance = random.Random(2)
    days = [dt.date.fromordinal(chance.randint(1, 3_652_059)) for _ in range(2000)]
    assert column([day.isoformat() for day in days])[0]["v"].to_pylist() == days


def test_floats_are_rounded_as_python_rounds_them(executor):
    texts = [*float_spellings(2000), None]

    def parse(backend):
        return parsing_kernels(backend).parse(backend.column(pa.array(texts)), pa.float64())

    (found,) = executor.compute([executor.task("parse", parse)], "test")
    took_the_host(executor, "almost halfway")
    expected = [text and float(text) for text in texts]
    assert_tables_equal(pa.table({"v": found.to_arrow()}), {"v": expected})
