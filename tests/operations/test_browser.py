"""Prefect's two real UIs, in headless Chromium."""

import json
import shutil

import pytest

from tests.project import CATEGORIFY, NOT_NULL, call
from tests.servers import eventually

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


def test_retry_in_the_ui_resumes_a_failed_run(cpu_project, pool, page):
    cpu_project.configure(validate={"expectations": [NOT_NULL]}, transform=[CATEGORIFY])
    cpu_project.add("a", x=[1], c=["p"])
    pool.traps.set("export", "fail")
    run = pool.start(pool.deploy(cpu_project))
    assert pool.prefect.wait(run)["state_type"] == "FAILED"
    pool.wait_until_idle()

    page.goto(f"{pool.prefect.url.removesuffix('/api')}/runs/flow-run/{run}")
    page.get_by_role("button", name="Retry").first.click()
    page.get_by_role("dialog").or_(page.get_by_role("alertdialog")).get_by_role(
        "button", name="Retry"
    ).click()

    assert pool.prefect.wait(run, "COMPLETED")["run_count"] == 2
    eventually(lambda: pool.prefect.log(run).count("Resuming") == 2, "both stages to resume", 30)
    assert cpu_project.table().to_pydict() == {"x": [1], "c": [3]}
    page.reload()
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
    ids = {each["description"]: each["id"] for each in prefect.of_run("artifacts", run["id"])}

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
