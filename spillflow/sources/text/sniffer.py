"""Guessing a CSV file's delimiter, title lines and header from its first lines."""

import dataclasses
import functools
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.urls import display_path
from spillflow.sources.prior_inference import PriorInference
from spillflow.sources.schema import abbreviate_names, require_few_columns
from spillflow.sources.text.dialect import Dialect, Header
from spillflow.sources.text.encoding import FileHead
from spillflow.sources.text.escapes import NULL
from spillflow.sources.text.head_rows import MOST_ROWS, Row, parse_rows, usual_width
from spillflow.sources.text.header import VOTING_ROWS, HeaderDetector, LooksTyped
from spillflow.sources.text.quoting import OFTEN_UNQUOTED, QuoteStyle, detect_quote_style
from spillflow.sources.text.records import Punctuation
from spillflow.sources.text.rewriting import LongDelimiter
from spillflow.sources.values.inference import NULL_MARKERS, example

# Where two fit equally well the rarer one wins: commas also occur inside numbers and names.
_DELIMITERS = ("\t", ";", "|", "\x01", ",")
_DELIMITER_NAMES = {"\t": "tab", " ": "space"}
_SEP_LINE = re.compile(r'"?sep=([^\r\n])"?[\r\n]')
_R_HEADER = re.compile(r'"[^"]*"(?: "[^"]*")+\s*')


@dataclass(frozen=True)
class SniffResult:
    """A file's dialect, and the text and the number of lines that come before its rows."""

    dialect: Dialect
    preamble: str
    lines: int
    has_header: bool
    guesses: Sequence[str]


