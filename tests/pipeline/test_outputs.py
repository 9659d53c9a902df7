"""Several outputs from one read, and side sources with gates and steps of their own."""

import json

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from spillflow import Workflow
from spillflow.core.errors import ConfigError, InputError, QualityError, SpillflowError
from spillflow.ops.joins import matching
from spillflow.pipeline.describe import describe_plan
from spillflow.sinks.base import Sink
from spillflow.sources.columnar.reader import ColumnarReader
from tests.project import CATEGORIFY, NOT_NULL

ROWS = {"x": [1, 2, None, 4], "c": [*"pqpp"], "unused": [0] * 4}
TOTALS = [{"op": "aggregate", "by": "c", "aggregates": {"total": "sum(x)"}}]
LARGE = [{"op": "filter", "where": "x > 1"}, {"op": "select", "columns": "x"}]
QUARANTINE = {"on_failure": "quarantine", "expectations": [NOT_NULL]}


def output(name, steps=(), **more):
    export = {"path": f"outs/{name}", **more.pop("export", {})}
    return {name: {"transform": list(steps), "export": export, **more}}


def several(project, **sections):
    project.add("a", **ROWS)
    return project.configure(outputs=output("totals", TOTALS) | output("large", LARGE), **sections)


def read(project, name):
    return ds.dataset(project.root / "outs" / name).to_table().to_pydict()


def with_side(project, **more):
    pq.write_table(pa.table({"c": [*"pqr"], "x": [10, None, 30]}), project.root / "side.parquet")
    return project.configure(sources={"side": {"path": "side.parquet", **more}})


def calls_of(monkeypatch, owner, name):
    seen, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: seen.append(given) or function(*given))
    return seen


def test_each_output_has_the_shared_steps_and_its_own(project):
    summary = several(project, validate=QUARANTINE, transform=[CATEGORIFY]).run()
    assert project.table().to_pydict() == {"x": [1, 2, 4], "c": [3, 4, 3], "unused": [0] * 3}
    assert read(project, "totals") == {"c": [3, 4], "total": [5, 2]}
    assert read(project, "large") == {"x": [2, 4]}
    rows = {
        name: (each.rows.quarantined, each.rows.written) for name, each in summary.outputs.items()
    }
    assert rows == {"export": (1, 3), "totals": (1, 2), "large": (1, 2)}
    assert "totals    published, 4 rows in, 1 quarantined, 2 out" in str(summary)
    assert list((project.root / "outs/large/_spillflow/quarantine").iterdir())
    served = Workflow.load(project.root / "outs/totals").transform(pa.table({"x": [7], "c": ["q"]}))
    assert served.to_pydict() == {"c": [4], "total": [7]}
    assert project.run().status == "up to date"


def test_the_source_is_decoded_once_and_the_shared_steps_run_once(project, monkeypatch):
    del project.sections["export"]
    join = {"op": "join", "source": "side", "on": "c", "prefix": "side_"}
    with_side(several(project, transform=[join], validate={"profile": False}))
    project.configure(outputs=output("sides", [{"op": "select", "columns": "side_x"}]))
    plan = project.plan()
    assert describe_plan(plan).count("Branch") == 3
    decoded = calls_of(monkeypatch, ColumnarReader, "__call__")
    joined = calls_of(monkeypatch, matching.Matcher, "joined")
    monkeypatch.setattr(type(plan.members[0].source), "head", lambda *_: pa.table({}))
    project.run()
    assert (sorted(sorted(names) for _, _, names in decoded), len(joined)) == ([["c", "x"]] * 2, 1)
    assert read(project, "sides") == {"side_x": [10, None, 10, 10]}


@pytest.mark.parametrize("fault", ["gate", "step"])
def test_nothing_is_published_unless_every_output_can_be(project, fault):
    cast = [{"op": "cast", "columns": "c", "dtype": "int64"}]
    last = (
        output("last", cast)
        if fault == "step"
        else output("last", validate={"expectations": [NOT_NULL]})
    )
    with pytest.raises(InputError if fault == "step" else QualityError):
        several(project).configure(outputs=last).run()
    assert not project.output.exists()
    assert not list((project.root / "outs").glob("[!.]*"))
    assert not list(project.root.rglob("part-*"))


def test_the_next_run_completes_a_publishing_that_stopped(project, monkeypatch):
    several(project, export={"mode": "append"}).configure(
        outputs=output("large", LARGE, export={"mode": "append"})
    )
    publish = Sink.publish

    def failing(self, *arguments):
        if self.path.endswith("large"):
            raise OSError(28, "No space left on device")
        return publish(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Sink, "publish", failing)
        with pytest.raises(
            SpillflowError, match=r"Published `export`, `totals`\. The next run completes `large`"
        ):
            project.run()
    project.add("b", x=[9], c=["q"], unused=[0])
    project.run()
    assert project.column("x") == [1, 2, None, 4, 9]
    assert read(project, "large") == {"x": [2, 4, 9]}
    assert read(project, "totals")["total"] == [5, 11]


