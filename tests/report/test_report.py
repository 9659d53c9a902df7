"""The report and Data Docs of runs that publish, and of runs that fail."""

import datetime as dt
import html
import json
import logging
import math
import re
from collections import Counter
from decimal import Decimal
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from spillflow.core.errors import InputError, QualityError
from spillflow.engine import Executor
from spillflow.quality.data_docs import build_data_docs
from spillflow.quality.gate import ExpectationOutcome, GateReport
from spillflow.quality.profile import Profile
from spillflow.quality.results import load_results, save_results
from tests.quality.support import expect, rules_for, verdicts
from tests.quality.test_differential import SAMPLES
from tests.support import logged

POSITIVE = expect("column_values_to_be_between", "fare", min_value=0)
MARKUP = '<blink title="x">&amp;</blink>'


class Page(HTMLParser):
    """A page's elements, the addresses that they name, and the text of each section."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self._parts, self._section = set(), [], {}, None
        self._text = []
        self.source = path.read_text("utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._section = dict(attributes).get("id", self._section)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self._text.append(data)
        self._parts.setdefault(self._section, []).append(data)

    @property
    def text(self):
        return " ".join(" ".join(self._text).split())

    def __getitem__(self, section):
        return " ".join(" ".join(self._parts[section]).split())


def results_page(folder):
    (path,) = (folder / "data_docs" / "validations").rglob("*.html")
    return Page(path)


def report_in(message):
    return Path(re.search(r"The report is (.*report\.html)", str(message))[1])


@pytest.fixture
def trips(project):
    project.add("a", {"fare": [1.0, -2.5, 4.0, None], "kind": ["cab", "cab", "bus", "cab"]})
    return project


def test_a_published_run(trips):
    validate = {"on_failure": "quarantine", "expectations": [POSITIVE]}
    summary = trips.run(validate, transform=[{"op": "categorify", "columns": ["kind"]}])
    page = Page(Path(summary.report))
    assert page.source == Page(trips.side / "report.html").source
    assert page["rows"].startswith("Rows in 4 Quarantined 1 Rows out 3 Expectations met 0 of 1")
    assert "1 expectation on failure: quarantine" in page["graph"]
    assert "categorify kind" in page["graph"]
    assert "between(fare) 1 of 4 rows unexpected -2.5" in page["quality"]
    assert all(stage in page["timeline"] for stage in ("ingest", "validate", "export", "publish"))
    assert "Host memory: peak" in page["timeline"]
    assert ("GPU memory" in page["timeline"]) == (trips.executor.backend == "gpu")
    assert "fare float64 1 (25%) -2.5 4 0.833333 3.2532" in page["columns"]
    assert "'cab' 75%" in page["columns"]

    (results,) = page.addresses
    assert results.startswith("data_docs/validations/")
    assert "script" not in page.tags
    assert "url(" not in page.source
    assert "-2.5" in results_page(trips.side).source
    assert len(pd.read_parquet(trips.output)) == 3
    assert not list(trips.side.rglob("*.parquet"))


def test_a_failed_gate_leaves_real_results_beside_the_output(trips):
    from great_expectations.core import ExpectationSuiteValidationResult

    with pytest.raises(QualityError) as caught:
        trips.run({"expectations": [POSITIVE, expect("column_values_to_not_be_null", "kind")]})
    page = Page(report_in(caught.value))
    assert page.source == Page(trips.failed / "report.html").source
    assert "1 of 4 rows unexpected, such as -2.5" in page["error"]
    assert ", failed" in page["timeline"]
    results = load_results(trips.failed / "validation.json")
    assert isinstance(results, ExpectationSuiteValidationResult)
    assert results.get_max_severity_failure().value == "critical"
    assert results.statistics["success_percent"] == 50
    assert "Failed" in results_page(trips.failed).source

    trips.run({})
    assert not trips.failed.exists()


def test_any_other_failure_has_a_report_too(trips, monkeypatch):
    with pytest.raises(InputError, match=r"(?s)cannot be converted.*report\.html"):
        trips.run({}, transform=[{"op": "cast", "columns": ["fare"], "dtype": "uint8"}])
    monkeypatch.setattr("spillflow.runtime.Execution.fit", None)
    with pytest.raises(TypeError) as caught:
        trips.run({"profile": False})
    assert "TypeError" in Page(report_in(caught.value.__notes__[0]))["error"]


def test_a_failed_runs_report_stays_its_own(trips, monkeypatch):
    monkeypatch.setattr("spillflow.report.record.MOST_FAILURES_KEPT", 2)

    def fail(dtype):
        with pytest.raises(InputError) as caught:
            trips.run({}, transform=[{"op": "cast", "columns": ["fare"], "dtype": dtype}])
        return report_in(caught.value)

    first, second = fail("uint8"), fail("uint16")
    trips.run({})
    assert "uint8" in Page(first)["error"]
    assert "uint16" in Page(second)["error"]
    third = fail("uint32")
    assert [each.exists() for each in (first, second, third)] == [False, True, True]


def test_a_report_that_cannot_be_written_does_not_fail_the_run(trips, monkeypatch, caplog):
    monkeypatch.setattr("spillflow.report.record.render_report", None)
    summary = trips.run({})
    assert (summary.status, summary.report) == ("published", None)
    assert "The report could not be completed" in caplog.text


def test_names_and_values_stay_text(project):
    project.add(MARKUP.replace("/", ""), {MARKUP: [MARKUP, MARKUP, "b"], "n": [1, 2, 3]})
    cases = [
        expect("column_values_to_be_in_set", MARKUP, value_set=["b"]),
        expect("column_distinct_values_to_be_in_set", MARKUP, value_set=["b"]),
        expect("column_most_common_value_to_be_in_set", MARKUP, value_set=["b"]),
        expect("column_pair_values_to_be_equal", column_A=MARKUP, column_B="n"),
        expect("table_columns_to_match_set", column_set=["n"]),
        expect("column_max_to_be_between", MARKUP),
        expect("column_min_to_be_between", MARKUP),
    ]
    steps = [{"op": "categorify", "columns": [MARKUP]}]
    with pytest.raises(QualityError):
        project.run({"expectations": cases}, name='a.b "c"', transform=steps)
    page = Page(project.failed / "report.html")
    assert all(MARKUP in page[section] for section in ("error", "graph", "quality", "columns"))
    pages = list(project.failed.rglob("*.html"))
    assert len(pages) == 4
    assert [path.name for path in pages if "blink" in Page(path).tags] == []
    assert html.escape(MARKUP) in results_page(project.failed).source


def test_descriptions_notes_and_arguments_stay_text(project, caplog):
    prose = f"{MARKUP} **b** [a](javascript:x) ![i](//h/i) $column $$ \\* {{{{ 7*7 }}}} http://h/p"
    value = f"{MARKUP} $column \ufdd1"
    project.add("a", {"operator": [value, value], MARKUP: ["a", "a"], "n": [1, 2]})
    described = {"description": prose, "notes": prose, "meta": {"notes": prose}}
    cases = [
        expect("column_values_to_not_be_null", "n") | described,
        expect("column_values_to_be_unique", "n") | {"notes": [prose, prose]},
        expect("column_values_to_match_regex", "operator", regex=f"(?<!{MARKUP})$$x"),
        expect("compound_columns_to_be_unique", column_list=["operator", MARKUP]),
        expect("column_values_to_be_null", "n", row_condition=f"operator != '{MARKUP}'"),
        expect("column_kl_divergence_to_be_less_than", "operator", threshold=0.1,
               partition_object={"values": [value, "</script><blink>"], "weights": [0.5, 0.5]}),
    ]  # fmt: skip
    drift = [{"check": "null_share", "columns": ["*"], "max_change": 0.1}]
    project.run({"drift": drift})
    summary = project.run({"expectations": cases, "drift": drift, "on_failure": "warn"})
    docs = Path(summary.report).parent / "data_docs"
    pages = {path.relative_to(docs).parts[0]: Page(path) for path in docs.rglob("*.html")}
    for page in pages.values():
        assert "blink" not in page.tags
        assert not {"javascript:x", "//h/i", "http://h/p"} & set(page.addresses)
    assert pages["expectations"].text.count(prose) == 4
    assert prose in pages["validations"].text
    assert f"(?<!{MARKUP})$$x" in pages["validations"].text
    assert f"{MARKUP} $column \ufffd" in pages["validations"].text
    assert logged(caplog, "spillflow", "great_expectations", level=logging.ERROR) == []
    project.executor.notes()


def statuses_in_data_docs(folder):
    cells = re.findall(r"(?s)<tr>\s*<td [^>]*-cell-\d+-1\".*?</td>", results_page(folder).source)
    texts = (re.sub(r"<[^>]*>|\u274c|\u2705", "", cell).split() for cell in cells if "fa-" in cell)
    return Counter(words[0] for words in texts)


def test_every_page_tells_the_same_statuses_and_counts(project):
    rows = ["n,kind", "1,a", "2,a", "-3,a", "4,", "5,a,extra", "6,a"]
    (project.folder / "in" / "a.csv").write_text("\n".join(rows) + "\n")
    filled = expect("column_values_to_not_be_null", "kind")
    validate = {
        "on_failure": "quarantine",
        "expectations": [
            expect("column_values_to_be_between", "n", min_value=0, mostly=0.5),
            filled | {"severity": "warning"},
            filled | {"severity": "info"},
            expect("column_values_to_not_be_null", "n"),
        ],
        "drift": [{"check": "row_count", "max_change": 1}],
        "output": {"expectations": [expect("column_values_to_not_be_null", "n")]},
    }
    source = {"path": "in", "on_malformed": "quarantine"}
    summary = project.run(validate, source=source)
    statuses = {"quarantined": 1, "warning": 1, "info": 1, "passed": 2}
    assert (summary.statuses, summary.rows.quarantined) == (statuses, 2)
    assert "2 of 5 expectations met (1 quarantined, 1 warning, 1 info)" in str(summary)
    assert "[info] expect_column_values_to_not_be_null(kind) #2: 1 of" in " ".join(summary.warnings)
    folder = Path(summary.report).parent
    page, docs = Page(folder / "report.html"), results_page(folder).text
    assert "Quarantined 2 Rows out 4 Expectations met 2 of 5" in page["rows"]
    assert "4 expectations on failure: quarantine quarantine 2 rows set aside" in page["graph"]
    assert "1 expectation of the output" in page["graph"]
    assert Counter(re.findall(r'<td><span class="tag \w+">(\w+)', page.source)) == statuses
    assert statuses_in_data_docs(folder) == statuses
    assert "Evaluated Expectations 5 Successful Expectations 2" in docs
    assert "Rows Quarantined 2" in docs

    with pytest.raises(QualityError):
        project.run(validate | {"max_quarantined": 0.1}, source=source)
    page = Page(project.failed / "report.html")
    assert "Quarantined 2 Rows out \u2013 Expectations met 2 of 6" in page["rows"]
    assert "6 expectations" in page["graph"]
    assert statuses_in_data_docs(project.failed) == statuses | {"failed": 1}
    project.executor.notes()


def test_a_closed_gate_claims_no_quarantine(trips):
    too_few = expect("table_row_count_to_be_between", min_value=9)
    with pytest.raises(QualityError):
        trips.run({"on_failure": "quarantine", "expectations": [POSITIVE, too_few]})
    page = Page(trips.failed / "report.html")
    assert "Quarantined 0" in page["rows"]
    assert "quarantined" not in page["quality"]


def test_data_docs_render_every_kind_of_result(tmp_path, caplog):
    data, cases = SAMPLES["nulls and NaN"]
    cases = [*{case["type"]: case for case in reversed(cases)}.values(), cases[-1]]
    cases.append(expect("column_values_to_be_null", "x", row_condition="n > 1 & s == 'a'"))
    found = verdicts(Executor("cpu"), cases, data)
    save_results(tmp_path / "results.json", "all", rules_for(cases, data), found)
    saved = json.loads((tmp_path / "results.json").read_text())
    assert load_results(tmp_path / "results.json").to_json_dict() == saved
    outcomes = [
        ExpectationOutcome(expectation="", success=v.success, blocking=False, finding="")
        for v in found
    ]
    files = {"validation.json": tmp_path / "results.json"}
    build_data_docs("all", files, GateReport(outcomes=outcomes), tmp_path / "data_docs")
    marks = re.findall(
        r"fa-check-circle text-success|fa-times text-danger", results_page(tmp_path).source
    )
    assert len(marks) == len(cases) + 1  # one is the whole suite's
    assert logged(caplog, "spillflow", "great_expectations", level=logging.ERROR) == []


@pytest.mark.parametrize(
    ("validate", "whole"),
    [({}, False), ({"profile": True}, True), ({"expectations": [POSITIVE]}, True)],
)
def test_a_large_source_gets_no_pass_only_for_its_profile(project, monkeypatch, validate, whole):
    monkeypatch.setattr("spillflow.quality.profile._SMALL_BYTES", 100)
    monkeypatch.setattr("spillflow.pipeline.session.FIRST_ROWS", 10)
    monkeypatch.setattr("spillflow.report.record.build_data_docs", lambda *_: None)
    project.add("a", {"fare": [*range(99), 4321]})
    page = Page(Path(project.run(validate).report)).source
    assert ("4321" in page, "the first 10 rows" in page) == (whole, not whole)
    assert (Profile.load(project.side) is not None) == whole


def test_secrets_stay_out_of_the_report(project, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-real-key")
    project.add("a", {"x": [1]})

    def quoting(*_):
        raise RuntimeError("refused not-a-real-key")

    monkeypatch.setattr("spillflow.runtime.Execution.fit", quoting)
    with pytest.raises(RuntimeError):
        project.run({})
    assert "refused ***" in Page(project.failed / "report.html")["error"]


def test_the_profile_covers_every_row_and_type(project):
    project.executor.part_size = 100
    columns = {
        "n": [1, 2, None, 9],
        "wild": [math.inf, -1.7e308, 1.7e308, math.nan],
        "at": pa.array([0, 2**60, None, 1], pa.timestamp("us")),
        "day": [dt.date(2024, 1, 1), None, None, dt.date(2024, 5, 6)],
        "price": [Decimal("1.5")] * 4,
        "flag": [True, True, False, None],
        "raw": [b"\xff", b"\xff", None, b""],
        "tags": [[1], [], None, None],
        "nothing": pa.nulls(4),
    }
    project.add("a", columns, row_group_size=1)
    assert project.run({}).report
    profile = Profile.load(project.side)
    found = {column.name: column for column in profile.columns}
    assert [column.missing for column in profile.columns] == [1, 1, 1, 2, 0, 1, 1, 2, 4]
    assert (found["n"].lowest, found["n"].highest, found["n"].mean) == ("1", "9", 4)
    assert found["n"].std == pytest.approx(19**0.5)
    assert found["n"].histogram == [1, 1, 0, 0, 0, 0, 0, 0, 1]
    assert (found["wild"].highest, found["wild"].mean) == ("inf", None)
    assert (found["day"].lowest, found["day"].highest) == ("2024-01-01", "2024-05-06")
    assert found["flag"].common[0] == ("True", pytest.approx(2 / 3))
    assert json.loads((project.side / "profile.json").read_text())["format_version"] == 1
    project.executor.notes()


def test_a_source_without_rows(project):
    project.add("a", {"fare": pa.array([], pa.float64())})
    project.run({"expectations": [POSITIVE], "max_quarantined": 0})
    assert Page(project.side / "report.html")["rows"].startswith("Rows in 0 Quarantined 0")
