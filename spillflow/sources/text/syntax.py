"""What a line-based format must do with a block of whole records."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.sources.prior_inference import PriorInference
from spillflow.sources.text.content import Content
from spillflow.sources.text.records import Punctuation
from spillflow.sources.text.window import TextSource

EMPTY_ROWS, REPEATED_HEADERS = "empty rows", "repeated headers"


@dataclass(frozen=True)
class TextFile:
    """File `index` of a source. Its rows begin at offset `start`, after `lines_before` lines.

    Files with the same `layout` can be read end to end as one. `punctuation` tells how quotes
    hold line breaks. Any rows at the end of the file that have only `filler` bytes are no data.
    """

    index: int
    container: TextSource
    start: int
    lines_before: int
    layout: Any
    punctuation: Punctuation
    filler: bytes


@dataclass(frozen=True)
class MalformedRow:
    """A malformed row, on line `line` of its block from 0. `advice` ends the error message."""

    line: int
    reason: str
    advice: str
    raw: str


@dataclass(frozen=True)
class CheckedBlock:
    """What a block holds: its records, good rows, lines, bad rows, and evidence of types.

    Starts are byte offsets. If `unclosed`, the block ends inside quotes. `counts` has the
    `EMPTY_ROWS`, which hold only separators, the `REPEATED_HEADERS`, and the syntax's own.
    `frame` has the good rows, if they were asked for and have the expected types.
    """

    record_starts: Column
    row_starts: Column
    lines: int
    bad_rows: Sequence[MalformedRow]
    evidence: Any
    unclosed: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    frame: Frame | None = None


class Checker(ABC):
    """Checks blocks on the workers, with what the sample has shown."""

    most_bytes = sys.maxsize
    """A larger block gets only `check_quickly`, and is cut up if that gives nothing."""

    @abstractmethod
    def check_quickly(
        self, backend: Backend, data: Content, layout: Any, names: Collection[str] = ()
    ) -> CheckedBlock | None:
        """`check`, if the backend has a kernel for whole rows and that accepts them all."""

    @abstractmethod
    def check(
        self, backend: Backend, data: Content, layout: Any, names: Collection[str] = ()
    ) -> CheckedBlock:
        """Goes through every row of a block of UTF-8, and decodes the named columns meanwhile."""

    @abstractmethod
    def expecting(self, decoder: "Decoder") -> "Checker":
        """One that first tries the types of `decoder`, and gives the frames that it would."""


class Decoder(ABC):
    """Decodes checked blocks on the workers, into their final types."""

    @abstractmethod
    def decode(
        self, backend: Backend, data: Content, layout: Any, names: Sequence[str], plain: bool
    ) -> Frame:
        """Those of the named columns that the block has, without its malformed rows.

        A `plain` block is known to have none, and to need no other special care.
        """

    @abstractmethod
    def agrees_with(self, other: "Decoder") -> bool:
        """Whether both give the same frame for a block that fits both."""


@dataclass(frozen=True)
class InferredTypes:
    """The columns' types by some evidence, how to decode them, and the guesses behind that.

    `prior` is for the next append. `undecided` stops a run if no more evidence is to come.
    """

    types: Mapping[str, Any]
    decoder: Decoder
    guesses: Sequence[str]
    prior: PriorInference = field(default_factory=PriorInference)
    undecided: Sequence[str] = ()


class Syntax(ABC):
    """One line-based format, as the scan sees it once it has read the files' heads."""

    files: Sequence[TextFile]
    guesses: Sequence[str]
    name: str

    @abstractmethod
    def checker(self, samples: Sequence[tuple[TextFile, bytes]]) -> Checker:
        """Learns from the first rows of some files."""

    @abstractmethod
    def typing(self, evidence: Sequence[tuple[TextFile, Any]]) -> InferredTypes:
        """Settles the types by the evidence of some blocks."""

    def located(self, evidence: Any, place: Callable[[int], str]) -> Any:
        """A block's evidence, in which `place` has put each line of the block into words."""
        return evidence

    def review(self, counts: Sequence[tuple[TextFile, Counter[str]]]) -> list[str]:
        """Remarks on what was counted in some blocks. Raises if it shows a misreading."""
        return []

    def confirm_rows(self, text: TextFile, rows: int) -> None:  # noqa: B027
        """Raises if the whole file has that many rows, good or malformed, and says otherwise."""

    def annotated(self, schema: pa.Schema) -> pa.Schema:
        """The schema, with what the files say of their columns as metadata."""
        return schema

    def is_plain(self, evidence: Any, typing: InferredTypes) -> bool:
        """Whether a block with that evidence, and no bad rows, can take the fast path."""
        return True
