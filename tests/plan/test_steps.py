import pyarrow as pa
import pytest

from spillflow.core.errors import ConfigError
from spillflow.engine.tasks import graph_of
from tests.support import assert_tables_equal, fit_steps, partitioned, plan_steps, run_steps

DATA = pa.table({"id": [3, 2, 1], "n1": [1.0, None, 5.0], "n2": [1, 2, 3], "c": ["b", "a", "b"]})
STEPS = [
    {"op": "fill_missing", "columns": ["n*"], "fill_val": 3},
    {"op": "categorify", "columns": ["c"]},
    {"op": "normalize", "columns": ["n*", "c"]},
]


def test_steps_run_in_order_and_other_columns_pass_through(executor):
    third = 3**-0.5
    scaled = [-1.0, 0.0, 1.0]
    expected = {"id": [3, 2, 1], "n1": scaled, "n2": scaled, "c": [-third, 2 * third, -third]}
    assert_tables_equal(run_steps(executor, STEPS, DATA, parts=2), expected, 1e-12)


def test_each_level_of_dependency_takes_one_pass():
    fits = plan_steps(STEPS, DATA.schema).fits
    fitted = [[(call.key.op, *call.key.columns) for call in fit.calls] for fit in fits]
    assert fitted == [
        [("categorify", "c"), ("normalize", "n1"), ("normalize", "n2")],
        [("normalize", "c")],
    ]


def test_row_wise_steps_and_filters_are_one_task_for_each_partition(executor):
    steps = [*STEPS, {"op": "filter", "where": "id > 1"}, {"op": "log", "columns": "id"}]
    fitted = fit_steps(executor, steps, DATA)
    output = fitted.transform(partitioned(DATA, 3))
    (task, *_) = output.map(executor, "write", len, output.schema.names)
    assert set(graph_of([task])) == {
        task.key,
        *(state.key for state in fitted.state.tables.values()),
    }


def test_no_rows_give_no_rows(executor):
    assert run_steps(executor, STEPS, DATA[:0]).num_rows == 0


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"op": "log", "columns": ["N1"]}, "0.columns: No column is named `N1`. Did you mean `n1`"),
        ({"op": "log", "columns": ["z*"]}, r"No column matches `z\*`. Available: `id`, `n1`"),
        ({"op": "categorify", "columns": ["id", ["id", "n2"]]}, "second column named `id`"),
    ],
)
def test_bad_columns_are_refused_when_planning(step, message):
    with pytest.raises(ConfigError, match=message):
        plan_steps([step], DATA.schema)
