"""What each release stored still opens whole. `RELEASE.tar.gz` is a user's folder as it left it.

Its `answers/NAME-N.parquet` are that release's rows for version N, and `later/` has the input of
version 3. The archives are never rewritten.
"""

import datetime as dt
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from spillflow import Dataset, Workflow
from spillflow.cli import main
from spillflow.core.errors import QualityError
from spillflow.quality.results import load_results
from spillflow.sinks.choose import existing_output
from spillflow.sinks.rollback import roll_back
from tests.project import Project
from tests.sinks.support import read_delta

SECOND_DAY = dt.datetime(2025, 3, 2)


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.gz")), ids=lambda path: path.name)
def folder(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def run(folder, name, **choices):
    project = Project(folder)
    project.file = folder / f"{name}.yaml"
    return project.run(**choices)


def step_back(folder, name):
    roll_back(existing_output(str(folder / "out" / name)), None, 0, print)


def test_history_lists_the_versions_that_a_release_published(folder, capsys):
    assert main(["history", str(folder / "events.yaml"), "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert [(e["status"], e["version"]) for e in listed] == [("published", 1), ("published", 2)]
    assert all(entry["rows"]["read"] for entry in listed)


def assert_is_answer(found, folder, name):
    expected = pq.read_table(folder / "answers" / f"{name}.parquet")
    if "id" in expected.column_names:
        found, expected = found.sort_by("id"), expected.sort_by("id")
    assert found.column_names == expected.column_names
    for column, values in expected.to_pydict().items():
        close = [
            pytest.approx(v, rel=1e-5, abs=1e-6) if isinstance(v, float) else v for v in values
        ]
        assert found[column].to_pylist() == close, column


def assert_output(folder, name, version):
    path = folder / "out" / name
    rows = read_delta(path) if name == "lake" else ds.dataset(path, partitioning="hive").to_table()
    assert_is_answer(rows, folder, f"{name}-{version}")


@pytest.mark.parametrize("name", ["events", "lake"])
def test_an_append_goes_on_and_can_be_rolled_back_to_the_start(folder, name):
    idle = run(folder, name)
    assert (idle.status, idle.warnings) == ("up to date", [])
    shutil.copy(folder / "later/3.parquet", folder / "data/events")
    summary = run(folder, name)
    assert (summary.version, summary.rows.read) == (3, 200)
    assert [each for each in summary.warnings if "quantity" not in each] == []
    for version in (3, 2):
        assert_output(folder, name, version)
        step_back(folder, name)
    assert_output(folder, name, 1)


def test_quarantine_results_and_the_profile_are_kept(folder):
    side = folder / "out/events/_spillflow"
    assert len(load_results(side / "validation.json").results) >= 1
    rows = pq.read_table(folder / "later/3.parquet")
    shifted = rows.set_column(rows.column_names.index("price"), "price", [[900.0] * 200])
    pq.write_table(shifted, folder / "data/events/3.parquet")
    with pytest.raises(QualityError, match="price"):
        run(folder, "events")
    pq.write_table(rows, folder / "data/events/3.parquet")
    run(folder, "events")
    set_aside = sorted(ds.dataset(side / "quarantine").to_table()["id"].to_pylist())
    assert set_aside == [1000 * batch + row for batch in (1, 2, 3) for row in (7, 57, 107, 157)]


def test_partitions_are_replaced(folder):
    assert run(folder, "daily", date=SECOND_DAY).status == "up to date"
    shutil.copy(folder / "later/2025-03-02.parquet", folder / "data/days")
    assert run(folder, "daily", date=SECOND_DAY).rows.read == 60
    assert_output(folder, "daily", 3)


def test_arrays_are_replaced_and_rolled_back(folder):
    a, w = np.load(folder / "data/a.npy"), np.load(folder / "data/w.npy")
    np.save(folder / "data/w.npy", -w)
    assert run(folder, "matrix").version == 2
    np.testing.assert_allclose(np.load(folder / "out/matrix/B.npy"), a @ -w + 1)
    step_back(folder, "matrix")
    np.testing.assert_allclose(np.load(folder / "out/matrix/B.npy"), a @ w + 1)


def test_a_saved_workflow_gives_its_answers_also_when_saved_again(folder):
    Workflow.load(folder / "out/workflow").save(folder / "out/again")
    for name in ("workflow", "again"):
        workflow = Workflow.load(folder / "out" / name)
        for data, answer in [("valid", "workflow"), ("train", "workflow-train")]:
            found = workflow.transform(Dataset(folder / f"data/{data}.parquet")).to_arrow()
            assert_is_answer(found, folder, answer)


def test_an_export_loads_as_a_workflow(folder):
    workflow = Workflow.load(folder / "out/events", sources={"shops": folder / "data/shops.csv"})
    found = workflow.transform(Dataset(folder / "later/3.parquet")).to_arrow()
    assert_is_answer(found, folder, "events-served")


def test_a_dataset_keeps_its_rows(folder):
    assert_is_answer(Dataset(folder / "out/tagged").to_arrow(), folder, "tagged")
