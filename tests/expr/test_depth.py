"""Long and deep expressions need no deep stack, and each node is evaluated a few times at most."""

import pickle
import sys

import pyarrow as pa
import pytest

from spillflow import expr
from spillflow.core.errors import ConfigError, InputError
from spillflow.expr import evaluator
from spillflow.expr.depth import MOST_LEVELS
from spillflow.plan.predicates import implied_by
from tests.support import run_steps

ROWS = pa.table({"x": [0, 24, 2000, None]})


def nested(level, depth, innermost="-1"):
    for i in range(depth):
        innermost = level.format(i=i, rest=innermost)
    return innermost


def evaluate(backend, text):
    expression = pickle.loads(pickle.dumps(expr.parse(text)))
    result = expression.evaluate(backend.frame(ROWS))
    assert result.type == expression.type(ROWS.schema)
    return result.to_list()


@pytest.mark.parametrize(
    ("level", "innermost", "values"),
    [
        ("if(x = {i}, {i}, {rest})", "-1", [0, 24, -1, -1]),
        ("coalesce(if(x = {i}, {i}, null), {rest})", "-1", [0, 24, -1, -1]),
        ("coalesce({rest}, {i})", "x", [0, 24, 2000, 0]),
        ("case when x <> {i} then {rest} else {i} end", "-1", [0, 24, -1, 29]),
        ("case {rest} when -1 then 1 when -2 then 2 else x end", "x", [0, 24, 2000, None]),
        ("nullif({rest}, {i})", "x", [None, None, 2000, None]),
        ("if({rest} in (0, 24), x, null)", "x", [0, 24, None, None]),
        ("epoch_ms(epoch_ms({rest}) + interval 1 millisecond)", "x", [30, 54, 2030, None]),
        ("epoch(to_timestamp({rest}))", "x", [0, 24, 2000, None]),
        ("if(true, {rest}, 1 // 0)", "7", [7] * 4),
    ],
)
def test_nesting_takes_linear_work(backend, monkeypatch, level, innermost, values):
    text, calls, handler = nested(level, 30, innermost), [], evaluator._handler
    budget = 5 * len(list(expr.parse(text).tree.walk()))

    def counted(node):
        calls.append(node)
        assert len(calls) < budget
        return handler(node)

    monkeypatch.setattr(evaluator, "_handler", counted)
    assert evaluate(backend, text) == values


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (" or ".join(f"x = {i}" for i in range(1200)), [True, True, False, None]),
        ("x" + " + 2 - 1" * 300, [300, 324, 2300, None]),
        ("x + (0" + " + 1" * 1200 + ")", [1200, 1224, 3200, None]),
        ("length(x" + " || 'a'" * 1200 + ")", [1201, 1202, 1204, None]),
        (nested("abs({rest})", MOST_LEVELS - 1, "x"), [0, 24, 2000, None]),
        (nested("if(x = {i}, {i}, {rest})", MOST_LEVELS - 3), [0, 24, -1, -1]),
    ],
    ids=["or", "sums", "constant", "text", "functions", "conditionals"],
)
def test_long_and_deep_expressions(backend, text, values):
    limit = sys.getrecursionlimit()
    assert evaluate(backend, text) == values
    assert sys.getrecursionlimit() == limit


def test_long_expressions_in_steps(executor):
    where = " and ".join(f"x <> {i}" for i in range(1, 1200))
    total = "sum(x" + " + 2 - 1" * 200 + ")"
    steps = [{"op": "filter", "where": where}, {"op": "aggregate", "aggregates": {"total": total}}]
    assert run_steps(executor, steps, ROWS).to_pylist() == [{"total": 2400}]
    assert len(implied_by(expr.parse(where), ROWS.schema)) == 1199


@pytest.mark.parametrize("depth", [MOST_LEVELS + 1, 1000])
@pytest.mark.parametrize("level", ["({rest})", "not {rest}", "abs({rest})"])
def test_what_is_too_deep_is_refused_in_few_words(level, depth):
    with pytest.raises(ConfigError, match=f"nested more than {MOST_LEVELS} levels") as raised:
        expr.parse(nested(level, depth, "x"))
    assert len(str(raised.value)) < 500


def test_an_error_in_a_long_expression_is_told(backend):
    with pytest.raises(InputError, match="overflows int64"):
        evaluate(backend, "x" + " + 2 - 1" * 200 + " + 9223372036854775807")
