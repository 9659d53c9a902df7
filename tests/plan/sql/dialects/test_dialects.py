"""A query in another dialect means what it means there."""
# ruff: noqa: E501 - one query a line

import pytest

from spillflow.core.errors import ConfigError
from tests.plan.sql.dialects.answers import ROWS, answer_of, query_of, recorded
from tests.plan.sql.oracle import in_duckdb, plan_of, run_query

TABLES = {"r": ROWS}
BATCHES = 12

# Neither service runs here, so each case has what it should mean in DuckDB's SQL.
MEANINGS = {
    "snowflake": r"""
j:a.b::string ==> j ->> '$.a.b'
parse_json(j):a:b = 'x' ==> (j ->> '$.a.b') = 'x'
j['a']['b']::string || upper(get_path(j, 'a.b')) ==> (j ->> '$.a.b') || upper(j ->> '$.a.b')
j:l[id - 1]::int + get(j, 'n')::float ==> (j -> 'l' ->> (id - 1))::INT + (j ->> 'n')::DOUBLE
[j:a IS NULL, j:a::string IS NULL, is_null_value(j:a)] ==> [(j -> 'a') IS NULL, (j ->> 'a') IS NULL, json_type(j -> 'a') = 'NULL']
object_construct('a', k):a::int ==> k
[array_size(j:l), array_size(l)] ==> [json_array_length(j -> 'l')::INT, len(l)]
[l[0], l[id], l[-id]] ==> [l[1], l[id + 1], NULL]
array_contains(1::variant, l) ==> list_contains(l, 1)
[x::int, (b * 1e9)::int] ==> [round(x)::BIGINT, b * 1000000000]
x::string ==> ['2.5', '-3.5', NULL, '0.75', '10'][id]
lpad(id, 3, '0') || md5(id) ==> '00' || id || md5(id::TEXT)
to_char(t, 'YYYY-mm-DD "at" HH24:MI, Mon') ==> strftime(t, '%Y-%m-%d at %H:%M, %b')
dateadd(day, k, d) ==> d + k
dateadd(hour, 1, d) ==> d + INTERVAL 1 HOUR
date_trunc(month, d) + interval '1 day' ==> date_trunc('month', d)::DATE + 1
date_trunc(month, t) ==> date_trunc('month', t)
add_months(d, 1) ==> if(d = last_day(d), last_day(d + 1), (d + INTERVAL 1 MONTH)::DATE)
[to_timestamp_ntz(d), to_timestamp_ntz(b), try_to_timestamp(s)] ==> [d::TIMESTAMP, make_timestamp(b * 1000000), NULL]
[to_timestamp(b * 1000000000), to_timestamp(b * 1000000000000), to_timestamp(t::string)] ==> [make_timestamp(b * 1000000000000000), make_timestamp(b * 1000000000000000), t]
date_part(epoch_second, t + interval '900 milliseconds') ==> floor(epoch(t) + 0.9)
length(k) + length(upper(k)) ==> 2 * length(k::TEXT)
WITH n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2) SELECT * FROM n ==> VALUES (1), (2)
SELECT id FROM r START WITH id = 5 CONNECT BY id = PRIOR k ==> VALUES (5), (2)
ratio_to_report(b) OVER (PARTITION BY id % 2) ==> b / sum(b) OVER (PARTITION BY id % 2)
conditional_true_event(k > 0) OVER (ORDER BY id) ==> count(*) FILTER (k > 0) OVER (ORDER BY id)
listagg(s, '|') WITHIN GROUP (ORDER BY id DESC) OVER () ==> string_agg(s, '|' ORDER BY id DESC) OVER ()
percentile_cont(0.3) WITHIN GROUP (ORDER BY x) OVER () ==> quantile_cont(x, 0.3) OVER ()
SELECT array_agg(k), listagg(s), hll(k) FROM r WHERE id = 3 ==> SELECT [], '', 0
WITH a AS (SELECT j:a AS o, j:a.b AS v FROM r) SELECT o:b::string, v::string FROM a ==> SELECT j ->> '$.a.b', j ->> '$.a.b' FROM r
SELECT id, f.value::int, f.index FROM r, LATERAL FLATTEN(input => j:l) f ==> VALUES (1, 1, 0), (1, 2, 1)
SELECT f.key, f.value::string, f.index FROM r, TABLE(FLATTEN(j:a)) f ==> VALUES ('b', 'x', NULL)
SELECT id, value FROM r, LATERAL FLATTEN(input => l, outer => true) ==> SELECT id, e FROM r LEFT JOIN unnest(l) z(e) ON true
SELECT p.* FROM r, LATERAL split_to_table(w, ',') p WHERE id = 5 ==> VALUES (1, 'a'), (2, 'a')
SELECT column2 FROM VALUES (1, 2) ==> VALUES (2)
""",
    "bigquery": r"""
[cast(x AS INT64), div(m, 1)] ==> [round(x), trunc(m)]
cast(x / 3 AS NUMERIC) ==> round(x / 3, 9)
cast(x AS STRING) ==> ['2.5', '-3.5', NULL, '0.75', '10'][id]
[substr(s, 0, 2), substr(s, -20, 2)] ==> [left(s, 2), left(s, 2)]
'a_b' LIKE r'a\_b' ==> true
[l[0], l[SAFE_OFFSET(id)], l[SAFE_ORDINAL(id)]] ==> [l[1], l[id + 1], l[id]]
array_concat(l, [1]) ==> if(l IS NOT NULL, l || [1], NULL)
[date_add(d, INTERVAL k DAY), date_sub(d, INTERVAL 1 MONTH), date_trunc(d, MONTH)] ==> [d + k, (d - INTERVAL 1 MONTH)::DATE, date_trunc('month', d)::DATE]
[extract(WEEK FROM d), extract(MILLISECOND FROM t)] ==> [strftime(d, '%U')::INT, millisecond(t) % 1000]
format_timestamp('%F %H', t, 'Asia/Tokyo') ==> strftime(t + INTERVAL 9 HOUR, '%Y-%m-%d %H')
parse_timestamp('%F %H', '2024-01-02 12', 'Asia/Tokyo') ==> TIMESTAMP '2024-01-02 03:00'
[date_add('2024-01-01', INTERVAL id DAY), date_from_unix_date(k)] ==> [DATE '2024-01-01' + id, DATE '1970-01-01' + k]
[extract(WEEK(MONDAY) FROM d), length(md5(s))] ==> [strftime(d, '%W')::INT, 16 + 0 * length(s)]
safe.parse_date('%m', s) ==> if(s = '12', DATE '1970-12-01', NULL)
(SELECT v FROM UNNEST([STRUCT('a' AS key, k AS v), STRUCT('b', id)]) WHERE key = 'a') ==> k
(SELECT p.v FROM UNNEST([STRUCT('a' AS key, k AS v)]) p WHERE key = 'a') ==> k
(SELECT max(e) FROM UNNEST(l) e) ==> list_max(l)
ARRAY(SELECT AS STRUCT e AS n FROM UNNEST(l) e WHERE e > 1 ORDER BY e) ==> coalesce([{'n': e} FOR e IN list_sort(l) IF e > 1], [])
SELECT countif(k > 0), max_by(k, id) FROM r WHERE id = 3 ==> SELECT 0, NULL
SELECT latest.id FROM (SELECT ARRAY_AGG(r ORDER BY id DESC LIMIT 1)[OFFSET(0)] AS latest FROM r GROUP BY b) ==> SELECT max(id) FROM r GROUP BY b
SELECT array_agg(k IGNORE NULLS ORDER BY k LIMIT 2), string_agg(s, "'" ORDER BY id DESC LIMIT 3) FROM r ==> SELECT [-7, 0], '12'''' ab12 '
SELECT * FROM UNNEST([STRUCT(1 AS a, 'x' AS c), (2, 'y')]) ==> VALUES (1, 'x'), (2, 'y')
""",
    "trino": """
[k / 2, cardinality(l), try(cast(s AS INT))] ==> [k // 2, len(l), try_cast(s AS INT)]
date_add('day', 1, d) ==> d + 1
""",
    "tsql": "cast(x AS INT) / 2 ==> trunc(x)::INT // 2",
    "sqlite": "b / k ==> b // nullif(k, 0)",
    "mysql": "m DIV 1 ==> trunc(m)",
}


