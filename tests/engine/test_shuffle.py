import numpy as np
import pyarrow as pa
import pytest

from spillflow.engine import ROW, Executor, exchange
from spillflow.engine.shuffle import shuffle_rows
from tests.support import assert_tables_equal, partitioned

DATA = pa.table({"n": range(500), "tags": [[str(i)] * (i % 3) for i in range(500)]})


@pytest.mark.parametrize("parts", [1, 3, 11])
def test_the_order_depends_on_the_seed_alone(executor, parts, monkeypatch):
    monkeypatch.setattr(exchange, "_FAN_OUT", 3)
    cpu = Executor("cpu")
    expected = shuffle_rows(partitioned(DATA), cpu, 7).to_arrow(cpu)
    result = shuffle_rows(partitioned(DATA, parts), executor, 7)
    assert len(result.parts) == parts
    assert_tables_equal(result.to_arrow(executor), expected)


def test_every_row_stays_and_seeds_differ(executor):
    one, two = (shuffle_rows(partitioned(DATA, 4), executor, s).to_arrow(executor) for s in (1, 2))
    assert_tables_equal(one.sort_by("n"), DATA)
    assert abs(np.corrcoef([one["n"], two["n"], DATA["n"]]) - np.eye(3)).max() < 0.15


def test_copies_of_one_source_row_are_parted(executor):
    table = partitioned({ROW: np.arange(400) // 4}, 2)
    rows = shuffle_rows(table, executor, 0).to_arrow(executor)[ROW].to_numpy()
    assert (rows[1:] == rows[:-1]).sum() < 20


def test_no_rows(executor):
    assert_tables_equal(
        shuffle_rows(partitioned(DATA[:0], 2), executor, 0).to_arrow(executor), DATA[:0]
    )


def test_a_held_result_ends_the_graph_and_is_not_computed_again():
    executor, calls = Executor("cpu"), []
    first = executor.task("first", lambda _: calls.append(1) or 7)
    (held,) = executor.persist([first], "")
    both = executor.task("sum", lambda _, one, other: one + other, held, first)
    assert (executor.compute([both], ""), calls) == ([14], [1])