class _Sniffer:
    def __init__(
        self,
        head: FileHead,
        source: SourceConfig,
        looks_typed: LooksTyped,
        header: bool | None,
        prior: PriorInference,
    ) -> None:
        self._head, self._source, self._header = head, source, header
        self._looks_typed, self._prior = functools.cache(looks_typed), prior
        self._judge = HeaderDetector(looks_typed, {"", *NULL_MARKERS, *(source.null_values or ())})
        self._lines = list(io.StringIO(head.text, newline=""))
        self._first, self._quote = source.skip_lines or 0, source.quote
        self._guesses: list[str] = []

    def _punctuation(self, delimiter: str, trim: bool) -> Punctuation:
        escaped = bool(self._source.escape)
        is_dump = escaped and (delimiter == "\t" or not self._quote or NULL in self._head.text)
        rewriting = self._head.container.rewriting
        spelled = rewriting.delimiter if isinstance(rewriting, LongDelimiter) else ""
        return Punctuation(delimiter, self._quote, trim, "", escaped, is_dump, spelled)

    def _rows(self, delimiter: str, trim: bool = False) -> list[Row]:
        punctuation = self._punctuation(delimiter, trim)
        return parse_rows(self._lines, self._first, punctuation, self._head.is_whole)

    def _settle_quote(self, delimiter: str) -> bool:
        """Turns quoting off if the quotes are text. Tells whether they remain in doubt."""
        self._quote = self._source.quote
        if "quote" in self._source.model_fields_set or delimiter == " ":
            return False
        if self._source.escape and '\\"' in self._head.text:
            return False
        quotes = detect_quote_style(self._lines[self._first :], delimiter)
        if delimiter not in OFTEN_UNQUOTED:
            return quotes is not QuoteStyle.ENCLOSING
        is_dump = bool(self._source.escape) and delimiter == "\t"
        if quotes is QuoteStyle.LITERAL or (
            quotes is QuoteStyle.UNKNOWN and (self._prior.unquoted or is_dump)
        ):
            self._quote = ""
            self._guesses.append("fields are not quoted, so quotes are part of the text (`quote`)")
        return bool(self._quote) and quotes is QuoteStyle.UNKNOWN

    def sniff(self, delimiter: str | None) -> SniffResult | None:
        source = self._source
        if (stated := _SEP_LINE.match(self._head.text)) and stated[1].isascii():
            delimiter, self._first = delimiter or stated[1], max(1, self._first)
        guessed = delimiter is None
        delimiter = delimiter or self._delimiter()
        doubtful_quotes = self._settle_quote(delimiter)
        trim = self._trim(delimiter)
        rows = self._rows(delimiter, trim)
        if all(row.is_blank for row in rows):
            return None
        filled = [row for row in rows if not row.is_blank]
        if self._has_row_names(filled[0], filled[1:], delimiter):
            top, self._header = rows.index(filled[0]), True
            rows[top] = dataclasses.replace(filled[0], cells=["", *filled[0].cells])
            self._guesses.append("the header has no name for the first column, as in R (`names`)")
        else:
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
        dialect = Dialect(
            self._punctuation(delimiter, trim),
            names,
            spare,
            self._all_quoted(body, delimiter),
            header=self._repeatable(first, body) if has_header else None,
            doubtful_quotes=doubtful_quotes,
        )
        lines = first.next_line if has_header else first.first_line
        return SniffResult(dialect, "".join(self._lines[:lines]), lines, has_header, self._guesses)

    def _delimiter(self) -> str:
        text = "".join(self._lines[self._first : self._first + MOST_ROWS])
        if _R_HEADER.fullmatch(text.partition("\n")[0]):
            return " "
        present = [d for d in _DELIMITERS if d in text and d != self._source.quote]
        shapes = {d: usual_width(self._rows(d, trim=True)) for d in present}
        for d in set(present).intersection(OFTEN_UNQUOTED) if '"' in text else ():
            # A quote that is part of the text must not hide the rows after it.
            unquoted = parse_rows(self._lines, self._first, Punctuation(d, ""), self._head.is_whole)
            if shapes[d][0] > 1 and (even := usual_width(unquoted)) == (shapes[d][0], 1):
                shapes[d] = even
        if shares := {d: share for d, (width, share) in shapes.items() if width > 1}:
            return max(shares, key=shares.__getitem__)
        if in_header := [d for d in present if d in text.lstrip("\r\n").splitlines()[0]]:
            return in_header[0]
        # Names and sentences have spaces too, so only a table of numbers is split on them.
        rows = [row for row in self._rows(" ") if not (row.is_blank or row.is_comment)]
        width, share = usual_width(rows)
        cells = [cell for row in rows[1:VOTING_ROWS] for cell in row.cells]
        whole_lines = (" ".join(row.cells) for row in rows[1:VOTING_ROWS])
        numbers = all(map(self._looks_typed, cells)) and not all(
            map(self._looks_typed, whole_lines)
        )
        return " " if width > 1 and share == 1 and numbers else ","

    def _trim(self, delimiter: str) -> bool:
        if delimiter == " " or self._source.trim is not None:
            return delimiter != " " and bool(self._source.trim)
        width, _ = usual_width(self._rows(delimiter, trim=True))
        rows = [row for row in self._rows(delimiter) if len(row.cells) == width][:VOTING_ROWS]
        later = [cell for row in rows for cell in row.cells[1:] if cell]
        raw = "".join(self._lines[rows[0].first_line : rows[0].next_line]) if rows else ""
        spaced = sum(cell.startswith(" ") for cell in later)
        if width > 1 and raw.count(f"{delimiter} ") >= width - 1 and spaced > 0.7 * len(later):
            self._guesses.append("the spaces around fields are dropped (`trim`)")
            return True
        return False

    def _top(self, rows: Sequence[Row]) -> int:
        """The position of the table's first row. No row is passed over unless it is unlike data."""
        start = next(i for i, row in enumerate(rows) if not row.is_blank)
        if self._source.skip_lines is not None:
            return start
        width, _ = usual_width(rows)
        above: list[Row] = []
        for position, row in enumerate(rows[start:], start):
            body = [later for later in rows[position + 1 :] if not later.is_blank]
            fits = len(row.cells) == width or len(_without_empty_tail(row.cells)) == width
            alike = (later for later in body[:VOTING_ROWS] if len(later.cells) == width)
            fullest = max((later.filled for later in alike), default=0)
            if row.is_comment and body and not self._is_commented_header(row, body):
                fits = False
            if fits and row.filled and (row.filled > fullest / 2 and row.filled >= min(3, fullest)):
                return position if self._are_titles(above, row, body) else start
            above.append(row)
        return start

    def _is_commented_header(self, row: Row, body: Sequence[Row]) -> bool:
        """Whether this is the last comment, has no values, and no other header follows."""
        names, values = self._votes(body[0], body[1:])
        return not (body[0].is_comment or self._votes(row, body)[1] or (names and not values))

    def _are_titles(self, above: Sequence[Row], row: Row, body: Sequence[Row]) -> bool:
        if all(title.is_comment or not title.filled for title in above):
            bare_separators = any(not (title.filled or title.is_blank) for title in above)
            return not bare_separators or self._votes(row, body)[0] > 0
        names, values = self._votes(row, body)
        if self._header is False or values or not body:
            return False
        set_apart = not above[-1].filled
        lone = all(title.filled <= 1 for title in above) and len(row.cells) > 2
        return bool(names or set_apart or (lone and row.filled == len(row.cells)))

    def _votes(self, row: Row, body: Sequence[Row]) -> tuple[int, int]:
        return self._judge.votes(row.cells, [later.cells for later in body[:VOTING_ROWS]])

    def _has_row_names(self, first: Row, body: Sequence[Row], delimiter: str) -> bool:
        """Whether the rows start with a label that the header has no name for, as R writes them."""
        width, labels = len(first.cells), [row.cells[0] for row in body]
        if self._header is False or not body or first.is_comment or first.filled < width:
            return False
        if any(len(row.cells) != width + 1 for row in body) or len(set(labels)) < len(labels):
            return False
        names, values = self._votes(body[0], body[1:])
        if names or not (values or width > 1) or not any(row.cells[-1] for row in body):
            return False
        if all(self._lines[row.first_line].startswith('"') for row in (first, *body)):
            return True
        is_matrix = values == width > 1 and not any(map(self._judge.is_value, labels))
        return delimiter == "\t" and is_matrix and not self._votes(first, [])[1]

    def _has_header(self, first: Row, body: Sequence[Row]) -> bool:
        if self._header is not None:
            return self._header
        names, values = self._votes(first, body)
        if (given := self._source.names) is not None:
            same = [cell.strip().casefold() for cell in first.cells] == [
                n.casefold() for n in given
            ]
            found = same or (names > 0 and not values)
        elif names or values:
            found = names > 0 and names >= values / 4
            if found and values and self._judge.may_be_dirty_data(first.cells):
                if self._prior.header is None:
                    raise self._header_or_data(first, "most of its fields are numbers or dates")
                found = self._prior.header
        else:
            found = first.filled > 0 and self._text_is_header(first, body)
        outcome = "the first row names the columns" if found else "none, so the first row is data"
        self._guesses.append(f"header: {outcome} (`header`, `names`)")
        return found

    def _text_is_header(self, first: Row, body: Sequence[Row]) -> bool:
        """A row of text above text is taken for a header, unless something speaks against that."""
        if self._prior.header is not None:
            return self._prior.header
        is_data, signs = self._judge.signs_of_data(first.cells, [row.cells for row in body])
        if signs and not is_data:
            raise self._header_or_data(first, signs[0])
        return not is_data

    def _header_or_data(self, first: Row, sign: str) -> InputError:
        return InputError(
            f"{display_path(self._head.container.file.path)}, line {first.first_line + 1}: the row "
            f"{example(self._lines[first.first_line].strip())} may be a header or data, since "
            f"{sign}. Set `header` to true or false."
        )

    def _repeatable(self, first: Row, body: Sequence[Row]) -> Header | None:
        """The header, if no row of data could be taken for another copy of it."""
        cells = tuple(first.cells)
        above_values = self._votes(first, body)[0] > 0
        is_name = [bool(cell.strip()) and not self._judge.is_value(cell.strip()) for cell in cells]
        if not any(is_name) or not (above_values or len(cells) > 1):
            return None
        return Header(cells, max(i for i, name in enumerate(is_name) if name), above_values)

    def _names(
        self, first: Row, body: Sequence[Row], has_header: bool
    ) -> tuple[tuple[str, ...], int]:
        cells = first.cells if has_header else [""] * len(first.cells)
        named = _without_empty_tail(cells)
        least = len(named) if has_header else len(_without_empty_tail(first.cells))
        width, share = usual_width(body)
        # A separator may trail the header alone, or all of the rows alone.
        trailing = all(len(_without_empty_tail(row.cells)) <= len(named) for row in body)
        if not (has_header and body and share > 0.9 and least <= width and trailing):
            width = len(cells)
        if (given := self._source.names) is not None:
            if has_header and share > 0.9 and len(given) == usual_width(body)[0]:
                width = len(given)
            if not has_header and len(given) != width and body:
                width = max(width, usual_width(body)[0], key=lambda count: count == len(given))
            if len(given) != width and not least <= len(given) < width:
                raise ConfigError(
                    f"source.names: there are {len(given)} names, but the rows of "
                    f"{display_path(self._head.container.file.path)} have {width} fields."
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
                f"The header of {display_path(self._head.container.file.path)} is not valid "
                f"{self._head.container.encoding}. Set `encoding`."
            )
        padded = [name for name in names if name != name.strip()]
        if not padded or self._source.trim is False:
            return names
        if not self._source.trim:
            self._guesses.append(
                f"{abbreviate_names(padded)}: named without the spaces around (`trim`)"
            )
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

    def _all_quoted(self, body: Sequence[Row], delimiter: str) -> bool:
        """Whether even numbers are quoted, so that quotes cannot mark an empty string."""
        quote, rows = self._quote, body[:VOTING_ROWS]

        def rewritten(row: Row) -> str:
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
    head: FileHead,
    source: SourceConfig,
    looks_typed: LooksTyped,
    header: bool | None,
    prior: PriorInference,
) -> SniffResult | None:
    """The file's dialect, or `None` if it has no rows. `header` is known, or else guessed."""
    delimiter = source.delimiter or ("\t" if source.format == "tsv" else None)
    return _Sniffer(head, source, looks_typed, header, prior).sniff(delimiter)
