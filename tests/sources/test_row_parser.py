"""The kernels that parse whole records, against the general readers on the CPU."""

import dataclasses
import json
import os
import random

import pyarrow as pa
import pytest

from spillflow.backend import get_backend
from spillflow.backend.notes import notes_for, take_notes
from spillflow.backend.parsing import parsing_kernels
from spillflow.engine import Executor
from spillflow.sources.text import source as text_source
from spillflow.sources.text.json_block import JsonChecker, Lines
from tests.sources.support import collect, read, scanned, write

CPU = get_backend("cpu")
SEEDS = range(int(os.environ.get("SPILLFLOW_FUZZ_SEEDS", "12")))


@pytest.fixture
def with_kernels(backend, request, monkeypatch):
    """Calls a function while `backend` has the kernels, which the CPU otherwise has not."""

    def call(function, *arguments, **options):
        with monkeypatch.context() as patch, notes_for("kernels"):
            if backend.name == "cpu":
                device = request.getfixturevalue("host_device")
                patch.setattr(parsing_kernels(backend), "row_device", device)
            try:
                return function(*arguments, **options)
            finally:
                take_notes("kernels")

    return call


def spelled(frame):
    """Tells NaN, the two zeros and types apart."""
    if frame is None:
        return None
    rows = frame.to_arrow()
    return {name: (rows[name].type, repr(rows[name].to_pylist())) for name in frame.names}


class Source:
    """The checker and the decoder that a sample gives."""

    def __init__(self, path, sample, backend, with_kernels, **options):
        source = scanned(write(path, sample), **options)
        self.schema, self.layout = source.schema, source._syntax.files[0].layout
        self.decoder = source._typing.decoder
        self.checker = source._checker.expecting(self.decoder)
        if not isinstance(self.checker, JsonChecker):  # A block may have what the sample has not.
            self.decoder = dataclasses.replace(self.decoder, untidy=frozenset(self.schema.names))
        self._backend, self._call = backend, with_kernels

    def accepts(self, data, names=None):
        """Whether the kernel does. If so, it must have found all that the general reader finds."""
        data = data.encode() if isinstance(data, str) else data
        given = data, self.layout, self.schema.names if names is None else names
        quick = self._call(self.checker.check_quickly, self._backend, *given)
        if quick is None:
            return False
        general = self.checker.check(CPU, *given)
        assert (general.bad_rows, general.unclosed, +general.counts) == ([], False, {}), data
        assert quick.lines == general.lines, data
        assert quick.row_starts.to_list() == general.row_starts.to_list(), data
        assert quick.record_starts.to_list() == general.record_starts.to_list(), data
        is_json = isinstance(self.checker, JsonChecker)
        if is_json:
            lines = Lines(data, self.checker.declared)
            assert not lines.bad_rows, data
            assert kinds(quick.evidence.shape) == kinds(lines.shape()), data
        else:
            assert quick.evidence == general.evidence, data
            assert spelled(quick.frame) == spelled(general.frame), data
        if quick.frame is not None:
            expected = spelled(self.decoder.decode(CPU, *given, False))
            assert spelled(quick.frame) == expected, data
            assert spelled(self._call(self.decoder.decode, self._backend, *given, True)) == expected
        self.frame = quick.frame
        return True


def kinds(shape):
    inner = {name: kinds(each) for name, each in shape.fields.items() if each.kinds}
    return set(shape.kinds), inner, shape.element and kinds(shape.element)


@pytest.fixture
def source(tmp_path, backend, with_kernels):
    def make(name, sample, **options):
        return Source(tmp_path / name, sample, backend, with_kernels, **options)

    return make


def damaged(chance, data, alphabet):
    at = chance.randrange(len(data) - 1)
    return data[:at] + chance.choice(alphabet) + data[at + (chance.random() < 0.5) :]


# JSON

SAMPLE = '{"i":1,"x":0.5,"s":"a","b":true,"n":null,"o":{"l":[1],"é":""},"m":[[{"k":"v"}]]}\n'
WORDS = ["", "a", "null", 'q"\\/', "\b\f\n\r\t\0", "é☃😀", "\x7f\u07ff\u0800\uffff", "long " * 20]
LEAVES = {
    "int": lambda c: c.choice([0, -1, 2**53 + 1, -(2**63), 2**63 - 1, c.randrange(10**6)]),
    "float": lambda c: c.choice([0.5, -0.0, 3, 1e-7, 1e300, c.random(), float("nan"), -1e999]),
    "text": lambda c: c.choice(WORDS),
    "bool": lambda c: c.random() < 0.5,
    "null": lambda c: None,
}
JSON_DAMAGE = [bytes([each]) for each in b'{}[],:"\\ \t\r\n0-.eEu\0\x80\xc3\xed'] + [b"", b"null"]


