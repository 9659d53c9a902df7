import httpx
from distributed import LocalCluster

from spillflow.cluster.dashboard import add_dashboard


def test_the_dashboard_comes_up_at_its_first_visit():
    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=0, host="127.0.0.1", **options) as cluster:
        add_dashboard(cluster.scheduler)
        with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as browser:
            page = browser.get(cluster.dashboard_link)
            assert (page.status_code, "Bokeh" in page.text) == (200, True)
            assert browser.get(cluster.dashboard_link + "-nothing").status_code == 404
