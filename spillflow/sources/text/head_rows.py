"""The first rows of a CSV file, parsed on the host under a dialect that is being tried."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from spillflow.sources.text.escapes import BACKSLASH
from spillflow.sources.text.records import Punctuation

MOST_ROWS = 200
_COMMENT = ("#", "%", "//", "```")
# An escape whose backslash `csv` would drop, although it does not just make a character plain.
_LETTER_ESCAPE = re.compile(r"(\\\\)|\\(?=\w)")


@dataclass(frozen=True)
class Row:
    """A record, on the lines from `first_line` up to `next_line`, which count from 0."""

    cells: list[str]
    first_line: int
    next_line: int

    @property
    def filled(self) -> int:
        """How many cells hold more than spaces."""
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def is_blank(self) -> bool:
        """Whether it has no text and no separator."""
        return len(self.cells) < 2 and not self.filled

    @property
    def is_comment(self) -> bool:
        """Whether it starts with a comment sign that is not part of a value, as in `#ff0000`."""
        if not self.cells or not self.cells[0].startswith(_COMMENT):
            return False
        return len(self.cells) == 1 or not self.cells[0].lstrip("#%/`")[:1].strip()


def parse_rows(
    lines: Sequence[str], first: int, punctuation: Punctuation, is_whole: bool
) -> list[Row]:
    """The rows from line `first` on, less a last one that the end of the head may have cut."""
    rest: Iterable[str] = itertools.islice(lines, first, None)
    if punctuation.escaped:
        rest = (_LETTER_ESCAPE.sub(lambda _: 2 * BACKSLASH, line) for line in rest)
    reader = csv.reader(
        rest,
        escapechar=BACKSLASH if punctuation.escaped else None,
        delimiter=punctuation.delimiter,
        quotechar=punctuation.quote or None,
        quoting=csv.QUOTE_MINIMAL if punctuation.quote else csv.QUOTE_NONE,
        skipinitialspace=punctuation.trim,
    )
    rows: list[Row] = []
    try:
        for cells in itertools.islice(reader, MOST_ROWS):
            start = rows[-1].next_line if rows else first
            rows.append(Row(list(map(punctuation.restored, cells)), start, first + reader.line_num))
    except csv.Error:  # A field past the module's limit; the rows before it are enough.
        return rows
    cut_short = not is_whole and len(rows) > 1 and rows[-1].next_line == len(lines)
    return rows[:-1] if cut_short else rows


def usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of fields, and the share of rows that have it."""
    body = [row for row in rows if not row.is_blank]
    body = [row for row in body if not row.is_comment] or body
    counts = Counter(len(row.cells) for row in body)
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    return width, counts[width] / max(1, len(body))
