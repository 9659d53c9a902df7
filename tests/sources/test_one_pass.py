"""Text that the workers decode as they check it, and keep."""

import gzip
import json
import threading

import pyarrow as pa
import pytest

from spillflow.backend.parsing import ParsingKernels, parsing_kernels
from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError
from spillflow.engine import Executor, Task
from spillflow.sources import Predicate
from spillflow.sources.text import checking, window
from spillflow.sources.text import source as text_source
from spillflow.sources.text.window import Window
from spillflow.sources.values.inference import TypeInferrer
from spillflow.sources.values.times import TemporalParser
from tests.sources.support import collect, scanned, write

ROWS = [{"id": i, "x": i / 4 + 0.1, "note": f"a, {i}"} for i in range(3000)]
CSV = "id,x,note\n" + "".join(f'{row["id"]},{row["x"]},"{row["note"]}"\n' for row in ROWS)
JSON = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 100)


@pytest.fixture
def roomy(backend_name):
    executor = Executor(backend_name, part_size=40_000, cache_size=2**30)
    yield executor
    executor.notes()


def held(opened):
    return [isinstance(part.source, Task) for part in opened.table.parts]


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv.gz", CSV), ("a.jsonl.gz", JSON)], ids=["csv", "json"]
)
def test_each_byte_is_inflated_once(roomy, tmp_path, monkeypatch, name, text):
    source, sizes = scanned(write(tmp_path / name, gzip.compress(text.encode()))), []
    decoded = Window._decoded
    monkeypatch.setattr(
        Window, "_decoded", lambda w, raw: sizes.append(len(raw)) or decoded(w, raw)
    )
    opened = source.open(roomy)
    assert collect(roomy, opened).to_pylist() == ROWS
    assert sum(sizes) == len(text)
    assert len(opened.table.parts) > 1


@pytest.fixture
def side_by_side(monkeypatch):
    """One task reads three streams at a time, in small chunks."""
    monkeypatch.setattr(checking, "_streams_per_task", lambda *_: 3)
    monkeypatch.setattr(window, "_LEAST_CHUNK", 1000)
    monkeypatch.setattr(window, "_MOST_CHUNK", 1000)


def test_streams_that_are_read_side_by_side_keep_their_order(roomy, tmp_path, side_by_side):
    counts, start = [1, 2, 9000, 3, 0, 4, 5000, 7000, 5, 6], 0
    for number, count in enumerate(counts):
        text = "id\n" + "".join(f"{i}\n" for i in range(start, start + count))
        start += count
        write(tmp_path / f"{number}.csv.gz", gzip.compress(text.encode()))
    opened = scanned(tmp_path).open(roomy)
    assert collect(roomy, opened)["id"].to_pylist() == list(range(sum(counts)))
    assert opened.file_rows == counts


def test_small_files_are_not_joined_across_a_large_one(roomy, tmp_path):
    for name, ids in {"a": [0], "b": range(1, 9000), "c": [9000]}.items():
        write(tmp_path / f"{name}.csv", "id\n" + "".join(f"{i}\n" for i in ids))
    assert collect(roomy, scanned(tmp_path).open(roomy))["id"].to_pylist() == list(range(9001))


def test_a_stream_that_is_cut_short_stops_those_beside_it(roomy, tmp_path, side_by_side):
    packed = gzip.compress((CSV + CSV.partition("\n")[2] * 40).encode())
    for name, content in {"a": packed, "b": packed[:-5000], "c": packed}.items():
        write(tmp_path / f"{name}.csv.gz", content)
    source, roomy.part_size = scanned(tmp_path), 2**21
    with pytest.raises(InputError, match=r"b\.csv\.gz"):
        source.open(roomy)
    assert not [each for each in threading.enumerate() if "inflate" in each.name]


@pytest.mark.parametrize(
    ("last", "kind"),
    [("7", pa.int64()), (" NA", pa.int64()), ("7.5", pa.float64()), ("007", pa.string())],
)
def test_rows_are_decoded_again_only_if_a_type_changes(roomy, tmp_path, last, kind):
    opened = scanned(write(tmp_path / "a.csv", f"{CSV}{last},0.5,z\n")).open(roomy)
    ids = collect(roomy, opened)["id"]
    assert (ids.type, ids.slice(0, 3000).cast(pa.int64()).to_pylist()) == (kind, list(range(3000)))
    assert set(held(opened)) == {kind == pa.int64()}


