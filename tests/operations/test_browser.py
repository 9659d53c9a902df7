"""Prefect's two real UIs, in headless Chromium."""

import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from spillflow.config.layers import bundled_path
from tests.folders import AT_MOST_9, Folder
from tests.project import CATEGORIFY, NOT_NULL, call
from tests.servers import eventually
from tests.sources.support import write

pytestmark = pytest.mark.browser

QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-first-run"),
]
# Each would be markup, a link or the end of a cell in one of the two UIs' dialects of Markdown.
AWKWARD = [
    "<b>x</b> <img src=x> <!-- &amp; &#95; &lt;",
    "[a](http://h.test/a) ![i](i.png) <http://h.test>",
    "www.h.test a@h.test https://h.test/a_b mailto:a@h.test",
    r"a|b \| \\| `c` ``d",
    "*e* **f** _g_ __h__ a_b_c é_é ~i~ ~~j~~ $k$ [^1]",
]


@pytest.fixture
def page(prefect):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        made = browser.new_page(viewport={"width": 1400, "height": 1000})
        made.set_default_timeout(90_000)
        own = prefect.url.removesuffix("/api")
        made.route(lambda url: not url.startswith(own), lambda route: route.abort())
        yield made
        browser.close()


def press_retry(page):
    """Then leaves the page, whose live graph would take the cores that the run needs."""
    page.get_by_role("button", name="Retry").first.click()
    dialog = page.get_by_role("dialog").or_(page.get_by_role("alertdialog"))
    with page.expect_response("**/set_state"):
        dialog.get_by_role("button", name="Retry").click()
    page.goto("about:blank")


def test_retry_in_the_ui_resumes_a_failed_run(cpu_project, pool, page):
    cpu_project.configure(validate={"expectations": [NOT_NULL]}, transform=[CATEGORIFY])
    cpu_project.add("a", x=[1], c=["p"])
    pool.traps.set("export", "fail")
    run = pool.start(pool.deploy(cpu_project))
    assert pool.prefect.wait(run)["state_type"] == "FAILED"
    pool.wait_until_idle()

    address = f"{pool.prefect.url.removesuffix('/api')}/runs/flow-run/{run}"
    page.goto(address)
    press_retry(page)

    assert pool.prefect.wait(run, "COMPLETED")["run_count"] == 2
    eventually(lambda: pool.prefect.log(run).count("Resuming") == 2, "both stages to resume", 30)
    assert cpu_project.table().to_pydict() == {"x": [1], "c": [3]}
    page.goto(address)
    page.get_by_text("Resuming").first.wait_for(state="attached")
    page.screenshot(path=cpu_project.root / "run.png")


def rows_of_artifact(page, url):
    """The cells' text, once it is sure that the table holds nothing but text."""
    page.goto(url)
    table = page.locator("table").first
    table.locator("tbody td").first.wait_for()
    assert table.locator("a, b, i, em, strong, del, code, img, sup").count() == 0
    rows = table.locator("tbody tr").all()
    return [[cell.strip() for cell in row.locator("td").all_inner_texts()] for row in rows]


def test_artifacts_read_as_plain_text_in_both_uis(cpu_project, prefect, page):
    def not_null(column, **more):
        return NOT_NULL | {"kwargs": {"column": column, **more.pop("kwargs", {})}, **more}

    expectations = [
        not_null("x", kwargs={"mostly": 0.5}),
        not_null("y", severity="warning"),
        not_null("y", severity="info"),
        *map(not_null, AWKWARD),
    ]
    cpu_project.configure(validate={"on_failure": "quarantine", "expectations": expectations})
    cpu_project.add("a", x=[1, None, 3], y=[None, 1, 1], **{name: [1, 2, 3] for name in AWKWARD})
    done = call("spillflow", "run", cpu_project.file, "--json", env=prefect.env)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    run = prefect.last_run(cpu_project.file)
    ids = {
        str(each["key"]).rpartition("-")[2].title(): each["id"]
        for each in prefect.of_run("artifacts", run["id"])
    }

    check, counts = NOT_NULL["type"], "5 of 8 expectations met (1 quarantined, 1 warning, 1 info)"
    for ui, prefix in (("v1", ""), ("v2", "/v2")):
        base, shown = f"{prefect.url.removesuffix('/api')}{prefix}/artifacts/artifact", {}
        for kind in ("Summary", "Timings", "Quality"):
            shown[kind] = rows_of_artifact(page, f"{base}/{ids[kind]}")
            assert ("/v2/" in page.url) == (ui == "v2")
            page.screenshot(path=cpu_project.root / f"{kind}-{ui}.png")
        assert f"{counts}. Rows quarantined: 1." in page.locator("body").inner_text()
        assert shown["Quality"] == [
            ["quarantined", f"{check}(x)", "1 of 3 rows unexpected"],
            ["warning", f"{check}(y)", "1 of 3 rows unexpected"],
            ["info", f"{check}(y) #2", "1 of 3 rows unexpected"],
            *(["passed", f"{check}({name})", "0 of 3 rows unexpected"] for name in AWKWARD),
        ]
        facts = dict(shown["Summary"])
        assert (facts["Quality"], facts["Report"]) == (counts, summary["report"])
        assert facts["Rows"] == "3 in, 1 quarantined, 2 out"
        assert dict(shown["Timings"]) == {k: f"{s:.2f} s" for k, s in summary["timings"].items()}


