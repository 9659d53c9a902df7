"""Dask's dashboard, loaded at its first visit, since importing Bokeh delays every run otherwise."""

from typing import Any

from tornado import web


def add_dashboard(scheduler: Any) -> None:
    """For a scheduler that was made with `dashboard=False`. It serves its other pages already."""
    applications = scheduler.http_application.applications

    class FirstVisit(web.RequestHandler):
        def get(self) -> None:
            from distributed.dashboard.scheduler import connect

            if stand_in in applications:
                applications.remove(stand_in)
                connect(scheduler.http_application, scheduler.http_server, scheduler)
            # Two leading slashes would name another host.
            self.redirect("/" + (self.request.uri or "").lstrip("/\\"))

    stand_in = web.Application([(".*", FirstVisit)])
    scheduler.http_application.add_application(stand_in)