def random_type(chance, depth):
    roll = chance.random()
    if depth == 0 or (depth < 5 and roll < 0.25):
        return {key: random_type(chance, depth + 1) for key in chance.sample(WORDS, 3)}
    return (
        [random_type(chance, depth + 1)] if depth < 5 and roll < 0.5 else chance.choice([*LEAVES])
    )


def random_value(chance, kind, holes):
    if isinstance(kind, str):
        return LEAVES[kind](chance) if holes or kind != "float" else 0.5

    def inner(own):
        return None if chance.random() < holes else random_value(chance, own, holes)

    if isinstance(kind, list):
        return [inner(kind[0]) for _ in range(chance.randrange(4) if holes else 1)]
    keys = chance.sample([*kind], len(kind))
    return {key: inner(kind[key]) for key in keys if chance.random() >= holes}


@pytest.mark.parametrize("seed", SEEDS)
def test_any_nesting_is_read_and_no_damage_is_misread(source, seed):
    chance = random.Random(seed)
    kind = random_type(chance, 0)
    reader = source("a.jsonl", json.dumps(random_value(chance, kind, 0)) + "\n")

    def line():
        marks = chance.choice([(",", ":"), (" ,\t", " : ")])
        row = random_value(chance, kind, 0.15)
        text = json.dumps(row, ensure_ascii=chance.random() < 0.5, separators=marks)
        return (text + chance.choice(["\n", "\r\n", " \n"])).encode()

    assert reader.accepts(b"".join(line() for _ in range(600)))
    assert reader.frame.rows == 600
    assert reader.accepts(b"".join(line() for _ in range(40)), reader.schema.names[1:2])
    taken = [reader.accepts(line() + damaged(chance, line(), JSON_DAMAGE)) for _ in range(60)]
    assert not all(taken)


@pytest.mark.parametrize(
    "line",
    [
        "{}",
        '{"o":{},"m":[]}',
        '{"o":{"l":[]},"m":[[],null,[null,{}]]}',
        '{"\\u0069":-9223372036854775808,"o":{"\\u00E9":"\\ud83d\\ude00\\/"}}',
        '{"x":-9007199254740992}',
        '{"x":1.7976931348623157E+308}',
        *['{"s":1.10}', '{"s":-9223372036854775809}', '{"s":18446744073709551616}', '{"s":false}'],
        *['{"z":null,"new":[{"a":1}]}', '{"o":{"i":1}}', '{"i":1.0}', '{"i":"1"}', '{"n":0}'],
        *['{"i":9223372036854775808}', '{"x":9007199254740993}', '{"b":1}'],
    ],
)
def test_json_that_the_kernel_takes(source, line):
    assert source("a.jsonl", SAMPLE).accepts(line + "\n")


@pytest.mark.parametrize(
    "line",
    [
        *[b"", b" {}", b"{} {}", b"null", b"[]", b"{", b'{"i":1,}', b'{,"i":1}', b"{}\r{}"],
        *[b'{"i":1,"i":1}', b'{"i":null,"\\u0069":1}', b'{"i":01}', b'{"i":-0}', b'{"x":1e999}'],
        *[b'{"x":1.}', b'{"x":1.797693134862315808e308}', b'{"x":5e-324}', b'{"x":nan}'],
        *[b'{"s":{}}', b'{"s":"\t"}', b'{"s":"\\x"}', b'{"s":"\\ud83d"}', b'{"s":"\\ude00"}'],
        *[b'{"s":"\xc0\x80"}', b'{"s":"\xed\xa0\x80"}', b'{"s":"\xf4\x90\x80\x80"}', b'{"s":"\\'],
        *[b'{"o":[]}', b'{"m":[1]}', b'{"m":[[],]}', b'{"m":[[]}}', b'{"o":{"l":[1 2]}}'],
    ],
)
def test_json_that_is_left_to_the_host(source, line):
    assert not source("a.jsonl", SAMPLE).accepts(SAMPLE.encode() + line + b"\n")


