"""What a pass over the data has learned."""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from spillflow.backend import Frame, Resident

_T = TypeVar("_T")


class Tables(Resident):
    """Named frames that stay on the workers, and the indexes that tasks build over them."""

    def __init__(self, frames: Mapping[str, Frame] | None = None) -> None:
        self.by_name = dict(frames or {})
        self._derived: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, (self.by_name,)

    def __getitem__(self, name: str) -> Frame:
        return self.by_name[name]

    def frames(self) -> Iterable[Frame]:
        return self.by_name.values()

    def derived(self, key: Hashable, build: Callable[[], _T]) -> _T:
        """`build()`, called once on each worker. It is dropped when the tables move or spill."""
        with self._lock:
            if key not in self._derived:
                self._derived[key] = build()
            built: _T = self._derived[key]
            return built


class State(Resident):
    """Small `params`, which must be JSON, and any large `tables`."""

    def __init__(self, params: Mapping[str, Any], tables: Tables | None = None) -> None:
        self.params = dict(params)
        self.tables = tables or Tables()

    def frames(self) -> Iterable[Frame]:
        return self.tables.frames()
