"""One contract for every kind of sink: a folder, S3, and Delta on each."""

import json

import fsspec
import pyarrow.dataset as ds
import pytest

from spillflow.core.errors import ConfigError
from spillflow.sinks.choose import existing_output
from spillflow.sinks.rollback import roll_back
from tests.project import CATEGORIFY, NOT_NULL
from tests.sinks.support import Killed, Output, interrupt


def test_overwrite_keeps_as_many_versions_as_asked(output):
    output.project.configure(export={"keep_versions": 1})
    for value in range(3):
        output.project.add("a", x=[value] * (value + 1))
        summary = output.project.run()
    assert (summary.version, output.rows()) == (3, [2, 2, 2])
    assert [each.number for each in output.destination.history().others] == [2]
    assert len(output.data_files()) == 2
    assert output.project.run().status == "up to date"
    is_atomic = output.delta or not output.path.startswith("s3")
    assert output.destination.commits_atomically == is_atomic
    assert any("delta" in warning for warning in summary.warnings) != is_atomic


def test_reports_are_attached_and_drift_finds_the_last_run(output):
    unseen = {"check": "unseen", "columns": ["x"], "max_change": 0, "severity": "warning"}
    output.project.configure(validate={"drift": [unseen]})
    for values in ([1, 2], [2, 3, 4]):
        output.project.add("a", x=values)
        summary = output.project.run()
    assert b"2 of 3 rows unexpected" in output.files.cat_file(summary.report)
    assert output.files.exists(summary.report.replace("report.html", "data_docs/index.html"))
    assert output.rows() == [2, 3, 4]


def test_appends_keep_ids_and_quarantine_and_roll_back_with_their_inputs(output):
    project = output.project.configure(
        export={"mode": "append"},
        transform=[CATEGORIFY],
        validate={"on_failure": "quarantine", "expectations": [NOT_NULL]},
    )
    project.add("a", x=[1, 2, None], c=["p", "q", "r"])
    project.run()
    project.add("b", x=[3, None], c=["q", "s"])
    project.run()
    assert (output.rows(), output.rows("c")) == ([1, 2, 3], [3, 4, 4])
    side = output.destination.side_folder(output.destination.current())
    assert ds.dataset(side / "quarantine").to_table()["c"].to_pylist() == ["r", "s"]

    restored = roll_back(existing_output(output.path), None, 0, print)
    assert (restored.number, len(restored.inputs), output.rows()) == (1, 1, [1, 2])
    roll_back(output.destination, 2, 0, print)
    assert output.rows() == [1, 2, 3]
    roll_back(output.destination, 1, 0, print)
    again = project.run()
    assert (again.version, again.rows.read, output.rows()) == (3, 2, [1, 2, 3])
    with pytest.raises(ConfigError, match=r"no version 9\. Other versions kept: 1, 2"):
        roll_back(output.destination, 9, 0, print)


def test_replace_partitions_touches_only_those_it_has_rows_for(output):
    project = output.project.configure(export={"mode": "replace_partitions", "partition_by": ["k"]})
    project.add("a", x=[1, 2, 3], k=["../x", "a/b c", "100%"])
    project.run()
    project.add("b", x=[4, 5], k=["a/b c", "new"])
    project.configure(source={"path": "data/b.parquet"}).run()
    assert (output.rows(), output.rows("k")) == ([1, 3, 4, 5], ["../x", "100%", "a/b c", "new"])


def test_an_overwrite_may_change_columns_and_partitioning(output):
    output.project.add("a", x=[1], k=["a"])
    output.project.run()
    output.project.add("a", x=["one"], k=["a"], more=[True])
    output.project.configure(export={"partition_by": ["k"]}).run()
    assert output.table().to_pylist() == [{"x": "one", "k": "a", "more": True}]
    roll_back(output.destination, None, 0, print)
    assert output.table().to_pylist() == [{"x": 1, "k": "a"}]


def test_other_files_are_refused(output):
    output.project.add("a", x=[1])
    if not output.path.startswith("s3"):
        output.files.makedirs(output.path)
    output.files.pipe_file(f"{output.path}/mine.parquet", b"mine")
    with pytest.raises(ConfigError, match=r"holds `mine\.parquet`"):
        output.project.run()


def test_a_run_that_dies_before_publishing_changes_nothing_and_is_cleared(output, monkeypatch):
    output.project.configure(export={"mode": "append"}).add("a", x=[1])
    output.project.run()
    output.project.add("b", x=[2])
    interrupt(output, monkeypatch, "_commit")
    assert (output.rows(), len(output.data_files())) == ([1], 2)
    assert output.project.run().version == 2
    assert (output.rows(), len(output.data_files())) == ([1, 2], 2)


def test_s3_is_repaired_after_a_run_died_while_copying(cpu_project, bucket, monkeypatch):
    output = Output(cpu_project, f"{bucket}/out", False)
    cpu_project.add("a", x=[1])
    cpu_project.run()
    cpu_project.add("a", x=[2, 2])
    kind, commit = type(output.destination), type(output.destination)._commit

    def commit_and_die(*arguments):
        commit(*arguments)
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(kind, "_commit", commit_and_die)
        with pytest.raises(Killed):
            cpu_project.run()
    assert cpu_project.run().status == "up to date"
    assert output.rows() == [2, 2]
    roll_back(output.destination, None, 0, print)
    assert output.rows() == [1]


def test_s3_from_source_to_output_with_credentials_by_reference(
    cpu_project, bucket, s3_url, monkeypatch
):
    files = fsspec.filesystem("s3")
    files.put_file(str(cpu_project.add("a", x=[1, 2])), f"{bucket}/in/a.parquet")
    monkeypatch.setenv("LAKE_SECRET", "a-secret-by-reference")
    options = {
        "endpoint_url": s3_url,
        "key": {"env": "AWS_ACCESS_KEY_ID"},
        "secret": {"env": "LAKE_SECRET"},
    }
    output = Output(cpu_project, f"{bucket}/out", False)
    cpu_project.configure(
        source={"path": f"{bucket}/in", "storage_options": options},
        export={"storage_options": options},
    ).run()
    assert output.rows() == [1, 2]
    stored = b"".join(output.files.cat_file(name) for name in output.files.find(bucket))
    assert b"a-secret-by-reference" not in stored
    assert b"from-the-environment" not in stored
    assert json.loads(files.cat_file(f"{bucket}/out/_spillflow/manifest.json"))["rows"]["read"] == 2


@pytest.mark.parametrize(("path", "message"), [("{}", "whole bucket"), ("{}-not/out", "no bucket")])
def test_bad_buckets(cpu_project, bucket, path, message):
    cpu_project.configure(export={"path": path.format(bucket)}).add("a", x=[1])
    with pytest.raises(ConfigError, match=message):
        cpu_project.plan()