def test_a_deployed_folder_shows_its_graph_and_resumes_on_retry(tmp_path, pool, page):
    folder = Folder(tmp_path / "shop").chain(validate={"expectations": [AT_MOST_9]})
    folder.pipeline("other", "data", vars={"region": "eu"}, run={"overridable": ["vars.region"]})
    folder.pipeline("mart", "out/clean", run={"overridable": []}).add("data/a", x=[1, 15])
    prefect, site = pool.prefect, pool.prefect.url.removesuffix("/api")
    assert call("spillflow", "deploy", folder.root, env=prefect.env).returncode == 0
    deployment = prefect.get("/deployments/name/spillflow/shop")
    assert "- clean reads out/raw, and writes out/clean (overwrite)." in deployment["description"]
    run = pool.start(deployment, parameters={"vars": {"region": "us"}, "force": True})
    assert "1 failed, 1 blocked, 2 published" in prefect.wait(run)["name"], prefect.log(run)
    pool.wait_until_idle()

    def look(path, text, name):
        page.goto(site + path)
        page.get_by_text(text).first.wait_for()
        page.wait_for_timeout(2000)
        page.screenshot(path=tmp_path / f"{name}.png")

    look("/runs", "1 failed, 1 blocked, 2 published", "runs")
    look("/artifacts", "failed, rows: 2 in, 0 out", "artifacts")
    look(f"/runs/flow-run/{run}", "expected: max_value 9", "failed")
    folder.pipeline("clean", "out/raw")
    press_retry(page)
    assert "2 published, 2 up to date" in prefect.wait(run, "COMPLETED")["name"]
    assert folder.column("mart") == [1, 15]
    shown = prefect.of_run("artifacts", run)
    assert [each["data"] for each in shown if each["type"] == "progress"] == [100]
    assert not [each for each in shown if "failed" in str(each["description"]).lower()]
    look(f"/runs/flow-run/{run}", "2 published, 2 up to date", "retried")
    page.get_by_text("Artifacts", exact=True).last.click()
    page.get_by_text("Earlier attempt, no longer current").first.wait_for()


def test_the_example_project_runs_by_deployment_and_by_retry(tmp_path, pool, page):
    prefect, lake = pool.prefect, tmp_path / "lake"
    in_the_way = write(lake / "features" / "notes.txt", "not an output")
    flags = ["--profile", "dev", "--var", f"lake={lake}"]
    done = call("spillflow", "deploy", bundled_path("projects", "flights"), *flags, env=prefect.env)
    assert done.returncode == 0, done.stderr
    started = call("prefect", "deployment", "run", "spillflow/flights", env=prefect.env)
    run = re.search(r"UUID: (\S+)", started.stdout)[1]
    assert "1 failed, 3 published" in prefect.wait(run)["name"], prefect.log(run)
    pool.wait_until_idle()

    in_the_way.unlink()
    page.goto(f"{prefect.url.removesuffix('/api')}/runs/flow-run/{run}")
    press_retry(page)
    assert "1 published, 3 up to date" in prefect.wait(run, "COMPLETED")["name"]
    flights = pq.read_table(lake / "marts" / "carriers")["flights"]
    assert sum(flights.to_pylist()) == pq.read_table(lake / "clean").num_rows == 27_004 - 521


def test_a_report_fits_a_phone_and_links_to_its_results(cpu_project, page):
    cpu_project.configure(validate={"on_failure": "quarantine", "expectations": [AT_MOST_9]})
    cpu_project.add("a", x=[1, 15])
    report = Path(cpu_project.run().report)
    page.unroute_all()
    page.route(lambda url: not url.startswith("file:"), lambda route: route.abort())
    page.set_viewport_size({"width": 390, "height": 1400})
    page.goto(report.as_uri())
    page.screenshot(path=cpu_project.root / "report.png")
    for text in ("1 of 2 rows unexpected", "expected: max_value 9", "a.parquet, row 1"):
        box = page.locator("#quality").get_by_text(text).bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 390
    page.get_by_role("link", name="Data Docs").click()
    page.wait_for_url("**/validations/**")
    assert "1 unexpected values found" in page.locator("body").inner_text()
