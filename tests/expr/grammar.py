"""Generated expressions, and the awkward values that they are tried on."""

import datetime as dt
import math
import re
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa

WORDS = [
    "",
    " ",
    "a",
    "A",
    "ab",
    "Ab c",
    "aaa",
    " né ",
    "É",
    "ß",
    "İi",
    "ǅ",
    "𐐨𐐀",
    "e\u0301",
    "日本",
]
WORDS += ["\0", "a\0b", "É\0z", "\0\0a", "a\0", "\x01\x02", "x\ny", "a\n", "\t", "\xa0a", "٣"]
WORDS += ["a,b,,c", ",", "50%", "a_c", "\\", "a\\b", "'", "a.c", "1"]
NUMERALS = [
    "0",
    "-0",
    "+7",
    " 12 ",
    "007",
    "2.5",
    "-3.5",
    ".5",
    "5.",
    "1e2",
    "1E-2",
    "1e400",
    "0.1",
]
NUMERALS += ["127", "128", "2147483648", "9007199254740993", "9007199254740993.5", "-0.0", "1e18"]
NUMERALS += [str(n) for n in (2**63 - 1, 2**63, -(2**63), 2**64 - 1, 2**64)] + ["5e-324", "1.005"]
NUMERALS += ["NaN", "-inf", "Infinity", "true", "F", "yes", "", "-", "e", "1\0", "\0", "1 2", "٣"]
MOMENTS = [
    "2024-02-29",
    "2023-02-29",
    "0001-01-01",
    "9999-12-31",
    "2024-3-1",
    "1969-12-31 23:59:59.9",
]
MOMENTS += [
    "2020-01-05 10:30",
    "2020-01-05T10:00:07.25+02:00",
    "1999-12-31 23:59:59Z",
    "2020-13-01",
]
MOMENTS += [
    "2020-01-05 01:00:00-03:30",
    "2020-01-05 1:2:3",
    "2024-03-01 10:20:30.125",
    " 2020-01-05 ",
]
MOMENTS += [
    "3/1/2024",
    "12/25/2024",
    "03/ 1/2024",
    "20240301",
    "2024031",
    "+2/01/2024",
    "1/1/24",
    "",
]
MOMENTS += ["2020-01-05\0", "2020-01-05 24:00:00", "2020-01-05 10:00:07.123456789", "-1/01/2024"]
FLOATS = [0.0, -0.0, 0.1, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 1.005, 3.0, 1000.0, 2.0**24, 1e-7]
FLOATS += [
    math.nan,
    math.inf,
    -math.inf,
    2.0**31,
    2.0**53,
    2.0**63,
    -(2.0**63),
    2.0**64,
    1e16,
    1e22,
]
DAYS = [(1, 1, 1), (1582, 10, 10), (1900, 2, 28), (1969, 12, 31), (1970, 1, 1), (2000, 2, 29)]
DAYS += [(2020, 12, 31), (2021, 1, 3), (2024, 1, 31), (2024, 3, 31), (2262, 4, 12), (9999, 12, 31)]
CLOCKS = [(0, 0, 0, 0), (0, 0, 0, 1), (12, 30, 0, 500), (23, 59, 59, 999_999), (1, 2, 3, 120_000)]
STAMPS = [dt.datetime(*day, *clock) for day in DAYS for clock in CLOCKS]


def _integers(bits, signed=True):
    lowest, highest = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    usual = [0, 1, -1, 2, -2, 3, 7, 15, -25, 100, 2**24 + 1, 2**31, 2**53, 2**53 + 1, 2**63]
    return [n for n in usual if lowest < n < highest] + [lowest, lowest + 1, highest - 1, highest]


def _decimals(precision, scale):
    one, most = 10**scale, 10**precision - 1
    unscaled = [
        0,
        1,
        -1,
        one,
        one // 10,
        one // 2,
        -5 * one // 2,
        7 * one + 5,
        most,
        -most,
        most // 7,
    ]
    return [Decimal(f"{n}e-{scale}") for n in unscaled], pa.decimal128(precision, scale)


