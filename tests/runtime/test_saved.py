"""Fitted state on disk. tests/released has the state of format 1."""

import dataclasses
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow.core.errors import ConfigError, InputError
from spillflow.plan.rewrites import fuse
from tests.support import assert_tables_equal, fit_steps, partitioned, plan_steps, run_steps

DATA = pa.table({"id": [3, 2, 1], "n": [1.0, None, 5.0], "c": ["b", "a", "b"]})
STEPS = [
    {"op": "fill_missing", "columns": ["n"], "fill_val": 3},
    {"op": "categorify", "columns": ["c"]},
    {"op": "normalize", "columns": ["n", "c"]},
]


@pytest.fixture
def saved(executor, tmp_path):
    fitted = fit_steps(executor, STEPS, DATA)
    fitted.save(tmp_path / "state")
    return fitted, (tmp_path / "state").rename(tmp_path / "moved")


def rows(fitted):
    return fitted.transform(partitioned(DATA)).to_arrow(fitted.executor)


def test_it_is_json_and_parquet_under_each_step_and_its_columns(saved):
    fitted, folder = saved
    records = json.loads((folder / "state.json").read_text())["fitted"]
    keys = [(each["step"], each["op"], each["columns"]) for each in records]
    assert keys == [(1, "categorify", ["c"]), (2, "normalize", ["n"]), (2, "normalize", ["c"])]
    assert {name for each in records for name in each} == {
        "step",
        "op",
        "columns",
        "params",
        "tables",
    }
    vocabulary = pq.read_table(folder / records[0]["tables"]["vocabulary"])
    assert vocabulary.to_pydict() == {"value": ["b", "a"], "count": [2, 1]}
    assert records[1]["params"] == {"count": 3, "mean": 3.0, "std": 2.0}
    assert len(list(folder.iterdir())) == 2
    assert_tables_equal(rows(fitted.loaded(folder)), rows(fitted))


def test_it_fits_a_plan_of_any_shape(saved):
    fitted, folder = saved
    for rules in [(), (fuse,)]:
        other = dataclasses.replace(fitted, plan=dataclasses.replace(fitted.plan, rules=rules))
        assert_tables_equal(rows(other.loaded(folder)), rows(fitted))


def test_it_follows_its_steps_when_others_come_between(saved):
    fitted, folder = saved
    steps = [{"op": "log", "columns": ["id"]}, STEPS[1], STEPS[0], STEPS[2]]
    moved = dataclasses.replace(fitted, plan=plan_steps(steps, DATA.schema))
    assert_tables_equal(rows(moved.loaded(folder)), run_steps(fitted.executor, steps, DATA))


@pytest.mark.parametrize("first", [[], [STEPS[0] | {"fill_val": 4}]], ids=["dropped", "changed"])
def test_it_is_refused_after_other_steps(saved, first):
    fitted, folder = saved
    other = dataclasses.replace(fitted, plan=plan_steps([*first, *STEPS[1:]], DATA.schema))
    with pytest.raises(ConfigError, match="has no `normalize` of `n`"):
        other.loaded(folder)


def test_a_later_format_is_refused(saved):
    fitted, folder = saved
    (folder / "state.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade Spillflow"):
        fitted.loaded(folder)
