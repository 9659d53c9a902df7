"""What a run leaves in its history, and sends to an OpenLineage collector."""

import contextlib
import datetime as dt
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from spillflow.cli import main
from spillflow.core.errors import SpillflowError
from spillflow.pipeline.column_lineage import column_lineage
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import Idle, make_plan
from spillflow.pipeline.session import run_pipeline
from spillflow.pipeline.tracking import RunTracker
from spillflow.report.progress import Reporter
from tests.folders import AT_MOST_9
from tests.servers import free_port
from tests.support import runtime_of


def tracked(project, **loading):
    def stages(run):
        tracker.watch(run)
        run.ingest(), run.validate(), run.transform(), run.export()

    tracker = RunTracker(load_pipeline(project.file, **loading), Reporter(), "a-flow-run")
    with contextlib.suppress(SpillflowError), tracker:
        if not isinstance(plan := make_plan(tracker.pipeline), Idle):
            tracker.begin(plan)
        tracker.finish(run_pipeline(plan, runtime_of(project.executor), stages=stages))
    return tracker.summary


def history(project, capsys, *flags):
    assert main(["history", str(project.file), "--json", *flags]) == 0
    entries = json.loads(capsys.readouterr().out)
    return [(e["status"], e["rows"] and e["rows"]["read"], e["version"]) for e in entries]


def test_every_outcome_is_listed_once_and_so_are_runs_that_left_no_entry(cpu_project, capsys):
    assert history(cpu_project, capsys) == []
    tracked(cpu_project.configure(validate={"expectations": [AT_MOST_9]}))
    for run in (tracked, lambda project: project.run()):
        cpu_project.add("a", x=[1, 15, 2])
        with contextlib.suppress(SpillflowError):
            run(cpu_project)
        cpu_project.add("a", x=[1])
        run(cpu_project)
    assert tracked(cpu_project).headline() == "up to date, rows: 0 new, 1 in version 2"
    assert history(cpu_project, capsys) == [
        ("failed", 0, None),
        ("failed", 3, None),
        ("published", 1, 1),
        ("failed", None, None),
        ("published", 1, 2),
        ("up to date", 0, 2),
    ]
    assert main(["history", str(cpu_project.file)]) == 0
    assert f"Unmet: {AT_MOST_9['type']}(x)" in capsys.readouterr().out.splitlines()[2]


def test_a_run_whose_process_is_gone_was_interrupted(cpu_project, capsys):
    cpu_project.add("a", x=[1])
    plan = cpu_project.plan()
    RunTracker(plan.pipeline, Reporter()).begin(plan)
    assert history(cpu_project, capsys) == [("running", None, None)]
    (file,) = (plan.destination.home / "history").iterdir()
    file.write_text(json.dumps(json.loads(file.read_text()) | {"pid": 2**22 + 1}))
    assert history(cpu_project, capsys) == [("interrupted", None, None)]


def test_each_output_has_a_history_over_all_its_dates(cpu_project, capsys):
    cpu_project.configure(outputs={"daily": {"export": {"path": "days/{{ date }}/rows"}}})
    cpu_project.add("a", x=[1])
    for day in (1, 2):
        tracked(cpu_project, date=dt.datetime(2025, 3, day))
    assert history(cpu_project, capsys, "--output", "daily") == [("published", 1, 1)] * 2
    assert history(cpu_project, capsys, "--output", "export")[1] == ("up to date", 0, 1)
    for command in ("history", "replay", "rollback"):
        assert main([command, str(cpu_project.file)]) == 2
        assert "Choose with --output: `export`, `daily`" in capsys.readouterr().err
    assert main(["scale", str(cpu_project.file)]) == 2
    assert "has `outputs`" in capsys.readouterr().err


@pytest.fixture
def events(monkeypatch):
    pytest.importorskip("openlineage.client")
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/api/v1/lineage"
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(201)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("OPENLINEAGE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield received
        server.shutdown()


def test_events_have_schemas_counts_lineage_and_gate_results(cpu_project, events):
    query = "SELECT x + y AS total FROM input WHERE z > 0"
    cpu_project.configure(
        validate={"on_failure": "quarantine", "expectations": [AT_MOST_9]},
        transform=[{"op": "sql", "query": query}],
    ).add("a", x=[1, 15], y=[1, 1], z=[1, 1])
    tracked(cpu_project)
    tracked(cpu_project.configure(validate={"on_failure": "fail"}))
    assert [each["eventType"] for each in events] == ["START", "COMPLETE", "START", "FAIL"]
    assert events[0]["run"]["runId"] == events[1]["run"]["runId"] != events[2]["run"]["runId"]
    (source,), (output,) = events[1]["inputs"], events[1]["outputs"]
    assert (source["name"], output["name"]) == (
        str(cpu_project.root / "data"),
        str(cpu_project.output),
    )
    assert [field["name"] for field in source["facets"]["schema"]["fields"]] == ["x", "y", "z"]
    assert source["inputFacets"]["inputStatistics"]["rowCount"] == 2
    (check,) = source["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert (check["assertion"], check["column"], check["success"]) == (
        AT_MOST_9["type"],
        "x",
        False,
    )
    assert output["outputFacets"]["outputStatistics"]["rowCount"] == 1
    lineage = output["facets"]["columnLineage"]
    assert [each["field"] for each in lineage["fields"]["total"]["inputFields"]] == ["x", "y"]
    assert [each["field"] for each in lineage["dataset"]] == ["z"]
    assert "quality gate" in events[3]["run"]["facets"]["errorMessage"]["message"]


def test_a_collector_that_is_down_fails_no_run(cpu_project, monkeypatch, caplog):
    monkeypatch.setenv("OPENLINEAGE_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    cpu_project.add("a", x=[1])
    assert tracked(cpu_project).status == "published"
    assert "An OpenLineage event could not be sent" in caplog.text


def sql(query):
    return [{"op": "sql", "query": query}]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            [{"op": "join", "source": "s", "on": ["k"]}, {"op": "select", "columns": ["a", "v"]}],
            {"a": "source.a", "v": "sources.s.v"},
        ),
        (
            sql("SELECT v AS w, sum(a) AS n, max(b) AS m FROM input JOIN s USING (k) GROUP BY v"),
            {"w": "sources.s.v", "n": "source.a", "m": "source.b"},
        ),
        (sql("SELECT a FROM input UNION ALL SELECT v FROM s"), {"a": "source.a sources.s.v"}),
    ],
)
def test_columns_are_followed_through_joins_groups_and_unions(cpu_project, steps, expected):
    cpu_project.add("a", k=[1], a=[1], b=[1])
    cpu_project.add("s", k=[1], v=[1])
    sources = {"s": {"path": "data/s.parquet"}}
    cpu_project.configure(source={"path": "data/a.parquet"}, sources=sources, transform=steps)
    found = column_lineage(cpu_project.plan().query).columns
    assert {
        n: " ".join(f"{o.source}.{o.column}" for o in own) for n, own in found.items()
    } == expected
