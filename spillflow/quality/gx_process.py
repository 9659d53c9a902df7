"""Where Great Expectations runs: in a helper process if a command has started one, or else here.

It takes seconds to import, which the helper spends beside the command's own start.
"""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeVar

from spillflow.core import telemetry
from spillflow.core.helper_process import HelperProcess

_T = TypeVar("_T")
_CHECKS = ("expectations", "suite", "project", "drift")
# Great Expectations imports these if they are installed, for data sources that nothing here uses.
_UNUSED = ("sqlalchemy", "boto3", "botocore", "pyspark")
_helper: HelperProcess | None = None
_meanwhile: list[Callable[[], object]] = []


def preload_gx(section: Any) -> None:
    """Starts the helper if this `validate` section, not yet validated, has a use for it."""
    global _helper
    # Custom expectations are classes in this process, which needs the library itself for them.
    if _helper or not isinstance(section, Mapping) or section.get("modules"):
        return
    suites = (each for each in (section, section.get("output")) if isinstance(each, Mapping))
    if any(suite.get(key) for suite in suites for key in _CHECKS):
        _helper = HelperProcess("Great Expectations", _import_gx)


def has_helper() -> bool:
    """Whether `call_gx` leaves this process free."""
    return _helper is not None


@contextmanager
def while_gx_imports(work: Callable[[], object]) -> Iterator[None]:
    """If this block comes to wait for the helper, it does `work` first."""
    _meanwhile.append(work)
    try:
        yield
    finally:
        _meanwhile.clear()


def call_gx(function: Callable[..., _T], *arguments: Any) -> _T:
    """Calls a function of `quality.gx` or `quality.gx_site`, which take and give plain values."""
    if _helper is None:
        return function(*arguments)
    while _meanwhile:
        _meanwhile.pop()()
    return _helper.call(function, *arguments)


def _import_gx() -> None:
    telemetry.disable_telemetry()
    sys.modules.update(dict.fromkeys(_UNUSED))  # type: ignore[arg-type]
    importlib.import_module("scipy").stats = _imported_on_first_use("scipy.stats")  # type: ignore[attr-defined]
    _imported_on_first_use("altair")
    importlib.import_module("great_expectations")


def _imported_on_first_use(name: str) -> ModuleType:
    """`importlib`'s lazy loader would load it at the next `import` statement."""

    def attribute(key: str) -> Any:
        if key.startswith("__"):
            raise AttributeError(key)
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]
        return getattr(importlib.import_module(name), key)

    stand_in = sys.modules[name] = ModuleType(name)
    vars(stand_in)["__getattr__"] = attribute
    return stand_in
