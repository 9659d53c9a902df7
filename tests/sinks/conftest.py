import pytest

from tests.sinks.support import Output

ON_S3 = [pytest.param(each, marks=pytest.mark.ops) for each in ("s3", "delta on s3")]


def _output(request, project):
    parent = request.getfixturevalue("bucket") if "s3" in request.param else project.root
    return Output(project, f"{parent}/out", "delta" in request.param)


@pytest.fixture(params=["folder", "delta", *ON_S3])
def output(request, cpu_project):
    return _output(request, cpu_project)


@pytest.fixture(params=ON_S3)
def remote(request, cpu_project):
    return _output(request, cpu_project)


@pytest.fixture
def delta(cpu_project):
    return Output(cpu_project, str(cpu_project.output), True)
