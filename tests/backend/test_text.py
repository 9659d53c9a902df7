import pyarrow as pa
import pytest

WORDS = ["a,b", "", None, " né,ß, ", "50%_\\", "x\ny", ",,𐐨İ"]


@pytest.fixture(params=[WORDS, ["Ab,c", "d"], ["", ""], [None], []], ids=str)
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
    real |= dict.fromkeys([".", "1e", "e1", "", "nan", "1,5", None])
    found = backend.text.to_floats(strings(backend, list(real))).to_list()
    assert found == pytest.approx([*real.values()], abs=1e-12)