def test_declared_json_types_are_checked_whether_or_not_they_are_read(source):
    dtypes = {"n": "int8", "d": "date", "u": "uint64", "m": "decimal(4,2)"}
    reader = source(
        "a.jsonl", '{"n":1,"d":"2024-01-31","u":9223372036854775808,"m":1.5}\n', dtypes=dtypes
    )
    assert reader.accepts('{"n":-128,"d":"2024-02-29","u":18446744073709551615}\n')
    assert reader.accepts('{"m":1.10}\n{"m":"2"}\n')
    for line in ('{"n":128}\n', '{"d":"2023-02-29"}\n', '{"u":-1}\n', '{"m":1.234}\n'):
        assert not reader.accepts(line)
        assert not reader.accepts(line, [])


@pytest.mark.parametrize("seed", SEEDS)
def test_keys_and_types_that_the_sample_lacks_are_learned(
    executor, with_kernels, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 1)
    chance = random.Random(seed)
    kind = random_type(chance, 0)
    rows = [{"m": 1}, *(random_value(chance, kind, 0.4) for _ in range(50))]
    rows += [random_value(chance, kind, 0) | {"m": m} for m in (2.5, "x", True)]
    path = write(tmp_path / "a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    found, expected = with_kernels(read, executor, path), read(Executor("cpu"), path)
    assert (found.schema, repr(found.to_pylist())) == (expected.schema, repr(expected.to_pylist()))


def test_of_a_large_block_only_the_odd_part_goes_to_the_host(
    executor, with_kernels, tmp_path, monkeypatch
):
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 1)
    monkeypatch.setattr("spillflow.sources.text.checking._MOST_JOINED_BYTES", 100)
    monkeypatch.setattr(JsonChecker, "most_bytes", 100)
    text = "".join(f'{{"a":{i}}}\n' for i in range(500)) + ' {"b":7}\n'
    found = scanned(write(tmp_path / "a.jsonl", text))
    on_host, parse = [], Lines.__init__
    monkeypatch.setattr(Lines, "__init__", lambda *a: on_host.append(len(a[1])) or parse(*a))
    rows = with_kernels(lambda: collect(executor, found.open(executor)))
    assert rows.to_pydict() == {"a": [*range(500), None], "b": [None] * 500 + [7]}
    assert 0 < sum(on_host) < 300
    assert [note.endswith("on the host.") for note in executor.notes()] == [True, True]


# CSV

PLAIN = {
    "i": ["12", "0", "-3", "8999999999999999"],
    "big": ["9223372036854775807", "-9223372036854775807", "5"],
    "x": ["1.25", "3", "-0.0", "1e5", "12e+30", "2.5E-300", "0.1234567890123456789"],
    "b": ["true", "False", "TRUE"],
    "d": ["2024-02-29", "0001-01-01", "9999-12-31", "1900-02-28", "1969-08-31"],
    "t": ["2024-01-31 10:20:30", "1500-03-01T23:59:59.5", "1970-01-01 00:00:00.123456"],
    "z": ["2024-01-31T10:20:30Z", "2024-01-31 00:20:30.25+05", "2024-12-31T23:20:30-03:30"],
    "m": ["1.25", "-0.5", "7", "9999.99"],
    "s": ['"a,b"', "word", "é☃😀", " padded ", '"a ""b"""', '"two\nlines"', '"cr\r\nlf"', '""'],
}
ODD = [
    *["-0", "007", "+5", " 4", "NA", "1.", ".5", "12e45", "1e400", "nan", "5e-324", "1.255", "yes"],
    *["9" * 16, "9223372036854775808", "10000", "2023-02-29", "2024-04-31", "0000-01-01", "128"],
    *["2024-1-5", "2024-01-31 24:00:00", "2024-01-31 10:20:30.1234567", "2024-01-31T10:20:30+0100"],
    *[each for values in PLAIN.values() for each in values],
]
CSV_DAMAGE = [bytes([each]) for each in b',"\\ \r\n0-.:e\0\x80\xc3'] + [b"", b'""']
HEADER = ",".join(PLAIN) + "\n"
FIRST = ",".join(values[0] for values in PLAIN.values()) + "\n"
OPTIONS = [
    {},
    {"dtypes": {"m": "decimal(6,2)", "i": "int64", "t": "timestamp", "b": "bool", "x": "float64"}},
    {"null_values": ["NA", "word"], "escape": ""},
    {"dtypes": {"s": "binary", "d": "date"}, "skip_empty_rows": True},
]


