"""The real Prefect UI, in headless Chromium."""

import shutil

import pytest

from tests.project import CATEGORIFY, NOT_NULL
from tests.servers import eventually

pytestmark = pytest.mark.browser

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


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
