"""A replay never loses or repeats a row, whatever comes before or after it."""

import datetime as dt

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spillflow.core.errors import ConfigError, InputError
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.replay.run import replay
from spillflow.report.progress import Reporter
from spillflow.sinks.base import Sink
from spillflow.sinks.choose import sink_for
from spillflow.sinks.rollback import roll_back
from tests.project import CATEGORIFY
from tests.sinks.support import read_delta
from tests.support import runtime_of


def allow(project, most, *more, **settings):
    rule = {
        "type": "expect_column_values_to_be_between",
        "kwargs": {"column": "x", "max_value": most},
    }
    gate = {"on_failure": "quarantine", "expectations": [rule, *more], **settings}
    return project.configure(validate=gate)


def replayed(project):
    return replay(load_pipeline(project.file), Reporter(), runtime_of(project.executor))


def sink(project):
    return sink_for(load_pipeline(project.file).config.export)


def quarantine(project):
    output = sink(project)
    files = sorted((output.side_folder(output.current()) / "quarantine").glob("*"))
    rows = [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]
    return [(row["x"], row["_file"].rpartition("/")[2], row["_row"]) for row in rows]


def published(project):
    export = project.sections["export"]
    if export.get("format") == "delta":
        return sorted(read_delta(project.output)["x"].to_pylist())
    return sorted(project.column("x"))


def two_appends(project, **export):
    allow(project, 9).configure(export={"mode": "append", **export})
    project.add("a", x=[1, 15, 25])
    project.run()
    project.add("b", x=[26, 2, 16])
    project.run()
    return allow(project, 19)


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_rows_come_back_once_through_all_that_may_follow(project, format):
    rows = replayed(two_appends(project, format=format)).rows
    assert (rows.read, rows.quarantined, rows.written) == (4, 2, 2)
    left = [(25, "a.parquet", 2), (26, "b.parquet", 0)]
    assert (published(project), quarantine(project)) == ([1, 2, 15, 16], left)
    assert replayed(project).status == project.run().status == "up to date"

    roll_back(sink(project), None, 1, print)
    assert (published(project), len(quarantine(project))) == ([1, 2], 4)
    replayed(project)
    project.add("c", x=[3])
    project.run()
    assert (published(project), quarantine(project)) == ([1, 2, 3, 15, 16], left)
    for again in ({"force": True}, {"refit": True}):
        replayed(allow(project, 25))
        project.run(**again)
        assert (published(project), quarantine(project)) == ([1, 2, 3, 15, 16, 25], left[1:])
    replayed(allow(project, 99))
    assert (published(project), quarantine(project)) == ([1, 2, 3, 15, 16, 25, 26], [])
    assert "no rows in quarantine" in replayed(project).reason


def test_forcing_one_rewritten_input_replaces_its_replayed_rows(cpu_project):
    replayed(two_appends(cpu_project))
    cpu_project.add("a", x=[4, 17, 27])
    cpu_project.configure(source={"path": "data/a.parquet"}).run(force=True)
    assert published(cpu_project) == [2, 4, 16, 17]
    assert sorted(row[0] for row in quarantine(cpu_project)) == [26, 27]


def test_a_replay_that_stops_before_its_commit_changes_nothing(cpu_project, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    two_appends(cpu_project)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Sink, "_install", interrupt)
        replayed(cpu_project)
    assert (published(cpu_project), len(quarantine(cpu_project))) == ([1, 2], 4)
    replayed(cpu_project)
    assert (published(cpu_project), len(quarantine(cpu_project))) == ([1, 2, 15, 16], 2)
    assert cpu_project.leftovers() == []