def answer(case, table):
    return answer_of(case, zip(*(each.to_pylist() for each in table.columns), strict=True))


def found(executor, dialect, case):
    rows = run_query(executor, query_of(case), TABLES, parts=2, dialect=dialect)
    executor.notes()  # On a GPU, some of these functions go through the host.
    return answer(case, rows)


@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize("dialect", ["spark", "postgres"])
def test_the_answers_are_the_engine_s_own(executor, dialect, batch):
    expected = dict(recorded(dialect)[batch::BATCHES])
    assert {case: found(executor, dialect, case) for case in expected} == expected


@pytest.mark.parametrize(
    ("dialect", "line"),
    [(name, line) for name, lines in MEANINGS.items() for line in lines.strip().splitlines()],
)
def test_it_means_the_same_as_in_duckdb(executor, dialect, line):
    case, native = line.split(" ==> ")
    query = native if query_of(case) == case else query_of(native)
    assert found(executor, dialect, case) == answer(case, in_duckdb(query, TABLES))


def test_columns_are_named_as_written():
    def names(dialect, sql):
        return plan_of(sql, TABLES, dialect).schema.names

    assert names("spark", "SELECT weekday(d), posexplode(l) FROM r") == ["weekday(d)", "pos", "col"]
    joined = "(SELECT id, k FROM r) a JOIN (SELECT k FROM r) b USING (k)"
    assert names("spark", f"SELECT * FROM {joined}") == ["k", "id"]
    assert len(names("spark", f"SELECT * FROM {joined} JOIN (SELECT k FROM r) c ON true")) == 3
    assert names("postgres", "SELECT d::text, count(*) FROM r GROUP BY 1") == ["d", "count"]


