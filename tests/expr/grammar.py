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
CLOCK_CHANGES = [
    dt.datetime(*day) + dt.timedelta(minutes=minutes)
    for day in [
        (2024, 3, 10),
        (2024, 3, 31),
        (2024, 10, 27),
        (2024, 11, 3),
        (2011, 12, 30),
        (2777, 7, 1),
    ]
    for minutes in (0, 59, 60, 120, 150, 180, 390, 420, 600, 1380)
]
DOCUMENTS = [
    '{"a": {"b": [1, 2.50, "é\\n"]}, "c": "7", "a b": true}',
    '{"a": null, "c": 1e22}',
    '{"a": [{"b": -1}, {"b": null}, 3], "c": 0.00001}',
    '[[1, 2], {"a": "x"}, 18446744073709551616]',
    "[1, null]",
    ' "a" ',
    "null",
    "{}",
    "{a",
    "",
]
RECORD = pa.struct({"n": pa.int64(), "inner": pa.struct({"s": pa.string()})})
RECORDS = [
    {"n": n, "inner": inner} for n in (None, 1, 2) for inner in (None, {"s": None}, {"s": "a"})
]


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
    "counts": ([[], [None], [3, 1, None, 3], [2], [2, -1], [2**62, 2**62]], pa.list_(pa.int64())),
    "ratios": ([[], [math.nan, 1.5], [0.5, None, -math.inf]], pa.list_(pa.float64())),
    "grid": ([[], [None], [[1], None, [2, None]], [[], [3]]], pa.list_(pa.list_(pa.int64()))),
    "record": (RECORDS, RECORD),
    "records": ([[], [None], RECORDS[1:3], RECORDS[4:]], pa.list_(RECORD)),
    "document": (DOCUMENTS, pa.string()),
    "mask": (["%", "a%", "%a%a%", "_", "%\\%", "A_ c", ""], pa.string()),
    "local": (CLOCK_CHANGES, pa.timestamp("us")),
    "instant": (CLOCK_CHANGES, pa.timestamp("us", "UTC")),
    "place": (["UTC", "Europe/Paris", "america/new_york", "Pacific/Apia"], pa.string()),
}