def test_only_the_output_that_changed_runs_again(cpu_project):
    several(cpu_project).run()
    summary = cpu_project.configure(outputs=output("large", LARGE[:1])).run()
    assert [each.status for each in summary.outputs.values()] == ["up to date"] * 2 + ["published"]


@pytest.mark.parametrize(
    ("outputs", "said"),
    [
        (
            output("o", [{"op": "log", "columns": "nope"}]),
            r"outputs\.o\.transform\.0\.columns: No column",
        ),
        (
            output("o", [{"op": "log", "columns": "x", "bas": 2}]),
            r"outputs\.o\.transform\.0\.bas: There is no",
        ),
        (output("o", export={"partition_by": ["nope"]}), r"outputs\.o\.export\.partition_by"),
        (output("o", export={"path": "outs/large/inside"}), "Overlaps the output `large`"),
        (output("o", export={"storage_options": {"key": "abc"}}), "cannot be written in place"),
        (output("export"), "cannot be the name"),
    ],
)
def test_a_mistake_is_placed_in_its_output(cpu_project, outputs, said):
    with pytest.raises(ConfigError, match=said):
        several(cpu_project, transform=[CATEGORIFY]).configure(outputs=outputs).plan().check()


@pytest.mark.parametrize("place", ["outputs.large", "sources.side"])
def test_an_override_adds_no_code_there_either(cpu_project, place):
    step = {"op": "python", "function": "os:getcwd", "columns": ["x"], "outputs": {"y": "int64"}}
    with pytest.raises(ConfigError, match="Only the pipeline file"):
        with_side(several(cpu_project)).plan(overrides={f"{place}.transform": [step]})


def test_a_side_source_has_its_own_gate_and_steps_and_union_adds_it_by_name(project):
    steps = [{"op": "derive", "expressions": {"x": "x / 4", "late": "true"}}]
    with_side(project, validate=QUARANTINE, transform=steps).add("a", x=[1, None], c=[*"ab"])
    summary = project.configure(transform=[{"op": "union", "sources": ["side"]}]).run()
    expected = {"x": [1.0, None, 2.5, 7.5], "c": [*"abpr"], "late": [None, None, True, True]}
    assert project.table().to_pydict() == expected
    assert (summary.rows.read, summary.rows.quarantined) == (2, 0)
    assert any("1 of the 3 rows of `side` were set aside" in each for each in summary.warnings)
    (aside,) = (project.output / "_spillflow/sources.side/quarantine").iterdir()
    assert pq.read_table(aside)["c"].to_pylist() == ["q"]
    loaded = Workflow.load(project.output, sources={"side": pa.table({"c": ["z"], "x": [8]})})
    assert loaded.transform(pa.table({"x": [1], "c": ["a"]}))["x"].to_pylist() == [1.0, 2.0]


def test_a_side_source_s_gate_closes_the_run(project):
    with_side(project, validate={"expectations": [NOT_NULL]}).add("a", c=["p"])
    with pytest.raises(QualityError, match="side: "):
        project.configure(transform=[{"op": "join", "source": "side", "on": "c"}]).run()
    assert not project.output.exists()


def test_a_query_without_source_keeps_its_table_s_gate_and_steps(cpu_project):
    del cpu_project.sections["source"]
    with_side(cpu_project, validate=QUARANTINE, transform=[{"op": "filter", "where": "c <> 'r'"}])
    cpu_project.configure(transform=[{"op": "sql", "query": "SELECT c FROM side"}]).run()
    assert cpu_project.column("c") == ["p"]
    assert (
        json.loads((cpu_project.output / "_spillflow/manifest.json").read_text())["rows"][
            "quarantined"
        ]
        == 1
    )


@pytest.mark.parametrize(
    ("side", "sections", "said"),
    [
        ({"transform": [CATEGORIFY]}, {}, r"sources\.side\.transform\.0: `categorify` is fitted"),
        (
            {"transform": [{"op": "drop", "columns": "z"}]},
            {},
            r"sources\.side\.transform\.0\.columns",
        ),
        ({"dtypes": {"x": "string"}}, {}, "`x` is int64 so far, and string in `side`"),
        ({}, {"export": {"mode": "append"}}, "every append would add their rows again"),
    ],
)
def test_what_a_side_source_or_a_union_cannot_do_is_refused(cpu_project, side, sections, said):
    with_side(cpu_project, **side).add("a", **ROWS)
    with pytest.raises(ConfigError, match=said):
        cpu_project.configure(
            transform=[{"op": "union", "sources": "side"}], **sections
        ).plan().check()
