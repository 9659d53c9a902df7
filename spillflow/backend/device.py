"""The memory and the launches that `row_parser` and `segments` need of a GPU."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from spillflow.backend.column import Column

Buffer = Any
"""Device memory, whose address is `ptr`."""


class Buffers(NamedTuple):
    """A column's values or offsets, its validity bits, and the bytes of its strings."""

    values: Buffer
    mask: Buffer = None
    chars: Buffer = None


class Device(ABC):
    """Where the kernels run. All work is queued in order, and only `fetch` waits for it."""

    @abstractmethod
    def allocate(self, sizes: Sequence[int]) -> list[Buffer]:
        """Aligned buffers of so many bytes."""

    @abstractmethod
    def zeros(self, count: int) -> Buffer:
        """So many int32 zeros."""

    @abstractmethod
    def running_sums(self, counts: Buffer, count: int) -> Buffer:
        """For each int32, the sum of those before it."""

    @abstractmethod
    def send(self, target: Buffer, data: bytes) -> None:
        """Copies host bytes."""

    @abstractmethod
    def fetch(self, address: int, count: int) -> list[int]:
        """The int32 values there."""

    @abstractmethod
    def launch(self, file: str, name: str, threads: int, *arguments: int) -> None:
        """Runs a kernel whose arguments are all 64 bits wide."""

    @abstractmethod
    def address(self, data: Column) -> int:
        """That of a column's values."""

    @abstractmethod
    def column(
        self, kind: pa.DataType, rows: int, nulls: int, buffers: Buffers, inner: Sequence[Column]
    ) -> Column:
        """A column over filled buffers. A boolean, and a value of the null type, takes a byte."""
