"""Expressions against DuckDB, on seeded random rows."""

import datetime as dt
import math
import pickle
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from spillflow import expr
from spillflow.core.errors import ConfigError, InputError
from tests.support import assert_tables_equal, logged

ROWS = 200
WORDS = ["", "a", "Ab c", " né ", "a,b,,c", "50%", "a_c", "abc", "ß\\x", "x\ny"]


def sample():
    rng = random.Random(4)

    def column(make, kind):
        return pa.array([None if rng.random() < 0.15 else make() for _ in range(ROWS)], kind)

    def stamp():
        fraction = rng.choice([0, 120_000, 999_999])
        return dt.datetime(1960, 1, 1) + dt.timedelta(0, rng.randrange(2_500_000_000), fraction)

    odd = [0.0, -0.0, 0.5, 2.5, -1.5, math.nan, math.inf, -math.inf]
    numerals = ["12", " -7 ", "2.5", "1e2", "x", "", "NaN", "-inf", "true", "9" * 19, "-0.125"]
    moments = ["2024-02-29", "2023-02-29", "2020-01-05 10:30", "2020-01-05T10:00:07.25+02:00", "?"]
    moments += ["1999-12-31 23:59:59Z", "2020-01-05 01:00:00-03:30"]
    return pa.table(
        {
            "i": column(lambda: rng.randint(-6, 6), pa.int64()),
            "j": column(lambda: rng.randint(-900, 900), pa.int32()),
            "big": column(lambda: rng.randint(-(2**62), 2**62), pa.int64()),
            "u": column(lambda: rng.randrange(2**64), pa.uint64()),
            "x": column(lambda: rng.uniform(-50, 50), pa.float64()),
            "y": column(lambda: rng.choice(odd), pa.float64()),
            "f": column(lambda: rng.randint(-40, 40) / 8, pa.float32()),
            "m": column(lambda: Decimal(rng.randint(-9999, 9999)) / 100, pa.decimal128(15, 2)),
            "p": column(lambda: rng.random() < 0.5, pa.bool_()),
            "q": column(lambda: rng.random() < 0.5, pa.bool_()),
            "s": column(lambda: rng.choice(WORDS), pa.string()),
            "w": column(lambda: rng.choice(WORDS), pa.string()),
            "n": column(lambda: rng.choice(numerals), pa.string()),
            "iso": column(lambda: rng.choice(moments), pa.string()),
            "d": column(lambda: stamp().date(), pa.date32()),
            "t": column(stamp, pa.timestamp("us")),
            "z": column(stamp, pa.timestamp("us", "UTC")),
            "items": column(lambda: [1, None, 3][: rng.randrange(4)], pa.list_(pa.int64())),
        }
    )


