"""Guessing a CSV file's delimiter, title lines and header from its first lines."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spillflow.config.source import SourceConfig
from spillflow.errors import ConfigError, InputError
from spillflow.io.files import shown
from spillflow.io.schema import listed, require_few_columns
from spillflow.io.text.encoding import Head
from spillflow.io.text.records import Punctuation
from spillflow.io.values.guess import NULL_MARKERS, example

# Where two fit equally well the rarer one wins: commas also occur inside numbers and names.
_DELIMITERS = ("\t", ";", "|", "\x01", ",")
_DELIMITER_NAMES = {"\t": "tab", " ": "space"}
_SEP_LINE = re.compile(r'"?sep=([^\r\n])"?[\r\n]')
_COMMENT = ("#", "%", "//", "```")
_YEAR = re.compile(r"(?:1[89]|20|21)[0-9]{2}(?:\W.*)?")
_HEX_ID = re.compile(r"[0-9a-f]{8,}")
_MOST_ROWS = 200
_VOTING_ROWS = 20

LooksTyped = Callable[[str], bool]


@dataclass(frozen=True)
class Dialect:
    """All that decoding a file's rows needs.

    `names` has one name for each field of a row; the last `spare` of them had none in the file,
    and are columns only if they hold values. If `all_quoted`, then `""` is how null is written.
    The first fields are integers from 1 up to their `limits`.
    """

    punctuation: Punctuation
    names: tuple[str, ...]
    spare: int = 0
    all_quoted: bool = False
    limits: tuple[int, ...] = ()


@dataclass(frozen=True)
class Sniffed:
    """A file's dialect, and the text and the number of lines that come before its rows."""

    dialect: Dialect
    preamble: str
    lines: int
    has_header: bool
    guesses: Sequence[str]


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    first_line: int
    next_line: int

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def is_blank(self) -> bool:
        return len(self.cells) < 2 and not self.filled

    @property
    def is_comment(self) -> bool:
        """Whether it starts with a comment sign that is not part of a value, as in `#ff0000`."""
        if not self.cells or not self.cells[0].startswith(_COMMENT):
            return False
        return len(self.cells) == 1 or not self.cells[0].lstrip("#%/`")[:1].strip()


def _parse(
    lines: Sequence[str], first: int, punctuation: Punctuation, is_whole: bool
) -> list[_Row]:
    reader = csv.reader(
        itertools.islice(lines, first, None),
        delimiter=punctuation.delimiter,
        quotechar=punctuation.quote or None,
        quoting=csv.QUOTE_MINIMAL if punctuation.quote else csv.QUOTE_NONE,
        skipinitialspace=punctuation.trim,
    )
    rows: list[_Row] = []
    try:
        for cells in itertools.islice(reader, _MOST_ROWS):
            start = rows[-1].next_line if rows else first
            rows.append(_Row(cells, start, first + reader.line_num))
    except csv.Error:  # A field past the module's limit; the rows before it are enough.
        return rows
    cut_short = not is_whole and len(rows) > 1 and rows[-1].next_line == len(lines)
    return rows[:-1] if cut_short else rows


def _usual_width(rows: Sequence[_Row]) -> tuple[int, float]:
    """The commonest number of fields, and the share of rows that have it."""
    body = [row for row in rows if not row.is_blank]
    body = [row for row in body if not row.is_comment] or body
    counts = Counter(len(row.cells) for row in body)
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    return width, counts[width] / max(1, len(body))


