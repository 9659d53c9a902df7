"""Outputs on an S3 that is busy, loses answers, limits credentials, and has a second writer."""

import logging
import threading
import uuid
from urllib.parse import parse_qs

import fsspec
import pytest

pytest.importorskip("moto")

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.test import Client
from werkzeug.wrappers import Request, Response

from spillflow.core.errors import ConfigError
from spillflow.pipeline.retries import is_transient
from spillflow.sinks.base import CommitError, ConflictError
from spillflow.sinks.delta import sink as delta_sink
from tests.sinks.support import Output, on_another_machine


class Store:
    """moto, behind `intercept(request, forward)`, which gives the response."""

    def __init__(self):
        self._s3 = DomainDispatcherApplication(create_backend_app)
        self.intercept = lambda request, forward: forward()
        self.server = make_server("127.0.0.1", 0, Request.application(self._handle), threaded=True)
        self.url, self.bucket = f"http://127.0.0.1:{self.server.port}", uuid.uuid4().hex
        Client(self._s3).put(f"/{self.bucket}", base_url=self.url)

    def _handle(self, request):
        return self.intercept(request, lambda: Response.from_app(self._s3, request.environ))

    def on_commits(self, handle, times=1):
        left = [times]

        def intercept(request, forward):
            commits = "/_delta_log/0" in request.path or "out/_spillflow/manifest" in request.path
            if request.method != "PUT" or not commits or not left[0]:
                return forward()
            left[0] -= 1
            return handle(request, forward)

        self.intercept = intercept


def failure(request, status, code):
    request.get_data()
    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status)


@pytest.fixture
def store(monkeypatch):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    made = Store()
    settings = {"ENDPOINT_URL": made.url, "ACCESS_KEY_ID": "ambient", "SECRET_ACCESS_KEY": "test"}
    for name, value in (
        settings | {"REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    ).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    threading.Thread(target=made.server.serve_forever, args=[0.01], daemon=True).start()
    yield made
    made.server.shutdown()


@pytest.fixture(params=["parquet", "delta"])
def output(request, store, cpu_project):
    cpu_project.configure(export={"mode": "append"})
    return Output(cpu_project, f"s3://{store.bucket}/team/out", request.param == "delta")


@pytest.mark.parametrize("earlier", [[], [0]], ids=["first version", "second version"])
def test_of_two_commits_in_flight_one_wins(output, store, earlier):
    if earlier:
        output.publish("earlier", *earlier)

    def let_another_win(_, forward):
        with on_another_machine(output.project.root):
            output.project.configure(source={"path": "data/b.parquet"})
            output.publish("b", 2)
        return forward()

    store.on_commits(let_another_win)
    with pytest.raises(ConflictError, match="Another writer committed"):
        output.publish("a", 1)
    assert (output.rows(), len(output.data_files())) == ([*earlier, 2], len(earlier) + 1)
    output.project.configure(source={"path": "data"}).run()
    assert output.rows() == [*earlier, 1, 2]


@pytest.mark.parametrize("lands", [False, True], ids=["refused", "answer lost"])
def test_a_commit_that_meets_a_503_is_made_once(output, store, lands):
    output.publish("a", 1)

    def busy(request, forward):
        if lands:
            forward()
            return Response("<Error><Code>SlowDown</Code></Error>", 503)
        return failure(request, 503, "SlowDown")

    store.on_commits(busy)
    assert (output.publish("b", 2).version, output.rows()) == (2, [1, 2])


def test_a_store_that_stays_busy_is_worth_a_retry_and_keeps_the_files_in_doubt(
    cpu_project, store, monkeypatch
):
    options = delta_sink.delta_storage_options
    monkeypatch.setattr(
        delta_sink, "delta_storage_options", lambda *a: options(*a) | {"max_retries": "0"}
    )
    output = Output(cpu_project, f"s3://{store.bucket}/out", True)
    store.on_commits(lambda request, _: failure(request, 503, "SlowDown"))
    with pytest.raises(CommitError, match="not known whether version 1") as raised:
        output.publish("a", 1)
    assert (is_transient(raised.value), len(output.data_files())) == (True, 1)
    cpu_project.run()
    assert (output.rows(), len(output.data_files())) == ([1], 1)


def allowing_only(store, prefix, key):
    def intercept(request, forward):
        name = request.path.removeprefix(f"/{store.bucket}").lstrip("/")
        name = name or parse_qs(request.query_string.decode()).get("prefix", [""])[0]
        if name.startswith(prefix) and f"Credential={key}/" in request.headers["Authorization"]:
            return forward()
        return failure(request, 403, "AccessDenied")

    return intercept


@pytest.mark.parametrize("given", ["keys", "client_kwargs", "profile"])
def test_options_reach_every_library_and_may_be_scoped_to_a_prefix(
    output, store, monkeypatch, given
):
    profiles = output.project.root / "credentials"
    profiles.write_text("[team]\naws_access_key_id = scoped\naws_secret_access_key = test\n")
    key, secret = {"env": "TEAM_KEY"}, {"env": "AWS_SECRET_ACCESS_KEY"}
    options = {
        "keys": {"key": key, "secret": secret},
        "client_kwargs": {
            "client_kwargs": {"aws_access_key_id": key, "aws_secret_access_key": secret}
        },
        "profile": {"profile": "team"},
    }[given]
    output.project.configure(export={"storage_options": options | {"endpoint_url": store.url}})
    open_to_all = store.intercept
    store.intercept = allowing_only(store, "team/out/" if output.delta else "team/", "scoped")
    with monkeypatch.context() as patch:
        patch.setenv("TEAM_KEY", "scoped")
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(profiles))
        patch.setenv("AWS_ENDPOINT_URL", f"{store.url}/not-this")
        output.publish("a", 1)
        assert output.publish("b", 2).report
    store.intercept = open_to_all
    assert output.rows() == [1, 2]


def test_denied_access_is_named(output, store):
    store.intercept = allowing_only(store, "elsewhere/", "ambient")
    with pytest.raises(ConfigError, match=r"Access to s3://.*/team/out.* is denied"):
        output.publish("a", 1)


def test_a_store_without_conditional_writes_is_named(cpu_project, store):
    output = Output(cpu_project, f"s3://{store.bucket}/out", False)
    store.on_commits(lambda request, _: failure(request, 501, "NotImplemented"))
    assert "no conditional writes" in output.publish("a", 1).warnings[-1]
    assert output.rows() == [1]
