"""Public files with known right answers, from the reference data beside the checkout."""

import csv
import gzip
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from spillflow.core.types import type_name
from tests.sources.support import collect, read, scanned, took_the_host

TRAPS = [
    "column_order_differs",
    "empty_files",
    "field_larger_than_block",
    "hex_ids_look_numeric",
    "hive_leading_zeros",
    "int64_ids_with_nulls",
    "jsonl_keys_differ",
    "late_type_change",
    "parquet_null_type_and_nullability",
    "quoted_newlines_across_blocks",
]


@pytest.fixture
def data(shared):
    return shared / "data"


def load(path):
    return json.loads(path.read_text())


def as_in_json(value):
    return value.hex() if isinstance(value, bytes) else str(value)


@pytest.mark.parametrize("name", TRAPS)
def test_traps(executor, data, name):
    expected = load(data / "traps" / name / "expected.json")
    sizes = expected["block_bytes_to_try"] or []
    # Text is cut into blocks of a quarter of a partition.
    for size in [None, *sizes, *(4 * size for size in sizes)]:
        rows = read(executor, data / "traps" / name / "input", part_size=size)
        assert {field.name: type_name(field.type) for field in rows.schema} == expected["types"]
        assert rows.sort_by(expected["sort_by"]).to_pydict() == expected["columns"]


def test_parquet_testing_files(executor, data):
    answers = sorted((data / "parquet").glob("*.expected.json"))
    assert len(answers) == 8
    for answer in answers:
        rows = read(executor, str(answer).replace(".expected.json", ".parquet"))
        found = json.loads(json.dumps(rows.to_pydict(), default=as_in_json))
        assert found == load(answer)["columns"], answer.name


def test_delta_encodings(executor, data):
    rows = read(executor, data / "parquet" / "delta_encoding_optional_column.parquet")
    with open(data / "parquet" / "delta_encoding_optional_column_expect.csv") as file:
        expected = list(csv.reader(file))[1:]
    found = [["" if v is None else str(v) for v in row.values()] for row in rows.to_pylist()]
    assert found == expected


@pytest.mark.parametrize("name", ["TestOrcFile.test1", "TestOrcFile.emptyFile", "decimal"])
def test_orc_examples(executor, data, name):
    lines = gzip.decompress((data / "orc" / f"{name}.jsn.gz").read_bytes()).splitlines()
    rows = read(executor, data / "orc" / f"{name}.orc").to_pylist()
    for row in rows if name != "decimal" else ():
        row["bytes1"] = list(row["bytes1"])
        row["map"] = [{"key": key, "value": value} for key, value in row["map"]]
    assert rows == [json.loads(line, parse_float=Decimal) for line in lines]


@pytest.mark.parametrize("name", ["TestOrcFile.test1", "decimal"])
def test_orc_answers_as_json_lines(executor, data, name):
    path = data / "orc" / f"{name}.jsn.gz"
    lines = gzip.decompress(path.read_bytes()).splitlines()
    assert read(executor, path).to_pylist() == [json.loads(line) for line in lines]
    took_the_host(executor, "inflated")


def test_csv_spectrum(executor, data):
    paths = sorted((data / "csv-spectrum").glob("*.csv"))
    assert len(paths) == 7
    for path in paths:
        rows = read(executor, path, dtypes="string")
        assert rows.to_pylist() == load(path.with_suffix(".json")), path.name


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("air_quality_semicolon.csv", {}),
        ("worldbank_population.csv", {}),
        ("mexico_budget_latin1.csv", {}),
        ("nhs_admissions_utf16.csv", {"thousands": ","}),
        ("istat_comuni_head.csv", {"thousands": "."}),
        ("gistemp.csv", {"null_values": ["***"]}),
    ],
)
def test_messy_files(executor, data, name, options):
    path, expected = data / "messy" / name, load(data / "messy" / "expected.json")[name]
    for option in options:
        assert any(f"`{option}" in guess for guess in scanned(path).guesses)
    rows, check = read(executor, path, **options), expected["check"]
    numbers = rows[check["column_index_from_0"]]
    assert len(rows) == expected["rows"]
    assert len(numbers) - numbers.null_count == check["numeric_values"]
    assert pc.sum(numbers).as_py() == pytest.approx(float(check["sum"]), rel=1e-12)
    if expected["header"]:
        assert rows.column_names == [name.strip() for name in expected["header"] if name]
    if not expected["encoding"].startswith("utf-8"):
        took_the_host(executor, "converted to UTF-8")


def test_taxi_months_with_different_types(executor, data):
    expected = load(data / "taxi" / "expected.json")
    opened = scanned(data / "taxi" / "*.parquet", part_size="4MB").open(executor)
    rows, start = collect(executor, opened), 0
    for month, count in enumerate(opened.file_rows, 1):
        own, answer = rows.slice(start, count), expected[f"green_tripdata_2023-0{month}.parquet"]
        assert count == answer["rows"]
        assert own["passenger_count"].null_count == answer["null_passenger_count"]
        assert round(100 * pc.sum(own["total_amount"]).as_py()) == answer["total_amount_cents"]
        start += count
    assert rows.schema.field("ehail_fee").type == pa.float64()
    zones = read(executor, data / "taxi" / "taxi_zone_lookup.csv")
    assert (len(zones), zones["Zone"].null_count, zones["service_zone"].null_count) == (265, 0, 0)


def test_criteo(executor, data):
    names = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
    rows = read(executor, data / "criteo" / "kaggle_train_10k.tsv", names=names, part_size="2MB")
    assert rows.schema.types == [pa.int64()] * 14 + [pa.string()] * 26
    with open(data / "criteo" / "kaggle_train_10k.tsv") as file:
        expected = list(csv.reader(file, delimiter="\t"))
    for i, name in enumerate(names):
        convert = str if name.startswith("C") else int
        assert rows[name].to_pylist() == [convert(row[i]) if row[i] else None for row in expected]