def test_rules_that_nest_do_not_multiply_the_query(executor):
    case = "x" + "::numeric::text" * 20 + "::numeric"
    assert found(executor, "postgres", case) == ROWS["x"].to_pylist()


@pytest.mark.parametrize(
    ("dialect", "sql", "said"),
    [
        ("spark", "SELECT date_format(d, 'YYYY-ww') FROM r", "has `YYYY`, and takes only"),
        ("spark", "SELECT to_date(s, 'yyyy-Q') FROM r", "cannot be read"),
        ("spark", "SELECT date_format(d, s) FROM r", "should be a constant"),
        ("spark", "SELECT explode(l), explode(l) AS e FROM r", "a second generator"),
        ("spark", "SELECT explode(l) AS (a, b) FROM r", "gives 1 column"),
        ("spark", "SELECT from_json(j, 'a b c') FROM r", "should be a schema"),
        ("spark", "SELECT get_json_object(j, '$.l[*]') FROM r", "cannot have a `*`"),
        ("postgres", "SELECT to_char(d, 'WW') FROM r", "has `W`"),
        ("postgres", "SELECT extract(day FROM age(d, t)) FROM r", "the year or the month"),
        ("postgres", "SELECT id FROM r FETCH FIRST 1 ROWS WITH TIES", "needs ORDER BY"),
        (
            "snowflake",
            "SELECT 1 FROM r, LATERAL FLATTEN(j, recursive => true)",
            "no other argument",
        ),
        ("bigquery", "SELECT cast(d AS STRING FORMAT 'YYYY') FROM r", "takes no FORMAT"),
        ("bigquery", "SELECT instr(s, 'l', -1) FROM r", "from the end"),
        ("snowflake", "SELECT typeof(j:a) FROM r", "held as text"),
        ("snowflake", "SELECT soundex_p123(x::string) FROM r", '("x")`'),
    ],
)
def test_what_cannot_be_translated_is_refused_with_its_place(dialect, sql, said):
    with pytest.raises(ConfigError) as raised:
        plan_of(f"-- a comment\n{sql}", TABLES, dialect)
    assert said in str(raised.value)
    assert "line 2, column" in str(raised.value)
