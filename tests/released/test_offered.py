"""What each release offered is still there. `RELEASE.json` lists it, and is never rewritten."""

import inspect
import json
import pkgutil
from pathlib import Path

import pytest

from spillflow.cli import main


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.json")), ids=lambda path: path.stem)
def offered(request):
    return json.loads(request.param.read_text())


def assert_takes(function, arguments):
    """In `arguments`, `=` marks a default, and those after `*` go by name only."""
    signature, names = inspect.signature(function), [each.rstrip("=") for each in arguments]
    by_position = names[: names.index("*")] if "*" in names else names
    assert set(names) - {"*"} <= set(signature.parameters), function
    assert list(signature.bind_partial(*by_position).arguments) == by_position, function
    signature.bind(**{each: None for each in arguments if each != "*" and not each.endswith("=")})


def test_python_names_and_their_arguments(offered):
    for path, arguments in offered["names"].items():
        found = pkgutil.resolve_name(path)
        if arguments is not None:
            assert_takes(found, arguments)


def test_flows_and_their_parameters(offered):
    for entrypoint, was in offered["flows"].items():
        flow = pkgutil.resolve_name(":".join(entrypoint.rsplit(".", 1)))
        assert flow.name == was["name"]
        assert_takes(flow.fn, was["parameters"])


def test_commands_and_their_flags(offered, capsys):
    for words, flags in offered["commands"].items():
        with pytest.raises(SystemExit):
            main([*words.split(), "--help"])
        shown = capsys.readouterr().out.replace(",", " ").split()
        assert set(flags) <= set(shown), words
