import pytest

from spillflow.engine import Executor
from tests.quality.support import Project


@pytest.fixture
def project(tmp_path, executor):
    return Project(tmp_path, executor)


@pytest.fixture
def cpu_project(tmp_path):
    return Project(tmp_path, Executor("cpu"))


@pytest.fixture(autouse=True)
def _without_data_docs(monkeypatch):
    """They take longer than the runs themselves, and the report's tests cover them."""
    monkeypatch.setattr("spillflow.report.record.build_data_docs", lambda *_: None)
