from spillflow.config.reference import render
from tests.project import REPOSITORY


def test_the_reference_is_current():
    assert (REPOSITORY / "docs" / "config.md").read_text() == render(), "run `make docs`"


def test_every_key_is_described():
    assert "|  |\n" not in render()