COLUMNS = {
    "small": (list(range(-4, 6)), pa.int64()),
    "i8": (_integers(8), pa.int8()),
    "i32": (_integers(32), pa.int32()),
    "i64": (_integers(64), pa.int64()),
    "u8": (_integers(8, signed=False), pa.uint8()),
    "u64": (_integers(64, signed=False), pa.uint64()),
    "f32": ([*FLOATS, 3.4e38, 1e-45], pa.float32()),
    "f64": ([*FLOATS, 1.7976931348623157e308, 5e-324, 0.49999999999999994], pa.float64()),
    "cents": _decimals(9, 2),
    "wide": _decimals(38, 10),
    "p": ([True, False], pa.bool_()),
    "q": ([True, False], pa.bool_()),
    "word": (WORDS, pa.string()),
    "plain": ([word for word in WORDS if word.isascii()], pa.string()),
    # libcudf has other kernels for long strings.
    "lengthy": ([f"{word}{'-' * 300}{word}" for word in WORDS], pa.string()),
    "numeral": (NUMERALS, pa.string()),
    "moment": (MOMENTS, pa.string()),
    "d": ([dt.date(*day) for day in DAYS], pa.date32()),
    "ms": (
        [stamp.replace(microsecond=stamp.microsecond // 1000 * 1000) for stamp in STAMPS],
        pa.timestamp("ms"),
    ),
    "us": (STAMPS, pa.timestamp("us")),
    "ns": (
        [-1, 0, 1, -1400, 1600, 1_500_000, 10**18 + 999, -(9 * 10**18), 9 * 10**18],
        pa.timestamp("ns"),
    ),
    "utc": (STAMPS, pa.timestamp("us", "UTC")),
    "items": ([[], [None], ["a\0", "é"], ["", None, "c"]], pa.list_(pa.string())),
}

# A capital in braces stands for an expression of that sort: Integer, Float, decimal (M), any
# Number, Boolean, String, Date, Timestamp, any instant (W), and List.
LEAVES = {
    "I": "small; small; i8; i32; i64; i64; u8; u64; 0; 2; (-1); 9007199254740993; null::bigint",
    "F": "f32; f64; f64; 1e0; 25e-1; 'nan'::double",
    "M": "cents; cents; wide; 0.1; 2.50",
    "B": "p; q; true; null::boolean",
    "S": "word; word; word; plain; lengthy; lengthy; numeral; ''::text; 'a\0É'::text",
    "D": "d; d; date '2024-02-29'",
    "T": "ms; us; us; ns; utc",
    "L": "items",
}
UNIONS = {"N": "IIFFM", "W": "DTT"}
CONSTANTS = {
    "text": "'a'; ','; 'aa'; 'é'; '\0'; 'a\0'; '\\'; '%'; '_'; ' '; '-'; '.'; '𐐨'",
    "like": "''; '%'; '_'; 'a%'; '%a'; 'A%B'; '%\0%'; '%\0'"
    "; 'a_b'; '%é_'; '%\\%'; '%a%__'; '_%_'; 'é%z'",
    "escaped": "'%!%'; 'a!_c'; '%!!%'; '!a%'",
    "regex": r"''; 'a'; '^a.*b$'; 'a$'; '^.$'; '\d'; '^\w+$'; '\s'"
    r"; '(a+)+$'; '[^a]'; '\x00'; '(?i)é'"
    r"; '\ba'; 'x.y'; '(?s)x.y'; '^(a|É).?\W'; '^$'",
    "places": "0; 1; 2; -1; -2; 12; -20",
    "width": "0; 1; 3; 8",
    "integer": "tinyint; smallint; int; bigint; utinyint; uinteger; ubigint",
    "float": "float; double",
    "decimal": "decimal(4, 1); decimal(18, 3); decimal(38, 0); decimal(38, 12)",
    "stamp": "timestamp; timestamptz; timestamp_ms; timestamp_ns; timestamp(0); timestamp(3)",
    "unit": "year; quarter; month; week; day; hour; minute; second; millisecond; microsecond",
    "part": "year; quarter; month; week; day; dow; isodow; doy; hour; minute; second",
    "layout": "'%Y-%m-%d'; '%m/%d/%Y'; '%Y%m%d'; '%Y-%m-%d %H:%M:%S.%f'; '%Y-%m-%d %H:%M'",
    "compare": "=; <>; <; <=; >; >=; is distinct from; is not distinct from",
}
_CHOICES = """
coalesce(X, X); ifnull(X, X); nullif(X, X); if({B}, X, X); greatest(X, X); least(X, X, X)
case when {B} then X when {B} then X end; case {S} when {S} then X else X end
"""
_RULES = {
    "I": """
{I} + {I}; {I} - {I}; {I} * {I}; {I} // {I}; {I} % {I}; -{I}; abs({I}); sign({N})
round({I}, {places}); trunc({I}); {N}::{integer}; try_cast({N} as {integer}); {B}::{integer}
try_cast(numeral as {integer}); length({S}); len({L}); array_length({L})
instr({S}, {text}); position({text} in {S})
year({W}); quarter({W}); month({W}); week({W}); weekofyear({W}); day({W}); dayofmonth({W})
dayofweek({W}); isodow({W}); dayofyear({W}); hour({W}); minute({W}); second({W}); {D} - {D}
extract({part} from {W}); date_part('{part}', {W}); datepart('{part}', {W})
date_diff('{unit}', {W}, {W}); epoch_ms({W})
""",
    "F": """
{F} + {N}; {N} - {F}; {F} * {N}; {N} / {N}; {F} // {N}; {F} % {N}; {N} ** {N}; -{F}; abs({F})
round({F}); round({F}, {places}); floor({F}); ceil({F}); trunc({F}); sqrt({N}); cbrt({N}); exp({N})
ln({N}); log({N}); log2({N}); log10({N}); log({N}, {N}); sin({N}); cos({N}); tan({N}); asin({N})
acos({N}); atan({N}); atan2({N}, {N}); tanh({N}); radians({N}); degrees({N}); pi() * {N}
{N}::{float}; try_cast({N} as {float}); try_cast(numeral as {float}); epoch({W}); epoch({T} - {T})
coalesce({F}, {N}); greatest({N}, {F})
""",
    "M": """
{M} + {M}; {M} - {I}; {M} * {M}; {I} * {M}; {M} % {M}; -{M}; abs({M}); round({M})
round({M}, {places}); floor({M}); ceil({M}); trunc({M}); {N}::{decimal}; try_cast({N} as {decimal})
try_cast(numeral as {decimal}); coalesce({M}, {I})
""",
    "B": """
{N} {compare} {N}; {I} {compare} {F}; {I} {compare} {I}; {S} {compare} {S}; {W} {compare} {W}
{B} {compare} {B}; {B} and {B}; {B} or {B}; not {B}; {N} is null; {S} is not null; {B} is true
{B} is not false; {N} between {N} and {N}; {S} not between {S} and {S}; {N} in ({N}, {N})
{I} in (0, 255, 9007199254740993); {I} not in (1, null); {F} in (0, 0.1, 'nan'); {S} in ('', {text})
{S} like {like}; {S} not like {like}; {S} ilike {like}; {S} like {escaped} escape '!'
starts_with({S}, {text}); ends_with({S}, {text}); contains({S}, {text})
regexp_matches({S}, {regex}); isnan({F}); isinf({F}); isfinite({F}); {N}::boolean
try_cast(numeral as boolean); {T} - {T} > interval 1 day
""",
    "S": """
upper({S}); lower({S}); trim({S}); ltrim({S}); rtrim({S}); trim({S}, {text}); ltrim({S}, {text})
rtrim({S}, {text}); substring({S}, {I}); substring({S}, {I}, {I}); substring({S}, small, 2)
left({S}, {I}); right({S}, {I}); lpad({S}, {width}, {text}); rpad({S}, {width}, {text}); {S} || {S}
concat({S}, {I}, {S}); concat_ws({text}, {S}, {S}); replace({S}, {text}, {text})
replace({S}, {text}, ''); split_part({S}, {text}, {I}); {L}[{I}]
{N}::text; {B}::text; cast({W} as text)
strftime({W}, {layout})
""",
    "D": """
{D} + {I}::int; {D} - {I}::int; {T}::date; try_cast(moment as date); last_day({W})
make_date({I}, 2, 28); make_date(2024, small, {I})
""",
    "T": """
{W} + interval ({I}) {unit}; {W} - interval 13 {unit}; date_add({W}, interval (small) {unit})
date_trunc('{unit}', {W}); date_trunc('{unit}', {D}::date)
{W}::{stamp}; try_cast(moment as {stamp}); try_cast(cast({W} as text) as {stamp})
epoch_ms({I}); to_timestamp({N}); try_strptime(moment, {layout}); strptime(moment, {layout})
""",
    "L": "string_split({S}, {text})",
}
_SLOT = re.compile(r"\{(\w+)\}")


def _listed(text):
    return [each.strip() for each in text.strip().replace("\n", ";").split(";")]


RULES = {
    sort: _listed(rules) + (_listed(_CHOICES.replace("X", f"{{{sort}}}")) if sort != "L" else [])
    for sort, rules in _RULES.items()
}


@dataclass(frozen=True)
class Tree:
    """One rule. `text` names its nested arguments `arg0`, `arg1` and so on."""

    rule: str
    text: str
    arguments: tuple["Tree", ...]

    @property
    def nested(self):
        """The whole expression."""
        return re.sub(r"arg(\d)", lambda m: f"({self.arguments[int(m[1])].nested})", self.text)


def grow(rng, rule, depth):
    """An expression that has `rule` outermost, and at most `depth` more levels."""
    arguments = []

    def fill(slot):
        if slot[1] in CONSTANTS:
            return rng.choice(_listed(CONSTANTS[slot[1]]))
        sort = rng.choice(UNIONS.get(slot[1], slot[1]))
        if not depth or rng.random() < 0.6:
            return rng.choice(_listed(LEAVES[sort]))
        arguments.append(grow(rng, rng.choice(RULES[sort]), depth - 1))
        return f"arg{len(arguments) - 1}"

    return Tree(rule, _SLOT.sub(fill, rule), tuple(arguments))


def sample(rng, rows):
    """A table of `COLUMNS`, in which about one value in ten is null."""
    return pa.table(
        {
            name: pa.array(
                [rng.choice(pool) if rng.random() > 0.1 else None for _ in range(rows)], kind
            )
            for name, (pool, kind) in COLUMNS.items()
        }
    )
