"""Backends as fixtures, so that one test body runs on the CPU and on the GPU."""

from pathlib import Path

import pytest

from spillflow import telemetry
from spillflow.backend import get_backend
from spillflow.engine import Executor
from tests.support import has_gpu

telemetry.turn_off()


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail, rather than skip, where there is no GPU"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)("needs a GPU")


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend_name(request):
    return request.param


@pytest.fixture(scope="session")
def backend(backend_name):
    return get_backend(backend_name)


@pytest.fixture
def executor(backend_name):
    """Runs tasks in this process.

    Work that leaves the GPU for the host leaves a note, and a note that the test did not take
    with `executor.notes()` fails it.
    """
    made = Executor(backend_name)
    yield made
    assert made.notes() == []


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data that lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return folder