DATA = sample()
EXPRESSIONS = r"""
i + j; i - 2 * j; -i; big + j; i / j; i / 0; j // nullif(i, 0); j % nullif(i, 0); x % i; x // 2
x * y; f + 1; f * 0.5; f / i; j * 0.1; j * 0.1 = 0.3; 1e3 + i; u + 1; u > big; null + i; I + J
m + i; m * m; m * (1 - m) * (1 + m); m / 3; -m; abs(m); m % 0.7; m > 12.345; m = x; m + x
abs(i); abs(y); sign(y); sign(m); round(x); round(y); round(x, 2); round(x, -1); round(j, -1)
round(m, 1); round(m); floor(m); ceil(m); trunc(m); floor(x); ceil(y); trunc(x); round(f, 1)
sqrt(x); ln(x); exp(i); log(x); log2(j); log10(j); floor(log10(1000 + 0 * i)); pow(x, i); x ** 2
sin(x); cos(y); tan(i); asin(f); acos(f); atan(x); atan2(x, i); cbrt(x); tanh(f); radians(x) * pi()
degrees(x); isnan(y); isinf(y); isfinite(y); greatest(i, j, 0); least(x, y); greatest(s, w)
i = j; i <> 3; x < y; y >= y; y = 0; y > 1e308; s < w; s = 'a'; d < t; d >= '1990-01-01'; t < z
p and q; p or q; not p; p = q; i is null; s is not null; p is true; p is not false; null is null
i is distinct from j % 7; y is not distinct from y; i between -2 and j; x not between 0 and 10
i in (1, 2); i not in (1, null); s in ('a', 'abc'); y in (0.5, 'nan'); i in (j, 0); m in (1, 2.5)
case when i > 0 then 'up' when i < 0 then 'down' end; case i when 1 then x when 2 then j else 0 end
case when i <> 0 then j // i else -1 end; case when i = 0 then 0 when j // i > 9 then 1 else 2 end
if(p, s, w); coalesce(i, j, 0); coalesce(x, 0); coalesce(s, '?'); coalesce(m, 0.125); nullif(s, w)
coalesce(d, '2000-01-01'); case when p then items end; coalesce(null, i)
s like 'a%'; s like '_b%'; s not like '%c'; s ilike 'AB%'; s like '%\x'; s like '%!%' escape '!'
s like 'x_y'; starts_with(s, 'a_'); ends_with(s, '%'); contains(s, ','); regexp_matches(s, '^a.*c')
upper(s); lower(s); length(s); trim(s); ltrim(s); rtrim(s, 'c '); s || '-' || w; s || i
concat(s, i, w); concat_ws('--', s, w, i); replace(s, ',', '<>'); instr(s, 'c'); position('é' in s)
substring(s, 2); substring(s, 2, 2); substr(s, i, 3); substring(s, 3, i); left(s, i); right(s, i)
lpad(s, 4, 'xy'); rpad(s, 3, '.'); split_part(s, ',', i); string_split(s, ','); len(items)
items[1]; items[-1]; items[i]
x::int; f::tinyint; m::int; i::double; p::int; i::boolean; m::double; x::decimal(9, 3); u::double
m::decimal(9, 1); j::decimal(9, 2); try_cast(j as tinyint); try_cast(y as bigint); i::text; p::text
try_cast(m as decimal(3, 2)); try_cast(u as bigint); try_cast(i as ubigint); d::text; t::text
try_cast(n as bigint); try_cast(n as double); try_cast(n as boolean); t::date; d::timestamp; z::text
try_cast(iso as date); try_cast(iso as timestamp); try_cast(iso as timestamptz); t::text::timestamp
year(d); quarter(t); month(t); day(d); week(d); dayofweek(t); isodow(d); dayofyear(t); hour(t)
minute(z); second(t); hour(d); extract(year from t); extract(dow from d); date_part('month', d)
epoch(t); epoch(d); epoch(t - d); epoch_ms(big // 10000000); to_timestamp(j * 1000); last_day(t)
date_trunc('year', t); date_trunc('quarter', d); date_trunc('week', t); date_trunc('hour', z)
date_diff('day', d, t); date_diff('month', t, d); date_diff('minute', t, z); date_diff('week', d, t)
date_diff('year', d, t); d + i::int
d - date '2000-01-01'; d - interval 90 day; t + interval (i) hour
t + interval 1 month; d - interval (i) year; date_add(d, interval 2 week); t - z > interval 1 day
d <= date '1998-12-01' - interval '90' day
make_date(2000 + i, 2, 28); strftime(t, '%d/%m/%Y %H:%M')
strftime(t, '%S.%f'); strptime(strftime(d, '%Y%m%d'), '%Y%m%d'); try_strptime(iso, '%Y-%m-%d')
"""
ON_THE_HOST = ["x::text", "y::text", "f::text", "m::text", "try_cast(n as decimal(5, 2))"]


@pytest.fixture(scope="module")
def oracle():
    connection = duckdb.connect()
    connection.execute("set TimeZone = 'UTC'")
    connection.register("data", DATA)
    return lambda text: pa.table(connection.sql(f"select {text} as v from data"))["v"]


@pytest.fixture(scope="module")
def frame(backend):
    return backend.frame(DATA)


def family(kind):
    for name in ("integer", "floating", "decimal", "timestamp"):
        if getattr(pa.types, f"is_{name}")(kind):
            return "number" if name != "timestamp" else name
    return str(kind).replace("<l:", "<item:")


def check(text, frame, oracle):
    expression = expr.parse(text)
    found = expression.evaluate(frame).to_arrow()
    assert found.type == expression.type(DATA.schema), text
    expected = oracle(text)
    assert family(found.type) == family(expected.type), text
    if pa.types.is_floating(expected.type) or pa.types.is_floating(found.type):
        found, expected = (side.cast(pa.float64(), safe=False) for side in (found, expected))
    assert_tables_equal(pa.table({text: found}), {text: expected.cast(found.type)}, 1e-12)


@pytest.mark.parametrize(
    "text", [t.strip() for t in EXPRESSIONS.strip().replace("\n", ";").split(";")]
)
def test_expressions_agree_with_duckdb(text, frame, oracle, caplog):
    check(text, frame, oracle)
    assert len(expr.parse(text).evaluate(frame.slice(0, 0))) == 0
    assert not logged(caplog, "spillflow")


