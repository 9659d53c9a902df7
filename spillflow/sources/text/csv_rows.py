"""The rows of any block of CSV: which are good, and what is wrong with the others."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from spillflow.backend import Backend, Column
from spillflow.backend.parsing import parsing_kernels
from spillflow.core.types import type_name
from spillflow.sources.text.content import Content
from spillflow.sources.text.dialect import Dialect, Header
from spillflow.sources.text.encoding import is_utf8
from spillflow.sources.text.quoting import JOINED_ROWS, OFTEN_UNQUOTED, joins_whole_rows
from spillflow.sources.text.records import Records, on_host
from spillflow.sources.text.syntax import (
    EMPTY_ROWS,
    REPEATED_HEADERS,
    MalformedRow,
)
from spillflow.sources.text.whitespace_records import WhitespaceRecords
from spillflow.sources.values.inference import TypeInferrer, example
from spillflow.sources.values.parser import ValueParser

_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
_WIDTH_ADVICE = (
    "The file may be cut short, or a field may need quotes; otherwise set `delimiter`, "
    "`skip_lines`, `names` or `escape`."
)
_QUOTE_ADVICE = (
    "Quotes inside a field should be doubled. If a backslash comes before them, set "
    "`escape: '\\'`; if fields are not quoted, set `quote: ''`."
)
_DOUBT_ADVICE = "If fields are not quoted, set `quote: ''`; if they are, set `quote: '\"'`."
_ORDER_ADVICE = "Read the files that were joined as separate files, which are matched by name."
_BYTE_ORDER_MARK = "\ufeff"
TYPE_ADVICE = "Check `dtypes`, or set `null_values`, `decimal`, `thousands` or `date_order`."


@dataclass(frozen=True)
class CsvRules:
    """What makes a value null, and a row good: `declared` parsers must fit.

    With `escaped_null`, `\\N` is null even in text. With `count_backslashes`, it is yet unknown
    whether they are escapes.
    """

    inferrer: TypeInferrer
    null_values: Sequence[str] | None
    skip_empty_rows: bool
    declared: Mapping[str, ValueParser]
    escaped_null: bool
    count_backslashes: bool

    @property
    def keeps_empty(self) -> bool:
        """Whether an empty field is an empty string, and not null."""
        return self.null_values is not None and not self.null_values

    def with_nulls(self, text: Column) -> Column:
        """The strings, with null for each of the `null_values`."""
        if not self.null_values:
            return text
        listed = text.is_in(pa.array(self.null_values, pa.string()))
        return text.where(~listed) if listed.sum() else text

    def misfits(self, name: str, text: Column) -> tuple[Column, Column] | None:
        """A declared column's values and which are not of its type, unless all plainly are."""
        if self.declared[name].parse_if_plain(text) is not None:
            return None
        values = self.inferrer.tidy(text)
        return values, ~self.declared[name].fits(values)


