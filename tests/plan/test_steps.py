import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow.core.errors import ConfigError, InputError
from spillflow.workflow import compile_steps, load_fitted, save_fitted
from tests.support import assert_tables_equal, fit_steps, parse_steps, partitioned, run_steps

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
    passes = compile_steps(parse_steps(STEPS), DATA.schema).fit_passes
    fitted = [[(u.operator.op, u.inputs[0].column.name) for u in units] for units in passes]
    assert fitted == [
        [("categorify", "c"), ("normalize", "n1"), ("normalize", "n2")],
        [("normalize", "c")],
    ]


def test_row_wise_steps_and_filters_are_one_task_for_each_partition(executor):
    steps = [*STEPS, {"op": "filter", "where": "id > 1"}, {"op": "log", "columns": "id"}]
    fitted = fit_steps(executor, steps, DATA)
    output = fitted.transform(partitioned(DATA, 3), executor)
    (task, *_) = output.map(executor, "write", len, output.schema.names)
    assert set(task.dask) == {task.key, *(state.key for state in fitted.states.values())}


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
        compile_steps(parse_steps([step]), DATA.schema)


def test_saved_state_is_json_and_parquet_and_gives_the_same_output(executor, tmp_path):
    fitted = fit_steps(executor, STEPS, DATA)
    save_fitted(fitted, executor, tmp_path / "state")
    folder = (tmp_path / "state").rename(tmp_path / "moved")

    units = json.loads((folder / "state.json").read_text())["units"]
    vocabulary = pq.read_table(folder / units[0]["tables"]["vocabulary"])
    assert vocabulary.to_pydict() == {"value": ["b", "a"], "count": [2, 1]}
    assert units[1]["params"] == {"count": 3, "mean": 3.0, "std": 2.0}
    assert len(list(folder.iterdir())) == 2

    loaded = load_fitted(fitted.program, executor, folder)
    outputs = [each.transform(partitioned(DATA)).to_arrow(executor) for each in (loaded, fitted)]
    assert_tables_equal(*outputs)


def test_state_of_other_steps_or_a_later_format_is_refused(executor, tmp_path):
    fitted = fit_steps(executor, STEPS, DATA)
    save_fitted(fitted, executor, tmp_path)
    with pytest.raises(ConfigError, match="has no `normalize` of `n1`"):
        load_fitted(compile_steps(parse_steps(STEPS[1:]), DATA.schema), executor, tmp_path)
    (tmp_path / "state.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade Spillflow"):
        load_fitted(fitted.program, executor, tmp_path)