# A capital in braces stands for an expression of that sort: Integer, Float, decimal (M), any
# Number, Boolean, String, Date, Timestamp, any instant (W), List of text,
# list of integers (K), struct (R) and JSON.
LEAVES = {
    "I": "small; small; i8; i32; i64; i64; u8; u64; 0; 2; (-1); 9007199254740993; null::bigint",
    "F": "f32; f64; f64; 1e0; 25e-1; 'nan'::double",
    "M": "cents; cents; wide; 0.1; 2.50",
    "B": "p; q; true; null::boolean",
    "S": "word; word; word; plain; lengthy; lengthy; numeral; ''::text; 'a\0É'::text",
    "D": "d; d; date '2024-02-29'",
    "T": "ms; us; us; ns; utc",
    "L": "items",
    "K": "counts; counts; counts; [1, null, 2]",
    "R": "record",
    "J": "document",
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
    "groups": r"'(a)'; '^(.)(.*)$'; '(?P<x>[a-z]+)[ ,(]'; '\b(\w)'; '(?i)(é|a+?)'",
    "path": """'a'; 'c'; 0; 1; '$'; '$.a.b[2]'; '$."a b"'; '$.a[#-1]'; '$.a[0].b'; '/a/b/0'""",
    "zone": "'Europe/Paris'; 'America/New_York'; 'Australia/Lord_Howe'; 'Pacific/Apia'; place",
    "span": "'15 minutes'; '5 hours'; '1 day'; '1 week'; '3 months'; '1 year'",
    "spelled": "'1 day 2 hours'; '1.5 days'; '1 year 2 mons 3d'; '01:30:15.5'; '2h ago'; '-1 week'",
    "words": "'%d %b %y %I:%M %p'; '%A, %B %-d %Y'; '%Y-%j %T.%g'; '%c%z'; '%-m/%-d/%Y %%'",
    "places": "0; 1; 2; -1; -2; 12; -20",
    "width": "0; 1; 3; 8",
    "integer": "tinyint; smallint; int; bigint; utinyint; uinteger; ubigint",
    "float": "float; double",
    "decimal": "decimal(4, 1); decimal(18, 3); decimal(38, 0); decimal(38, 12)",
    "stamp": "timestamp; timestamptz; timestamp_ms; timestamp_ns; timestamp(0); timestamp(3)",
    "unit": "year; quarter; month; week; day; hour; minute; second; millisecond; microsecond",
    "part": "year; quarter; month; week; day; dow; isodow; doy; hour; minute; second"
    "; isoyear; yearweek; millisecond; microsecond; decade; century",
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
date_sub('{unit}', {W}, {W}); datesub('month', local, d); epoch_us({W}); epoch_ns(local)
isoyear({W}); yearweek({W}); decade({W}); century({W}); millennium({W}); millisecond({W})
microsecond({W}); hour(local - us); day(local - us); epoch_us((local - us) * small)
epoch_us(-(interval (small) hour / 4)); instr({S}, {S}); strlen({S}); octet_length(encode({S}))
ascii({S}); unicode({S}); ord({S}); i64 & small; i8 | i32; xor(u64, u8); ~{I}; i64 << small
bit_length({S}); list_first({K}); list_last({K}); try(numeral::{integer}); cast_to_type(i8, i64)
round_even(i32, {places}); width_bucket(i8, -5, 20, 5)
by_type({I}, 'BIGINT', -subject(), subject())
i64 >> i8; pmod({I}, 3); {K}[{I}]; list_extract({K}, small); list_element({K}, 1)
array_extract({K}, -1); list_position({K}, small); list_indexof({L}, {S}); array_position({K}, null)
list_unique({K}); list_sum({K}); list_min({K}); list_max({K}); list_count({L}); record.n
list_aggregate({K}, 'max'); ({R}).n; {R}['N']; records[small].n; json_array_length({J}, {path})
try_cast({J} -> 'c' as bigint)
""",
    "F": """
{F} + {N}; {N} - {F}; {F} * {N}; {N} / {N}; {F} // {N}; {F} % {N}; {N} ** {N}; -{F}; abs({F})
round({F}); round({F}, {places}); floor({F}); ceil({F}); trunc({F}); sqrt({N}); cbrt({N}); exp({N})
ln({N}); log({N}); log2({N}); log10({N}); log({N}, {N}); sin({N}); cos({N}); tan({N}); asin({N})
acos({N}); atan({N}); atan2({N}, {N}); tanh({N}); radians({N}); degrees({N}); pi() * {N}
{N}::{float}; try_cast({N} as {float}); try_cast(numeral as {float}); epoch({W}); epoch({T} - {T})
coalesce({F}, {N}); greatest({N}, {F})
sinh({N}); cosh({N}); cot(small + 0.5); fmod(small, 2.5); nanvl({F}, 0); ieee_divide({N}, {N})
list_avg({K}); list_sum(ratios); list_max(ratios); list_min(ratios)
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
local - us > '1 day'::interval; {S} like mask; {S} not ilike mask escape '\\'; starts_with({S}, {S})
ends_with({S}, {S}); contains({S}, {S}); prefix({S}, {text}); suffix({S}, {text})
regexp_matches({S}, {regex}, 'is'); regexp_full_match({S}, {regex}); regexp_matches(word, plain)
({I}, {S}) {compare} (small, 'a'); (small, p) in ((1, true), (2, null), (i8, q)); {K} {compare} {K}
{R} {compare} {R}; grid {compare} [{K}]; list_contains({K}, small); small in {K}; contains({L}, {S})
small = any({K}); small < all({K}); list_has_any({K}, {K}); list_has_all({K}, {K}); {K} @> [2]
list_bool_and([p, q]); list_bool_or([p, q]); json_valid({J}); json_exists({J}, {path})
map_contains(map { 1: p }, small); cardinality(map { 1: {I} }) = 1
""",
    "S": """
upper({S}); lower({S}); trim({S}); ltrim({S}); rtrim({S}); trim({S}, {text}); ltrim({S}, {text})
rtrim({S}, {text}); substring({S}, {I}); substring({S}, {I}, {I}); substring({S}, small, 2)
left({S}, {I}); right({S}, {I}); lpad({S}, {width}, {text}); rpad({S}, {width}, {text}); {S} || {S}
concat({S}, {I}, {S}); concat_ws({text}, {S}, {S}); replace({S}, {text}, {text})
replace({S}, {text}, ''); split_part({S}, {text}, {I}); {L}[{I}]
{N}::text; {B}::text; cast({W} as text)
strftime({W}, {layout}); strftime({W}, {words}); strftime(us, '%a %w %u %U %W %V %G %n %-j %-y')
dayname({W}); monthname({W}); typeof({B}); e'a\\tb' || {S}; iff(small > 9, error('no'), {S})
replace({S}, {S}, {S}); split_part({S}, plain, small); translate({S}, 'aéab', 'é-'); reverse(plain)
repeat({S}, small); initcap({S}); chr(i32); substring_index({S}, {text}, small); word[small]
word[small:{I}]; md5({S}); sha1({S}); sha256({S}); hex({S}); hex(i64); to_base64(encode({S}))
decode(unhex(hex({S}))); decode(from_base64(to_base64(moment::blob))); array_to_string({L}, {text})
array_to_string({K}, word); printf('%03d|%-6.2f|%s%%', small, cents::double, numeral)
format('{} {:>5d} {:.1f}', word, small, cents::double); regexp_extract({S}, {regex})
regexp_extract({S}, {groups}, 1); regexp_replace({S}, {regex}, '-'); record.inner.s
regexp_replace({S}, {groups}, '<\\1\\\\\\0>'); regexp_replace({S}, {groups}, '\\1\\1', 'gi')
struct_extract({R}, 'inner').s; {J} ->> {path}; json_extract_string({J}, numeral)
json_type({J}, {path})
json_value({J}, {path}); lower(hex({S})); url_encode({S}); url_decode(url_encode({S}))
strip_accents(plain); us::time::text
(map { 1: word, 2: plain })[small]; map_values(map { 1: {S} })[1]
element_at(map { 0: word }, small)[1]; map_extract(map { 'a': plain }, plain)[1]
map_keys(map { 'k': {I} })[1]; (map_entries(map { 1: word })[1]).value
""",
    "D": """
{D} + {I}::int; {D} - {I}::int; {T}::date; try_cast(moment as date); last_day({W})
make_date({I}, 2, 28); make_date(2024, small, {I}); date({T}); time_bucket(interval {span}, {D})
""",
    "T": """
{W} + interval ({I}) {unit}; {W} - interval 13 {unit}; date_add({W}, interval (small) {unit})
date_trunc('{unit}', {W}); date_trunc('{unit}', {D}::date)
{W}::{stamp}; try_cast(moment as {stamp}); try_cast(cast({W} as text) as {stamp})
epoch_ms({I}); to_timestamp({N}); try_strptime(moment, {layout}); strptime(moment, {layout})
try_strptime(moment, [{layout}, {layout}]); try_strptime(strftime(us, {words}), {words})
strptime(upper(strftime(us, '%A %d %b %Y %I:%M %p')), '%A %d %b %Y %I:%M %p')
strptime(strftime(us, '%y-%j %T.%g') || '-03:30', '%y-%j %T.%g%z'); {W} + interval {spelled}
{W} - small * interval 1 month; {W} + to_days(small::int) - to_months(2) + to_years(1)
{W} + to_quarters(1) + to_weeks(1) + to_hours(small) + to_minutes(1) + to_seconds(1)
{W} + to_milliseconds(small) + to_microseconds(small); date_trunc('century', {W})
local at time zone {zone}; instant at time zone {zone}; timezone({zone}, us); timezone({zone}, utc)
time_bucket(interval {span}, {T}); time_bucket(interval {span}, us, timestamp '2020-02-15 03:00')
time_bucket(interval {span}, us, interval 2 hour)
time_bucket(interval {span}, instant, 'Europe/Paris')
make_timestamp(2024, 2, 29, small, 59, cents)
""",
    "L": """
string_split({S}, {text}); string_split({S}, plain); string_split_regex({S}, {groups}); [{S}, {S}]
regexp_split_to_array({S}, ','); regexp_extract_all({S}, {groups}); {L} || {L}; list_sort({L})
regexp_extract_all({S}, {groups}, 1); list_transform({L}, lambda s: upper(s) || word); {K}::text[]
json_keys({J}); {J} ->> '$.a[*].b'; {J} -> '$.*'; (json('[1, "a", null]'))::text[]
list_transform(records, lambda r: r.inner.s)
""",
    "K": """
[small, i32]; {K}[{I}:{I}]; {K}[small:]; list_slice({K}, 2, small)
list_concat({K}, {K}, []); array_pop_front({K}); array_pop_back({K})
list_cat({K}, null); list_append({K}, small); list_prepend(small, {K}); list_sort({K}, 'desc')
list_sort({K}, 'asc', 'nulls first'); array_reverse_sort({K}); list_reverse({K}); array_reverse({K})
list_sort(list_distinct({K})); list_sort(list_intersect({K}, {K})); flatten(grid); grid[small]
list_filter({K}, lambda x, i: x > small or i = 1); range(small); generate_series(small, 3, i8)
list_transform({K}, lambda x: case when p then len(list_filter(counts, lambda y: y < x)) end)
list_transform(generate_series(local, timestamp '2024-12-01', interval 50 day), lambda t: day(t))
list_transform(range(date '2024-01-27', local, interval 2 month), lambda t: month(t))
""",
    "R": """
{'n': small, 'inner': {'s': {S}}}; struct_pack(n := small, "inner" := record.inner)
records[{I}]; {'n': i8}::struct(n bigint, "inner" struct(s text))
""",
    "J": """
{J} -> {path}; json_extract(({J} -> 'a'), 0); json({J}); try_cast({J} as json); to_json({R})
to_json([ratios[2], cents]); json_object('a', {I}, 'b', plain); json_array(p, plain)
to_json(from_json({J}, '["TEXT"]')); to_json(json_transform({J}, '["JSON"]') is null)
""",
}
_SLOT = re.compile(r"\{(\w+)\}")


def _listed(text):
    return [each.strip() for each in text.strip().replace("\n", ";").split(";")]


RULES = {
    sort: _listed(rules) + (_listed(_CHOICES.replace("X", f"{{{sort}}}")) if sort != "J" else [])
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
