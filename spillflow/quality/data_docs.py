"""Great Expectations' own site, built from a run's saved results and its gate's report."""

import html
import json
import re
import string
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from spillflow.config.secrets import redact
from spillflow.quality.base import CheckResult
from spillflow.quality.findings import describe_result
from spillflow.quality.gate import ExpectationOutcome, GateReport
from spillflow.quality.gx import parse_expectation
from spillflow.quality.gx_process import call_gx
from spillflow.quality.gx_site import build_site
from spillflow.quality.results import OUTPUT_RESULTS_FILE, RESULTS_FILE

DATA_DOCS_FOLDER = "data_docs"

# Great Expectations escapes text in some parts of a page, and in others reads it as HTML, Markdown
# or a template. So it is given Unicode's 32 noncharacters in place of ASCII's 32 punctuation marks,
# and the finished pages get the marks back, escaped. Values keep the marks that it has to parse.
_STAND_INS = {mark: chr(0xFDD0 + i) for i, mark in enumerate(string.punctuation)}
_RESERVED = dict.fromkeys(_STAND_INS.values(), "\N{REPLACEMENT CHARACTER}")
_HIDE_IN_PROSE = str.maketrans(_RESERVED | _STAND_INS)
_HIDE_IN_VALUES = str.maketrans(_RESERVED | {mark: _STAND_INS[mark] for mark in "<>&\"'$"})
_REVEAL = str.maketrans({stand_in: html.escape(mark) for mark, stand_in in _STAND_INS.items()})
_COMPARISONS = ("<", "<=", ">", ">=")


def build_data_docs(name: str, files: Mapping[str, Path], gate: GateReport, site: Path) -> None:
    """One page of results with a row for each of the gate's outcomes, and one of their suite.

    `files` has the run's files of results, by name.
    """
    # The name becomes a file's, and a dot in it a folder.
    named = {"suite_name": re.sub(r"[^\w-]+", "-", name)}
    call_gx(build_site, _suite_result(files, gate) | named, site)
    pages = {page: page.read_text("utf-8") for page in site.rglob("*.html")}
    for page, text in pages.items():
        page.write_text(text.translate(_REVEAL), "utf-8")
    # The site comes with 4 MB of fonts and pictures, of which its pages use two.
    for asset in list((site / "static").rglob("*.*")):
        if not any(asset.name in text for text in pages.values()):
            asset.unlink()


def result_page(site: Path) -> str | None:
    """A link to the run's results, from beside the site, whose index needs the internet."""
    page = next((site / "validations").rglob("*.html"), None)
    return quote(page.relative_to(site.parent).as_posix()) if page else None


def _suite_result(files: Mapping[str, Path], gate: GateReport) -> dict[str, Any]:
    """The source's and the output's results as one, judged as the gate judged them."""
    places = {False: RESULTS_FILE, True: OUTPUT_RESULTS_FILE}
    saved = {
        side: json.loads(files[file].read_bytes()) for side, file in places.items() if file in files
    }
    rows = {side: deque(saved[side]["results"] if side in saved else ()) for side in places}
    suite, total = next(iter(saved.values())), len(gate.outcomes)
    suite["results"] = [
        _shown(rows[o.of_output].popleft() if rows[o.of_output] else _result_of_limit(o), o)
        for o in gate.outcomes
    ]
    suite["success"] = "failed" not in gate.counts
    suite["statistics"] = {
        "evaluated_expectations": total,
        "successful_expectations": gate.met,
        "unsuccessful_expectations": total - gate.met,
        "success_percent": gate.met / total * 100,
    }
    unmet = [[f"Status: {status}", n] for status, n in gate.counts.items() if status != "passed"]
    suite["meta"]["counts"] = [*unmet, ["Rows Quarantined", f"{gate.set_aside:,}"]]
    return dict(suite)


def _result_of_limit(outcome: ExpectationOutcome) -> dict[str, Any]:
    """`max_quarantined` is the gate's own check, so no file has its result."""
    described = {"description": outcome.expectation}
    parsed = call_gx(parse_expectation, "expect_table_row_count_to_be_between", {}, described)
    observed = outcome.finding.partition("\n")[0]
    return {"expectation_config": parsed.stored, "result": {"observed_value": observed}}


def _shown(result: Mapping[str, Any], outcome: ExpectationOutcome) -> dict[str, Any]:
    config = result["expectation_config"]
    prose = {k: _hidden(config[k], _HIDE_IN_PROSE) for k in ("description", "notes") if k in config}
    kwargs = _hidden(config["kwargs"], _HIDE_IN_VALUES)
    return {
        **result,
        "success": outcome.status == "passed",
        "meta": {"status": outcome.status + " (output)" * outcome.of_output},
        "result": _hidden(_renderable(result["result"]), _HIDE_IN_VALUES),
        "expectation_config": {**config, **prose, "kwargs": kwargs, "meta": {}},
    }


def _hidden(value: Any, table: Mapping[int, str]) -> Any:
    if isinstance(value, dict):
        return {
            _hidden(k, table): v if k == "operator" and v in _COMPARISONS else _hidden(v, table)
            for k, v in value.items()
        }
    if isinstance(value, list | tuple):
        return [_hidden(item, table) for item in value]
    return redact(value).translate(table) if isinstance(value, str) else value


def _renderable(result: dict[str, Any]) -> dict[str, Any]:
    """The pages can show neither counts of distinct values nor an absent column, except so."""
    counts = "unexpected_count" in result or "missing_count" in result
    if (counts and "element_count" not in result) or "error" in result.get("details", {}):
        return {"observed_value": describe_result(CheckResult(False, result))}
    return result