class _Sniffer:
    def __init__(
        self, head: Head, source: SourceConfig, looks_typed: LooksTyped, header: bool | None
    ) -> None:
        self._head, self._source, self._header = head, source, header
        self._looks_typed = functools.cache(looks_typed)
        self._lines = list(io.StringIO(head.text, newline=""))
        self._first = source.skip_lines or 0
        self._guesses: list[str] = []
        self._nulls = {"", *NULL_MARKERS, *(source.null_values or ())}

    def _rows(self, delimiter: str, trim: bool = False) -> list[_Row]:
        punctuation = Punctuation(delimiter, self._source.quote, trim)
        return _parse(self._lines, self._first, punctuation, self._head.is_whole)

    def sniff(self, delimiter: str | None) -> Sniffed | None:
        source = self._source
        if (stated := _SEP_LINE.match(self._head.text)) and stated[1].isascii():
            delimiter, self._first = delimiter or stated[1], max(1, self._first)
        guessed = delimiter is None
        delimiter = delimiter or self._delimiter()
        trim = self._trim(delimiter)
        rows = self._rows(delimiter, trim)
        if all(row.is_blank for row in rows):
            return None
        top = self._top(rows)
        if guessed and len(rows[top].cells) == 1 and delimiter != ",":
            # One column, some of whose values hold that character.
            return self.sniff(",")
        if source.delimiter is None and source.format != "tsv":
            name = _DELIMITER_NAMES.get(delimiter) or example(delimiter)
            self._guesses.insert(0, f"delimiter: {name} (`delimiter`)")
        first, body = rows[top], [row for row in rows[top + 1 :] if not row.is_blank]
        if source.skip_lines is None and any(map(str.strip, self._lines[: first.first_line])):
            title = example(next(filter(None, map(str.strip, self._lines))))
            self._guesses.append(
                f"title lines: {first.first_line} skipped, starting with {title} (`skip_lines`)"
            )
        has_header = self._has_header(first, body)
        names, spare = self._names(first, body, has_header)
        require_few_columns(len(names), self._head.container.file.path)
        punctuation = Punctuation(delimiter, source.quote, trim)
        dialect = Dialect(punctuation, names, spare, self._all_quoted(body, delimiter))
        lines = first.next_line if has_header else first.first_line
        return Sniffed(dialect, "".join(self._lines[:lines]), lines, has_header, self._guesses)

    def _delimiter(self) -> str:
        text = "".join(self._lines[self._first : self._first + _MOST_ROWS])
        present = [d for d in _DELIMITERS if d in text and d != self._source.quote]
        shapes = {d: _usual_width(self._rows(d, trim=True)) for d in present}
        if shares := {d: share for d, (width, share) in shapes.items() if width > 1}:
            return max(shares, key=shares.__getitem__)
        if in_header := [d for d in present if d in text.lstrip("\r\n").splitlines()[0]]:
            return in_header[0]
        # Names and sentences have spaces too, so only a table of numbers is split on them.
        rows = [row for row in self._rows(" ") if not (row.is_blank or row.is_comment)]
        width, share = _usual_width(rows)
        cells = [cell for row in rows[1:_VOTING_ROWS] for cell in row.cells]
        whole_lines = (" ".join(row.cells) for row in rows[1:_VOTING_ROWS])
        numbers = all(map(self._looks_typed, cells)) and not all(
            map(self._looks_typed, whole_lines)
        )
        return " " if width > 1 and share == 1 and numbers else ","

    def _trim(self, delimiter: str) -> bool:
        if delimiter == " " or self._source.trim is not None:
            return delimiter != " " and bool(self._source.trim)
        width, _ = _usual_width(self._rows(delimiter, trim=True))
        rows = [row for row in self._rows(delimiter) if len(row.cells) == width][:_VOTING_ROWS]
        later = [cell for row in rows for cell in row.cells[1:] if cell]
        raw = "".join(self._lines[rows[0].first_line : rows[0].next_line]) if rows else ""
        spaced = sum(cell.startswith(" ") for cell in later)
        if width > 1 and raw.count(f"{delimiter} ") >= width - 1 and spaced > 0.7 * len(later):
            self._guesses.append("the spaces around fields are dropped (`trim`)")
            return True
        return False

    def _top(self, rows: Sequence[_Row]) -> int:
        """The position of the table's first row. No row is passed over unless it is unlike data."""
        start = next(i for i, row in enumerate(rows) if not row.is_blank)
        if self._source.skip_lines is not None:
            return start
        width, _ = _usual_width(rows)
        above: list[_Row] = []
        for position, row in enumerate(rows[start:], start):
            body = [later for later in rows[position + 1 :] if not later.is_blank]
            fits = len(row.cells) == width or len(_without_empty_tail(row.cells)) == width
            alike = (later for later in body[:_VOTING_ROWS] if len(later.cells) == width)
            fullest = max((later.filled for later in alike), default=0)
            if row.is_comment and body and not self._is_commented_header(row, body):
                fits = False
            if fits and row.filled and (row.filled > fullest / 2 and row.filled >= min(3, fullest)):
                return position if self._are_titles(above, row, body) else start
            above.append(row)
        return start

    def _is_commented_header(self, row: _Row, body: Sequence[_Row]) -> bool:
        """Whether this is the last comment, has no values, and no other header follows."""
        names, values = self._votes(body[0], body[1:])
        return not (body[0].is_comment or self._votes(row, body)[1] or (names and not values))

    def _are_titles(self, above: Sequence[_Row], row: _Row, body: Sequence[_Row]) -> bool:
        if all(title.is_comment or not title.filled for title in above):
            bare_separators = any(not (title.filled or title.is_blank) for title in above)
            return not bare_separators or self._votes(row, body)[0] > 0
        names, values = self._votes(row, body)
        if self._header is False or values or not body:
            return False
        set_apart = not above[-1].filled
        lone = all(title.filled <= 1 for title in above) and len(row.cells) > 2
        return bool(names or set_apart or (lone and row.filled == len(row.cells)))

    def _votes(self, row: _Row, body: Sequence[_Row]) -> tuple[int, int]:
        """How many of the row's cells look like names of what is below, and how many like data."""
        names = values = 0
        years = []
        for i, cell in enumerate(cell.strip() for cell in row.cells[:_MOST_ROWS]):
            below = [
                later.cells[i].strip() for later in body[:_VOTING_ROWS] if i < len(later.cells)
            ]
            below = [value for value in below if value not in self._nulls]
            if cell in self._nulls:
                continue
            if self._is_value(cell):
                values += 1
                if _YEAR.fullmatch(cell):
                    years.append(cell)
            elif below and sum(map(self._is_value, below)) > len(below) / 2:
                names += 1
        # A wide table has a column for each year or date, or pandas' numbers for names.
        by_year = len(years) == values > 1 and years == sorted(set(years))
        by_year = by_year and not any(
            _YEAR.fullmatch(cell.strip()) for later in body[:1] for cell in later.cells[-1:]
        )
        return (names + 1, 0) if by_year else (names, values)

    def _is_value(self, cell: str) -> bool:
        return cell.isdigit() or bool(_HEX_ID.fullmatch(cell)) or self._looks_typed(cell)

    def _has_header(self, first: _Row, body: Sequence[_Row]) -> bool:
        if self._header is not None:
            return self._header
        names, values = self._votes(first, body)
        given = self._source.names
        if given is None:
            found = names > 0 and names >= values / 4 if values else first.filled > 0
        else:
            same = [cell.strip().casefold() for cell in first.cells] == [
                n.casefold() for n in given
            ]
            found = same or (names > 0 and not values)
        outcome = "the first row names the columns" if found else "none, so the first row is data"
        self._guesses.append(f"header: {outcome} (`header`, `names`)")
        return found

    def _names(
        self, first: _Row, body: Sequence[_Row], has_header: bool
    ) -> tuple[tuple[str, ...], int]:
        cells = first.cells if has_header else [""] * len(first.cells)
        named = _without_empty_tail(cells)
        least = len(named) if has_header else len(_without_empty_tail(first.cells))
        width, share = _usual_width(body)
        # A separator may trail the header alone, or all of the rows alone.
        trailing = all(len(_without_empty_tail(row.cells)) <= len(named) for row in body)
        if not (has_header and body and share > 0.9 and least <= width and trailing):
            width = len(cells)
        if (given := self._source.names) is not None:
            if not has_header and len(given) != width and body:
                width = max(width, _usual_width(body)[0], key=lambda count: count == len(given))
            if len(given) != width and not least <= len(given) < width:
                raise ConfigError(
                    f"source.names: there are {len(given)} names, but the rows of "
                    f"{shown(self._head.container.file.path)} have {width} fields."
                )
            named, least = given, len(given)
        elif has_header:
            named = self._tidy(named)
        names = [
            name or f"column_{i}" for i, name in enumerate(named + [""] * (width - len(named)))
        ]
        return self._distinct(names), width - max(1, least)

    def _tidy(self, names: list[str]) -> list[str]:
        if any("\udc80" <= character <= "\udcff" for name in names for character in name):
            raise InputError(
                f"The header of {shown(self._head.container.file.path)} is not valid "
                f"{self._head.container.encoding}. Set `encoding`."
            )
        padded = [name for name in names if name != name.strip()]
        if not padded or self._source.trim is False:
            return names
        if not self._source.trim:
            self._guesses.append(f"{listed(padded)}: named without the spaces around (`trim`)")
        return [name.strip() for name in names]

    def _distinct(self, names: list[str]) -> tuple[str, ...]:
        taken, distinct = set(names), dict[str, None]()
        for name in names:
            if name in distinct:
                other = next(
                    f"{name}_{n}" for n in itertools.count(2) if f"{name}_{n}" not in taken
                )
                self._guesses.append(f"`{name}` is repeated, so one is named `{other}` (`names`)")
                taken.add(name := other)
            distinct[name] = None
        return tuple(distinct)

    def _all_quoted(self, body: Sequence[_Row], delimiter: str) -> bool:
        """Whether even numbers are quoted, so that quotes cannot mark an empty string."""
        quote, rows = self._source.quote, body[:_VOTING_ROWS]

        def rewritten(row: _Row) -> str:
            cells = (quote + cell.replace(quote, 2 * quote) + quote for cell in row.cells)
            return delimiter.join(cells)

        return (
            bool(quote)
            and all(
                rewritten(row)
                == "".join(self._lines[row.first_line : row.next_line]).rstrip("\r\n")
                for row in rows
            )
            and any(self._looks_typed(cell) for row in rows for cell in row.cells)
        )


def _without_empty_tail(cells: Sequence[str]) -> list[str]:
    kept = list(cells)
    while kept and not kept[-1].strip():
        kept.pop()
    return kept


def sniff(
    head: Head, source: SourceConfig, looks_typed: LooksTyped, header: bool | None
) -> Sniffed | None:
    """The file's dialect, or `None` if it has no rows. `header` is known, or else guessed."""
    delimiter = source.delimiter or ("\t" if source.format == "tsv" else None)
    return _Sniffer(head, source, looks_typed, header).sniff(delimiter)