class Rows:
    """The good rows of a block, and what is wrong with the others."""

    def __init__(
        self,
        backend: Backend,
        data: Content,
        dialect: Dialect,
        rules: CsvRules,
        trusted: bool = False,
    ) -> None:
        self._backend, self._data, self._dialect, self._rules = backend, data, dialect, rules
        self._problems: dict[int, tuple[str, str]] = {}
        grammar = WhitespaceRecords if dialect.punctuation.comments else Records
        self.records = records = grammar(backend, data, dialect.punctuation)
        self._good = records.widths.compare("==", len(dialect.names))
        self.counts: Counter[str] = Counter()
        if not trusted:
            self._find_bad_bytes()
            self._find_bad_quotes()
            self._find_ragged_rows()
            if dialect.doubtful_quotes and records.lines > len(records):
                self._find_joined_rows()
            if dialect.header is not None:
                self._find_repeated_headers(dialect.header)
        self._first_fields = records.first_fields.filter(self._good)
        if rules.skip_empty_rows or not trusted:
            self._find_empty_rows()
        if not trusted:
            self._find_bad_values()

    def __len__(self) -> int:
        return len(self._first_fields)

    @property
    def starts(self) -> Column:
        """The offset of each good row."""
        return self.records.starts.filter(self._good)

    def texts(self, names: Collection[str]) -> Iterator[tuple[str, Column]]:
        """Those of the named columns that the block has, as the text of each good row."""
        places = {i: name for i, name in enumerate(self._dialect.names) if name in names}
        keep_all = self._rules.keeps_empty
        found = self.records.texts(
            self._first_fields,
            list(places),
            keep_bare=keep_all,
            keep_quoted=keep_all or not self._dialect.all_quoted,
            escaped_null=self._rules.escaped_null,
        )
        for name, text in zip(places.values(), found, strict=True):
            yield name, self._rules.with_nulls(text)

    def line_of(self, text: Column, value: str) -> int | None:
        """The block's line, from 0, of the first row whose `text` is `value` but for padding."""
        kernels = parsing_kernels(self._backend)
        same = kernels.strip(text, " \t").compare("==", value)
        numbers = kernels.positions(self._good).filter(same.fill_null(False))
        if not len(numbers):
            return None
        records, first = self.records, numbers.slice(0, 1)
        if records.lines == len(records):
            return int(first.to_list()[0])
        return records.lines_before(records.starts.take(first).to_list()[0])

    def bad_rows(self) -> list[MalformedRow]:
        """The malformed rows, in order."""
        if not self._problems:
            return []
        starts, ends = on_host(self.records.starts), on_host(self.records.ends)
        data, bad_rows, line, counted = bytes(self._data), [], 0, 0
        for record, (reason, advice) in sorted(self._problems.items()):
            start = starts[record]
            line += sum(data.count(end, counted, start) for end in (b"\n", b"\r"))
            line -= data.count(b"\r\n", counted, start)
            counted = start
            raw = data[start : ends[record]].rstrip(b"\r\n").decode(errors="backslashreplace")
            raw = self._dialect.punctuation.restored(raw)
            bad_rows.append(MalformedRow(line, reason, advice, raw))
        return bad_rows

    def _blame(self, offsets: Sequence[int], reason: str, advice: str) -> None:
        """Rejects the records that hold those bytes."""
        if len(offsets):
            records = np.searchsorted(on_host(self.records.ends), offsets, side="right")
            for record in records.tolist():
                self._problems.setdefault(record, (reason, advice))
            self._reject()

    def _reject(self, others: Sequence[int] = ()) -> None:
        """Leaves out the records with problems, and those others."""
        fine = np.ones(len(self.records), bool)
        fine[[*self._problems, *others]] = False
        self._good &= self._backend.column(pa.array(fine))

    def _find_bad_bytes(self) -> None:
        if self.records.bytes.min_max()[1] < 128 or is_utf8(data := bytes(self._data)):
            return
        runs = _NOT_ASCII.finditer(data)
        bad = [run.start() for run in runs if run[0].decode(errors="ignore").encode() != run[0]]
        self._blame(bad, "has bytes that its encoding does not define", "Set `encoding`.")

    def _find_bad_quotes(self) -> None:
        records = self.records
        if records.unclosed:
            last = records.starts.slice(len(records) - 1, len(records)).to_list()
            advice = f"The file may be cut short. {_QUOTE_ADVICE}"
            self._blame(last, "opens a quote that never closes", advice)
        self._blame(records.strays.to_list(), "has text after a closing quote", _QUOTE_ADVICE)

    def _find_ragged_rows(self) -> None:
        records, kernels = self.records, parsing_kernels(self._backend)
        expected = len(self._dialect.names)
        ragged = records.widths.compare("!=", expected)
        if self._dialect.punctuation.comments:
            ragged = ragged & records.widths.compare(">", 0)
        if not ragged.sum():
            return
        filled = kernels.byte_lengths(kernels.strip(records.raw(ragged), " \t\r\n")).compare(">", 0)
        numbers = kernels.positions(ragged).filter(filled)
        for record, width in zip(
            numbers.to_list(), records.widths.take(numbers).to_list(), strict=True
        ):
            reason = f"has {width} field{'s' * (width != 1)} instead of {expected}"
            self._problems.setdefault(record, (reason, _WIDTH_ADVICE))

    def _find_joined_rows(self) -> None:
        """Finds where one stray quote opens a field, and another some rows later closes it."""
        kernels, delimiter = parsing_kernels(self._backend), self._dialect.punctuation.delimiter
        raw, width = self.records.raw(self._good), len(self._dialect.names)
        without = kernels.byte_lengths(kernels.replace(raw, delimiter, ""))
        many = kernels.byte_lengths(raw).arithmetic("-", without).compare(">=", 2 * (width - 1))
        if width == 1 or not many.sum():
            return
        numbers = kernels.positions(self._good).filter(many).to_list()
        for record, text in zip(numbers, raw.filter(many).to_list(), strict=True):
            if not joins_whole_rows(text, delimiter, width):
                continue
            if delimiter in OFTEN_UNQUOTED:
                reason = "has quotes around several lines that each look like a row"
                self._problems.setdefault(record, (reason, _DOUBT_ADVICE))
            else:  # Lines of prose or of an address may well have that many commas.
                self.counts[JOINED_ROWS] += 1
        self._reject()

    def _find_repeated_headers(self, header: Header) -> None:
        """Finds the headers of files that were joined end to end, each maybe with its mark."""
        width, quote = len(self._dialect.names), self._dialect.punctuation.quote
        cells = [*header.cells, *[""] * width][:width]
        marked = {_BYTE_ORDER_MARK + q + cell + q: cell for cell in cells for q in ("", quote)}
        spellings = pa.array([*cells, *marked], pa.string())
        numbers = parsing_kernels(self._backend).positions(self._good)

        def fields(indices: Sequence[int]) -> Iterator[Column]:
            firsts = self.records.first_fields.take(numbers)
            return self.records.texts(firsts, indices, keep_bare=True, keep_quoted=True)

        for index in (0, min(header.key, width - 1)):
            if len(numbers):
                numbers = numbers.filter(next(fields([index])).is_in(spellings))
        if not len(numbers):
            return
        repeats, columns = [], (column.to_list() for column in fields(range(width)))
        for record, first, *rest in zip(numbers.to_list(), *columns, strict=True):
            row = [marked.get(first, first), *rest]
            if row == cells:
                repeats.append(record)
            elif header.above_values and sorted(row) == sorted(cells):
                reason = "is a header with the columns in another order"
                self._problems.setdefault(record, (reason, _ORDER_ADVICE))
        self.counts[REPEATED_HEADERS] = len(repeats)
        self._reject(repeats)

    def _find_empty_rows(self) -> None:
        filled = self.records.field_bytes().compare(">", 0)
        self.counts[EMPTY_ROWS] = (self._good & ~filled).sum()
        if self.counts[EMPTY_ROWS] and self._rules.skip_empty_rows:
            self._good &= filled
            self._first_fields = self.records.first_fields.filter(self._good)

    def _find_bad_values(self) -> None:
        known = len(self._problems)
        limits = dict(zip(self._dialect.names, self._dialect.limits, strict=False))
        for name, values in self.texts(limits):
            numbers, limit = self._backend.text.to_integers(values), limits[name]
            fits = (numbers.compare(">=", 1) & numbers.compare("<=", limit)).fill_null(False)
            self._refuse(values, ~fits, partial(_outside, name, limit), "")
        for name, text in self.texts(self._rules.declared):
            if found := self._rules.misfits(name, text):
                reason = partial(type_mismatch_reason, name, parser=self._rules.declared[name])
                self._refuse(*found, reason, TYPE_ADVICE)
        if len(self._problems) > known:
            self._reject()
            self._first_fields = self.records.first_fields.filter(self._good)

    def _refuse(
        self, values: Column, misfits: Column, reason: Callable[[str], str], advice: str
    ) -> None:
        if misfits.sum():
            numbers = parsing_kernels(self._backend).positions(self._good).filter(misfits)
            for record, value in zip(
                numbers.to_list(), values.filter(misfits).to_list(), strict=True
            ):
                self._problems.setdefault(record, (reason(value), advice))


def _outside(name: str, limit: int, value: str) -> str:
    return f"has {example(value)} for `{name}`, which is an index from 1 to {limit:,}"


def type_mismatch_reason(name: str, value: str, parser: ValueParser) -> str:
    """Why a row with that value is malformed."""
    return f"has {example(value)} for `{name}`, which is declared {type_name(parser.type)}"