def csv_line(chance, odd=0.0):
    def field(values):
        value = chance.choice(ODD if chance.random() < odd else [*values, ""])
        return f'"{value}"' if value[:1] not in '"' and chance.random() < 0.1 else value

    return (",".join(map(field, PLAIN.values())) + chance.choice(["\n", "\r\n"])).encode()


@pytest.mark.parametrize("seed", SEEDS)
def test_plain_csv_is_converted_and_nothing_else_is_misread(source, monkeypatch, seed):
    chance = random.Random(seed)
    reader = source("a.csv", HEADER + FIRST, **OPTIONS[seed % len(OPTIONS)])
    assert reader.schema.types.count(pa.string()) <= 1
    many = b"".join(csv_line(chance) for _ in range(600))
    assert reader.accepts(many)
    assert reader.frame.rows == 600
    assert reader.accepts(many, ["s", "x"])
    assert reader.accepts(many, [])
    for _ in range(8):
        reader.accepts(csv_line(chance) + csv_line(chance, odd=0.15))
    lines = (csv_line(chance) + damaged(chance, csv_line(chance), CSV_DAMAGE) for _ in range(12))
    assert not all([reader.accepts(each) for each in lines])  # noqa: C419


def test_plain_values_need_no_other_parser(source, backend, with_kernels, monkeypatch):
    reader, chance = source("a.csv", HEADER + FIRST, dtypes={"m": "decimal(6,2)"}), random.Random(0)
    monkeypatch.setattr(type(parsing_kernels(backend)), "matches", None)
    monkeypatch.setattr(type(parsing_kernels(backend)), "plain_integers", None)
    data = b"".join(csv_line(chance) for _ in range(200))
    checked = with_kernels(reader.checker.check, backend, data, reader.layout, [*PLAIN])
    assert (checked.frame.rows, checked.frame.schema) == (200, reader.schema)


@pytest.mark.parametrize(
    "line",
    [
        *[b"", b",", b"1", b"1,a,b", b'1,"a', b'1,"a"b', b'1,a"b"', b"1,a\r2,b", b'1,"a\rb"'],
        b'1,"a\r\n\n2,b"',
        *[b"1,\xff", b"1,\\N", b"id,name", b'"name",id', b"\xef\xbb\xbfid,name", b"300,a", b"x,a"],
    ],
)
def test_csv_that_is_left_to_the_general_reader(source, line):
    reader = source("a.csv", "id,name\n1,a\n", dtypes={"id": "int8"})
    assert reader.accepts(b"2,name\n")
    assert not reader.accepts(b"2,b\n" + line + b"\n")


@pytest.mark.parametrize(
    ("sample", "options", "data"),
    [
        ('"a","b"\n"1","x"\n', {}, '"","x"\n"2",""\n'),
        ("a,b\n1,x\n", {"null_values": []}, '1,\n,""\n'),
        ("a,b\n1,x\n", {"null_values": ["-1"]}, "-1,-1\n2,\n"),
        ("a\tb\n1\tx\n", {"quote": "", "escape": ""}, '1\t"x\n2\tC:\\y"\n'),
        ("a;b\n1,5;1.000\n", {"decimal": ","}, "2;3\n2,5;1.500\n"),
        ("a,b,\n1,x,\n", {}, "2,y,\n3,z,4\n"),
        ("a,b\n1,x\n", {}, '1,"x\ny"\nword,z\n'),
    ],
)
def test_other_dialects(source, sample, options, data):
    assert source("a.csv", sample, **options).accepts(data)


def test_quoted_line_breaks_are_followed_across_blocks(
    executor, with_kernels, tmp_path, monkeypatch
):
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 50)
    text = "id,note\n" + "".join(f'{i},"{i},a\n{i},b"\n' for i in range(200))
    rows = with_kernels(read, executor, write(tmp_path / "a.csv", text), part_size=2000)
    assert rows.to_pydict() == {"id": [*range(200)], "note": [f"{i},a\n{i},b" for i in range(200)]}