@pytest.mark.parametrize("text", ON_THE_HOST)
def test_casts_that_a_gpu_leaves_to_the_host_say_so(text, frame, oracle, caplog):
    check(text, frame, oracle)
    assert bool(logged(caplog, "spillflow")) == (frame.backend.name == "gpu")


GRAMMAR = {
    "N": "i|j::bigint|x|y|2|null::bigint|(N + N)|(N - N)|(N * i)|abs(N)|coalesce(N, N)|length(S)"
    "|case when B then N else N end|least(N, N)|nullif(N, N)",
    "B": "p|q|(N < N)|(N = N)|(S >= S)|(B and B)|(B or B)|(not B)|(N is null)|(S like '%a%')"
    "|(N in (1, 2, null))|(N between N and N)",
    "S": "s|w|'a'|upper(S)|trim(S)|concat(S, S)|left(S, i)|coalesce(S, S)|if(B, S, S)",
}


def grow(rng, symbol, depth):
    choices = [c for c in GRAMMAR[symbol].split("|") if bool(set(c) & set(GRAMMAR)) == (depth > 0)]
    pieces = rng.choice(choices)
    return "".join(grow(rng, c, rng.randrange(depth)) if c in GRAMMAR else c for c in pieces)


@pytest.mark.parametrize("seed", range(6))
def test_random_expressions_agree_with_duckdb(seed, frame, oracle):
    rng = random.Random(seed)
    for _ in range(25):
        check(grow(rng, rng.choice("NBS"), 4), frame, oracle)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("j + 1", pa.int64()),
        ("coalesce(j, 0)", pa.int32()),
        ("j * 0.5", pa.float64()),
        ("f * 2", pa.float32()),
        ("m * 0.5", pa.decimal128(17, 3)),
        ("t - t", pa.duration("us")),
        ("null + interval 1 day", pa.timestamp("us")),
        ("epoch(null)", pa.float64()),
    ],
)
def test_result_types(text, kind):
    assert pickle.loads(pickle.dumps(expr.parse(text))).type(DATA.schema) == kind


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("i +", "not valid SQL"),
        ("select 1", "one SQL expression"),
        ("1; 2", "one SQL expression"),
        ("__import__('os')", "not among the SQL"),
        ("sum(i)", "not among the SQL"),
        ("itemz", "No column is named `itemz`. Did you mean `items`"),
        ("s + 1", "needs numbers"),
        ("s = i", "`i` is int64, where string is needed"),
        ("upper(i)", "where string is needed"),
        ("i and p", "where bool is needed"),
        ("lpad(s, 3, w)", "should be a constant"),
        ("d::int", "no cast from date32"),
        ("date_trunc('eon', t)", "`eon` is not a unit"),
        ("strftime(t, '%Q')", "not `%Q`"),
        ("last_day(d, 'year')", "of a month only"),
        ("d + d", "cannot combine"),
        ("items = 1", "is needed"),
    ],
)
def test_mistakes_are_refused_without_data(text, message):
    with pytest.raises(ConfigError, match=message):
        expr.parse(text).type(DATA.schema)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("big * 4", "overflows int64"),
        ("u * u * u", "overflows decimal"),
        ("j // i", "divides by zero"),
        ("j::tinyint", "cannot be converted to int8"),
        ("n::double", "cannot be converted to float64"),
        ("y::int", "cannot be converted to int32"),
        ("make_date(2023, 2, 28 + i)", "is not a date"),
        ("strptime(iso, '%Y-%m-%d')", "cannot read"),
    ],
)
def test_values_that_do_not_fit_are_errors(text, message, frame):
    with pytest.raises(InputError, match=message):
        expr.parse(text).evaluate(frame)


def test_constants_that_look_alike_keep_their_own_values(backend):
    frame = backend.frame(pa.table({"s": ["x"], "day": [dt.date(2020, 1, 5)]}))
    cases = {
        "s || 'a'": "xa",
        "s || 'A'": "xA",
        "s || ' a'": "x a",
        "s || '2020-01-05'": "x2020-01-05",
        "day = '2020-01-05'": True,
        "1 + 1": 2,
        "'1' || '1'": "11",
    }
    for _ in range(2):
        assert {text: expr.parse(text).evaluate(frame).to_list()[0] for text in cases} == cases