def test_it_needs_no_source_and_keeps_types_state_and_the_drift_baseline(project):
    count = {"type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 4}}
    limits = {"max_quarantined": 0.5, "drift": [{"check": "row_count", "max_change": 0.1}]}
    allow(project, 9, count, **limits).configure(transform=[CATEGORIFY])
    times = pa.array([dt.datetime(2025, 1, day) for day in (1, 2, 3, 4)], pa.timestamp("ms"))
    source = project.add("a", x=[1, 2, 15, 25], c=["p", "q", "q", "p"], t=times)
    project.run()
    baseline = (project.output / "_spillflow" / "profile.json").read_bytes()
    source.unlink()
    replayed(allow(project, 19, count, **limits))
    assert project.table().to_pydict() == {"x": [1, 2, 15], "c": [3, 4, 4], "t": times[:3].tolist()}
    assert (project.output / "_spillflow" / "profile.json").read_bytes() == baseline


def test_rows_from_before_a_new_column_are_null_in_it(cpu_project):
    allow(cpu_project, 9).configure(export={"mode": "append", "new_columns": "add"})
    cpu_project.add("a", x=[1, 15])
    cpu_project.run()
    cpu_project.add("b", x=[2, 16], y=["p", "q"])
    cpu_project.run()
    replayed(allow(cpu_project, 19))
    assert cpu_project.table().sort_by("x")["y"].to_pylist() == [None, "p", None, "q"]


def test_a_database_gets_the_rows_once(cpu_project, sqlite):
    del cpu_project.sections["export"]
    replayed(two_appends(cpu_project, database=sqlite.url, table="t"))
    for _ in range(2):
        assert sorted(x for (x,) in sqlite.rows("SELECT x FROM t")) == [1, 2, 15, 16]
        assert len(quarantine(cpu_project)) == 2
        cpu_project.run(force=True)


def test_a_downstream_append_takes_the_replayed_rows_once(cpu_project):
    def downstream():
        overrides = {"source.path": "out", "export.path": "next", "validate.expectations": []}
        cpu_project.run(overrides=overrides)
        return sorted(pq.read_table(cpu_project.root / "next")["x"].to_pylist())

    two_appends(cpu_project)
    assert downstream() == [1, 2]
    replayed(cpu_project)
    assert downstream() == [1, 2, 15, 16]
    cpu_project.run(force=True)
    assert downstream() == [1, 2, 15, 16]


@pytest.mark.parametrize("order", [{"order_by": "at"}, {}])
def test_a_merge_never_puts_an_old_row_over_a_newer_one(project, order):
    allow(project, 9).configure(export={"mode": "merge", "keys": ["id"], **order})
    project.add("a", id=[1, 2, 3], at=[1, 1, 1], x=[1, 15, 25])
    project.run()
    project.add("b", id=[3], at=[2], x=[3])
    project.run()
    replayed(allow(project, 19))
    assert published(project) == [1, 3, 15]
    if order:
        replayed(allow(project, 29))
    else:
        with pytest.raises(InputError, match="may be the newer one"):
            replayed(allow(project, 29))
    assert (published(project), len(quarantine(project))) == ([1, 3, 15], int(not order))


INCREASING = {"type": "expect_column_values_to_be_increasing", "kwargs": {"column": "x"}}
UNMATCHED = "SELECT x FROM other LEFT JOIN input USING (x)"


@pytest.mark.parametrize(
    ("sections", "rules", "problem"),
    [
        ({"transform": [{"op": "sql", "query": "SELECT sum(x) x FROM input"}]}, [], "other rows"),
        ({"transform": [{"op": "sql", "query": UNMATCHED}]}, [], "other rows"),
        ({"export": {"mode": "replace_partitions", "partition_by": ["c"]}}, [], "partitions"),
        ({}, [INCREASING], "compares a row"),
    ],
)
def test_what_cannot_be_right_is_refused(cpu_project, sections, rules, problem):
    allow(cpu_project, 9).configure(sources={"other": {"path": "data"}}, **sections)
    cpu_project.add("a", x=[1, 15], c=["p", "q"])
    cpu_project.run()
    with pytest.raises(ConfigError, match=f"{problem}.*--force"):
        replayed(allow(cpu_project, 19, *rules))
    assert len(quarantine(cpu_project)) == 1


def test_each_of_several_outputs_replays_on_its_own(cpu_project):
    doubled = [{"op": "sql", "query": "SELECT 2 * x AS x FROM input"}]
    outputs = {"twice": {"transform": doubled, "export": {"path": "twice"}}}
    allow(cpu_project, 9).configure(outputs=outputs).add("a", x=[1, 15])
    cpu_project.run()
    part = load_pipeline(allow(cpu_project, 19).file).output("twice")
    replay(part, Reporter(), runtime_of(cpu_project.executor))
    assert sorted(pq.read_table(cpu_project.root / "twice")["x"].to_pylist()) == [2, 30]
    assert published(cpu_project) == [1]
