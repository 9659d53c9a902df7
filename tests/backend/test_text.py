import pyarrow as pa
import pytest

from spillflow.backend.notes import notes_for, take_notes

WORDS = ["a,b", "", None, " né,ß, ", "50%_\\", "x\ny", ",,𐐨İ"]
WITH_NUL = ["a\0,b", "\0", "É\0", "\x01\0\x01\x03", "\x01\x02,", "\\x", None]
# libcudf has other kernels for long strings.
LONG = [word and "x" * 300 + word for word in [*WORDS, *WITH_NUL, "né"]]
CASES = {"mixed": WORDS, "nul": WITH_NUL, "long": LONG, "ascii": ["Ab,c", "d"], "blank": ["", ""]}
CASES |= {"null": [None], "none": []}


@pytest.fixture(params=CASES.values(), ids=list(CASES))
def words(request):
    return request.param


def strings(backend, values):
    return backend.column(pa.array(values, pa.string()))


def each(function, values):
    return [None if value is None else function(value) for value in values]


@pytest.mark.parametrize(
    ("kernel", "arguments", "kind", "function"),
    [
        ("length", (), pa.int32(), len),
        ("strip", (" ,", "both"), pa.string(), lambda s: s.strip(" ,")),
        ("strip", (" n", "left"), pa.string(), lambda s: s.lstrip(" n")),
        ("strip", ("İ ", "right"), pa.string(), lambda s: s.rstrip("İ ")),
        ("find", (",",), pa.int32(), lambda s: s.find(",")),
        ("replace", (",", "é-"), pa.string(), lambda s: s.replace(",", "é-")),
        ("replace", (",", ""), pa.string(), lambda s: s.replace(",", "")),
        ("split", (",",), pa.list_(pa.string()), lambda s: s.split(",")),
        ("split", (",ß",), pa.list_(pa.string()), lambda s: s.split(",ß")),
        ("like", ("%,%",), pa.bool_(), lambda s: "," in s),
        ("like", ("___",), pa.bool_(), lambda s: len(s) == 3),
        ("like", (" n_,%",), pa.bool_(), lambda s: s.startswith(" né,")),
        ("like", ("%\\%\\_\\\\",), pa.bool_(), lambda s: s.endswith("%_\\")),
        ("like", ("%\0",), pa.bool_(), lambda s: s.endswith("\0")),
        ("like", ("%,\0%",), pa.bool_(), lambda s: ",\0" in s),
        ("like", ("%\\\\%",), pa.bool_(), lambda s: "\\" in s),
        ("like", ("%n%__",), pa.bool_(), lambda s: "n" in s[:-2]),
        ("find", ("\0",), pa.int32(), lambda s: s.find("\0")),
        ("strip", ("\0x", "both"), pa.string(), lambda s: s.strip("\0x")),
        ("replace", ("\0", "é\0"), pa.string(), lambda s: s.replace("\0", "é\0")),
        ("split", ("\0",), pa.list_(pa.string()), lambda s: s.split("\0")),
        ("like", ("",), pa.bool_(), lambda s: not s),
        ("like", ("%",), pa.bool_(), lambda s: True),
    ],
)
def test_kernels_agree_with_python(backend, words, kernel, arguments, kind, function):
    result = getattr(backend.text, kernel)(strings(backend, words), *arguments)
    assert result.to_arrow().type == kind
    assert result.to_list() == each(function, words)


def test_case_changes_one_code_point_for_another(backend):
    mixed, plain = strings(backend, ["aßé𐐨", "İÉ", None, ""]), strings(backend, ["aB1", None])
    assert backend.text.change_case(mixed, True).to_list() == ["AẞÉ𐐀", "İÉ", None, ""]
    assert backend.text.change_case(mixed, False).to_list() == ["aßé𐐨", "ié", None, ""]
    assert backend.text.change_case(plain, True).to_list() == ["AB1", None]
    assert backend.text.change_case(plain, False).to_list() == ["ab1", None]


@pytest.mark.parametrize("padding", ["", "-" * 300])
@pytest.mark.parametrize("letters", ["aB", "aBéÉ"])
def test_case_changes_keep_nul_and_other_control_characters(backend, letters, padding):
    words = [f"{letters}\0{letters}", "\0", "\x01\0\x01\x03\x01\x02", f"{padding}\0z", None]
    column = strings(backend, words)
    assert backend.text.change_case(column, True).to_list() == each(str.upper, words)
    assert backend.text.change_case(column, False).to_list() == each(str.lower, words)


def test_slices_have_bounds_for_each_row(backend, words):
    column = strings(backend, ["é", *words]).slice(1, 99)
    stops = backend.text.length(column).fill_null(0).clip(None, 4)
    result = backend.text.slice(column, stops.clip(None, 2), stops)
    assert result.to_list() == each(lambda s: s[2:4], words)


def test_concat_is_null_if_any_part_is(backend, words):
    column, dash = strings(backend, words), backend.full("-", len(words), pa.string())
    joined = backend.text.concat([dash, column, dash])
    assert joined.to_list() == each(lambda s: f"-{s}-", words)


def test_text_that_is_no_number_gives_null(backend):
    whole = {"12": 12, "+7": 7, "-007": -7, str(2**63 - 1): 2**63 - 1, str(-(2**63)): -(2**63)}
    whole |= dict.fromkeys([str(2**63), "9" * 50, "1.5", "", "-", " 1", "0x1", "1\n", None])
    assert backend.text.to_integers(strings(backend, list(whole))).to_list() == [*whole.values()]
    real = {"1.5": 1.5, "-.25": -0.25, "+2.": 2.0, "1E3": 1000.0, "5e-1": 0.5}
    real |= dict.fromkeys([".", "1e", "e1", "", "nan", "1,5", "1\0", None])
    real |= {text: float(text) for text in ["0.1", "1.7976931348623157e308", "123456.789e-300"]}
    assert backend.text.to_floats(strings(backend, list(real))).to_list() == [*real.values()]


@pytest.mark.parametrize("padding", [b"", b"-" * 300])
@pytest.mark.parametrize("broken", [b"a\x80\x80b", b"caf\xe9", b"\xf0\x9f", b"\xff"])
def test_matching_ends_on_text_that_is_not_utf8(backend, broken, padding):
    values = pa.array([b"skipped", "né z".encode(), None, padding + broken]).view(pa.string())
    column = backend.column(values).slice(1, 4)
    with notes_for("broken"):
        assert backend.text.like(column, "%z%").to_list() == [True, None, False]
        assert backend.text.search_re2(column, "z+").to_list() == [True, None, False]
        assert column.search("z+").to_list() == [True, None, False]
    assert len(take_notes("broken")) == (backend.name == "gpu")
    with notes_for("whole"):
        assert backend.text.like(column.slice(0, 2), "%z%").to_list() == [True, None]
    assert not take_notes("whole")