@pytest.mark.parametrize(("name", "some"), [("a.csv", False), ("a.csv.gz", True)])
def test_without_room_for_all_only_compressed_text_is_kept_in_part(roomy, tmp_path, name, some):
    roomy.cache_size = 20_000
    path = write(tmp_path / name, gzip.compress(CSV.encode()) if some else CSV)
    opened = scanned(path).open(roomy)
    assert (held(opened)[0], held(opened)[-1]) == (some, False)
    assert collect(roomy, opened).to_pylist() == ROWS


def test_kept_files_get_their_folders_values_and_pruned_ones_are_left_out(roomy, tmp_path):
    for day in range(4):
        write(tmp_path / f"day={day}" / "a.csv", f"id,x\n{day},a\n{day + 10},b\n")
    opened = scanned(tmp_path).open(roomy, ["id", "day"], None, [Predicate("day", "!=", 1)])
    rows = opened.table.to_arrow(roomy).to_pydict()
    assert rows == {"id": [0, 10, 2, 12, 3, 13], "day": [0, 0, 2, 2, 3, 3]}
    assert all(held(opened))


AWKWARD = {
    "12": [
        "-3",
        "0",
        "-0",
        "007",
        "+5",
        "0x174876E800",
        "1e3",
        " 4",
        "1" + "0" * 15,
        "",
        "-",
        "NA",
    ],
    "1.25": ["3", "1,5", "1.5 ", "nan", "01.5", "1e400", "9" * 17, "None"],
    "true": ["FALSE", "yes", "1"],
    "2024-01-31": [
        "2024-02-30",
        "0000-01-01",
        "0001-01-01",
        "2024-1-5",
        "20240105",
        "2024-01-31 10:00",
    ],
    "2024-01-31 10:20:30": [
        *["2024-01-31T23:59:60", "2024-01-31 24:00:00", "2024-01-31 10:61:00", "2024-01-31 10"],
        *["2023-02-29 00:00:00", "2024-01-31 10:20:30.1234567", "2024-01-31 10:20:30.5"],
        *["2024-01-31 10:20:30Z", "2024-01-31", "0000-06-01 00:00:00", "1500-03-01 01:02:03"],
    ],
    "2024-01-31T10:20:30Z": [
        *["2024-01-31T10:20:30-03:30", "2024-01-31T10:20:30+24:00", "2024-01-31T10:20:30+01:60"],
        *["0000-12-31T23:20:30-03:30", "2024-01-31T10:20:30"],
    ],
}


@pytest.mark.parametrize("usual", AWKWARD)
def test_confirming_the_expected_type_gives_what_testing_every_parser_gives(
    backend, monkeypatch, usual
):
    inferrer = TypeInferrer(SourceConfig(path="any"))
    candidates = inferrer.gather_evidence(backend.column(pa.array([usual]))).candidates
    expected = next(p for i, p in enumerate(inferrer.parsers) if candidates >> i & 1)
    texts = [backend.column(pa.array([usual, None, odd])) for odd in [usual, *AWKWARD[usual]]]
    quick = [inferrer.confirm(text, expected, candidates) for text in texts]
    assert quick[0] is not None
    monkeypatch.setattr(TemporalParser, "parse_if_plain", lambda *_: None)
    for text, found in zip(texts, quick, strict=True):
        if found is not None:
            assert found[0] == inferrer.gather_evidence(text, candidates), text.to_list()
            assert repr(found[1].to_list()) == repr(expected.parse(text).to_list())


def test_the_quick_kernels_agree_with_the_general_ones(backend):
    kernels = parsing_kernels(backend)
    for odd in AWKWARD["12"]:
        for kind in (pa.int64(), pa.uint8()):
            text = backend.column(pa.array([None, "12", odd]))
            own, general = (
                k.plain_integers(kernels, text, kind) for k in (type(kernels), ParsingKernels)
            )
            assert (own and own.to_list()) == (general and general.to_list()), odd
    data = backend.column(pa.array(bytes(range(251)) * 2100, pa.uint8()))
    own, general = kernels.is_any_of(data, b",\n"), ParsingKernels.is_any_of(kernels, data, b",\n")
    assert own.to_arrow() == general.to_arrow()
