"""What a pass over the data has learned."""

import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from spillflow.backend import Column, Frame, FrameContainer
from spillflow.backend.rows import POSITION
from spillflow.memory.spillable import (
    SpillableHandle,
    has_host_store,
    make_spillable,
    nested_pin_scope,
    reserve,
    unspill,
)

_T = TypeVar("_T")
_PIECE = "+"
_INDEX_TO_TABLE = 3  # about the bytes of a hash table for each byte of its keys and their values


class Tables(FrameContainer):
    """Named frames that stay on the workers, and the indexes that tasks build over them."""

    def __init__(self, frames: Mapping[str, Frame | SpillableHandle] | None = None) -> None:
        self.by_name = dict(frames or {})
        self._derived: dict[Hashable, Any] = {}
        self._pieces: dict[str, Tables] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, (self.by_name,)

    def __getitem__(self, name: str) -> Frame:
        frame: Frame = unspill(self.by_name[name])
        return frame

    def __sizeof__(self) -> int:
        return sum(each.__sizeof__() for each in self.by_name.values())

    @classmethod
    def in_pieces(cls, name: str, pieces: Sequence[Frame | SpillableHandle]) -> "Tables":
        """One table as several frames, one after the other, which spill on their own."""
        return cls({f"{name}{_PIECE}{i}" if i else name: each for i, each in enumerate(pieces)})

    @classmethod
    def joined(cls, parts: Sequence[Mapping[str, Frame | SpillableHandle]]) -> "Tables":
        """Several tables, of each of which every part has one piece."""
        tables = (cls.in_pieces(name, [part[name] for part in parts]) for name in parts[0])
        return cls({name: piece for each in tables for name, piece in each.by_name.items()})

    @classmethod
    def loaded(cls, names: Collection[str], load: Callable[[str], Frame]) -> "Tables":
        """The tables of those names. If one is in pieces, only one is on the device at a time."""
        if not (has_host_store() or any(_PIECE in name for name in names)):
            return cls({name: load(name) for name in names})
        frames = {}
        for name in names:
            with nested_pin_scope():
                frames[name] = make_spillable(load(name))
        return cls(frames)

    def spillable(self) -> "Tables":
        """On a CPU worker, these with frames that a task fetches only while it reads them.

        So a task can apply more fitted state than the worker's memory holds.
        """
        return (
            Tables({n: make_spillable(each) for n, each in self.by_name.items()})
            if has_host_store()
            else self
        )

    @property
    def spills_apart(self) -> bool:
        """Whether some frame spills on its own, and so should be read in a `nested_pin_scope`."""
        return any(isinstance(each, SpillableHandle) for each in self.by_name.values())

    def piece(self, name: str) -> "Tables":
        """One frame, for `derived`. On a GPU no index lasts, since all would not fit."""
        alone = Tables({name: self.by_name[name]})
        return self._pieces.setdefault(name, alone) if has_host_store() else alone

    def pieces(self, name: str) -> list[str]:
        """The names of a table's frames, in order."""
        return [each for each in self.by_name if each.partition(_PIECE)[0] == name]

    def take(self, name: str, rows: Column) -> Frame:
        """Those rows of a table, counted through its pieces; null for a row that it lacks."""
        taken: dict[str, Column] = {}
        for piece in self.pieces(name):
            with nested_pin_scope():
                frame = self[piece]
                inside = rows.compare(">=", 0) & rows.compare("<", frame.rows)
                here = frame.take(rows.where(inside).cast_unchecked(POSITION)).columns
                taken = {n: here[n].where(inside, c) for n, c in taken.items()} or dict(here)
                rows = rows.arithmetic("-", frame.rows)
        return Frame(rows.backend, taken, len(rows))

    def frames(self) -> Iterable[Frame]:
        return [each for each in self.by_name.values() if isinstance(each, Frame)]

    def derived(self, key: Hashable, build: Callable[[], _T]) -> _T:
        """`build()`, called once on each worker. It is dropped when the tables move or spill.

        A CPU worker that has no room to keep it builds it for each use.
        """
        with self._lock:
            if key not in self._derived and self._may_keep_index():
                self._derived[key] = build()
            if key in self._derived:
                built: _T = self._derived[key]
                return built
        return build()

    def _may_keep_index(self) -> bool:
        if not (has_host_store() and self.spills_apart):
            return True
        return reserve(self, _INDEX_TO_TABLE * self.__sizeof__())


class State(FrameContainer):
    """Small `params`, which must be JSON, and any large `tables`."""

    def __init__(self, params: Mapping[str, Any], tables: Tables | None = None) -> None:
        self.params = dict(params)
        self.tables = tables or Tables()

    def frames(self) -> Iterable[Frame]:
        return self.tables.frames()

    def __sizeof__(self) -> int:
        return self.tables.__sizeof__()
