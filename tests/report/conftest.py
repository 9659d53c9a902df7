import pytest

from tests.quality.support import Project


@pytest.fixture
def project(tmp_path, executor):
    return Project(tmp_path, executor)
