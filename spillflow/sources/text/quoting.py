"""Telling whether the quotes in tab-separated text enclose fields, or are part of them.

Many programs write such files with no quoting at all, since their values hold no tabs.
"""

import csv
import enum
import itertools
import re
from collections import Counter
from collections.abc import Sequence

from spillflow.sources.text.rewriting import STAND_IN

JOINED_ROWS = "joined rows"
OFTEN_UNQUOTED = ("\t", "|", "\x01", STAND_IN)

_QUOTED_FIELD = re.compile(r'"(?:[^"]|"")*"')


class QuoteStyle(enum.Enum):
    """What the quotes in a file's first lines are."""

    ENCLOSING = enum.auto()
    LITERAL = enum.auto()
    UNKNOWN = enum.auto()


def joins_whole_rows(record: str, delimiter: str, width: int) -> bool:
    """Whether a record has several lines, each of which would be a row if quotes were text."""
    lines = [line for line in re.split(r"[\r\n]", record) if line]
    return len(lines) > 1 and all(line.count(delimiter) == width - 1 for line in lines)


def detect_quote_style(lines: Sequence[str], delimiter: str) -> QuoteStyle:
    """What the `"` are in these lines, which end with their breaks."""
    if not any('"' in line for line in lines):
        return QuoteStyle.UNKNOWN
    widths = Counter(line.count(delimiter) + 1 for line in lines if line.strip())
    width = max(widths, key=lambda width: (widths[width], width))
    table = list(itertools.dropwhile(lambda line: line.count(delimiter) + 1 != width, lines))
    rows = [line.rstrip("\r\n").split(delimiter) for line in table if line.strip()]
    if all(map(_QUOTED_FIELD.fullmatch, rows[0])):
        return QuoteStyle.ENCLOSING
    if width == 1 or any(len(row) != width for row in rows):
        return QuoteStyle.ENCLOSING if _needs_quotes(lines, delimiter) else QuoteStyle.UNKNOWN
    opened = [cell for row in rows for cell in row if cell.startswith('"')]
    closed = list(filter(_QUOTED_FIELD.fullmatch, opened))
    if any('""' in cell[1:-1] for cell in closed) or len(closed) > len(rows) / 2:
        return QuoteStyle.ENCLOSING
    try:
        records = list(csv.reader(table, delimiter=delimiter, strict=True))
    except csv.Error:
        return QuoteStyle.LITERAL if len(closed) < len(opened) else QuoteStyle.UNKNOWN
    # A writer that quotes would have quoted a field with a quote inside it, such as 12" single.
    is_bare = any('"' in cell[1:] and not cell.startswith('"') for row in rows for cell in row)
    one_line_each = len(records) == len(table) and len(closed) == len(opened)
    return QuoteStyle.LITERAL if closed and is_bare and one_line_each else QuoteStyle.UNKNOWN


def _needs_quotes(lines: Sequence[str], delimiter: str) -> bool:
    """Whether, before any broken quote, some field holds what only quotes could keep in it."""
    reader, start = csv.reader(lines, delimiter=delimiter, strict=True), 0
    try:
        for cells in reader:
            record, start = "".join(lines[start : reader.line_num]), reader.line_num
            holds = any(mark in cell for cell in cells for mark in (delimiter, "\n", "\r"))
            if holds and not joins_whole_rows(record, delimiter, len(cells)):
                return True
    except csv.Error:
        return False
    return False
