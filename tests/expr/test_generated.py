"""Generated expressions over awkward values: the CPU against DuckDB, and the GPU against the CPU.

`SPILLFLOW_TEST_SEEDS=50` tries the first 50 seeds, and `50:80` those from 50 up to 80.
"""

import os
import random

import pytest
from sqlglot import exp, parse_one

from spillflow import expr
from spillflow.backend import get_backend
from spillflow.backend.notes import notes_for, take_notes
from spillflow.core.errors import SpillflowError
from spillflow.expr.dialect import Spillflow
from spillflow.expr.evaluator import HANDLERS
from tests.expr.differential import Comparison
from tests.expr.grammar import RULES, grow, sample

SEEDS = range(*map(int, os.environ.get("SPILLFLOW_TEST_SEEDS", "1").split(":")))
ROWS = 32


@pytest.mark.timeout(300 + 60 * len(SEEDS))
@pytest.mark.parametrize("sort", RULES)
def test_generated_expressions_give_the_same_values_everywhere(backend, sort):
    comparison = Comparison(backend)
    with notes_for("generated"):
        for seed in SEEDS:
            rng = random.Random(f"{sort} {seed}")
            for rule in RULES[sort]:
                comparison.check(grow(rng, rule, depth=2), sample(rng, ROWS))
    take_notes("generated")
    if comparison.differences:
        pytest.fail("\n".join(sorted(comparison.differences.values())), pytrace=False)
    assert comparison.compared > len(SEEDS) * len(RULES[sort]) // 2


def test_an_expression_means_the_same_once_the_planner_has_written_it_out():
    rng, host = random.Random(0), get_backend("cpu")
    rows = host.frame(sample(rng, ROWS))
    for text in (grow(rng, rule, 0).text for rules in RULES.values() for rule in rules):
        try:
            expected = expr.parse(text).evaluate(rows).to_arrow()
        except SpillflowError:
            continue
        found = expr.parse(expr.parse(text).text).evaluate(rows).to_arrow()
        assert (found.type, spelled(found)) == (expected.type, spelled(expected)), text


def spelled(values):
    """NaN does not equal itself."""
    return values.to_string(window=ROWS, container_window=ROWS, element_size_limit=1000)


def test_the_grammar_has_every_function_and_operator():
    rng = random.Random(0)
    texts = [
        grow(rng, rule, 0).text for rules in RULES.values() for rule in rules for _ in range(4)
    ]
    nodes = [
        node
        for text in texts
        for read in ("duckdb", Spillflow)
        for node in parse_one(text, read=read).walk()
    ]
    used = {node.name.lower() if isinstance(node, exp.Anonymous) else type(node) for node in nodes}
    assert set(HANDLERS) - used == set()
