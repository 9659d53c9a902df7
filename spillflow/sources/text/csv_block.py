"""Checking and decoding one block of CSV, on a worker."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.parsing import parsing_kernels
from spillflow.backend.row_parser import Seen
from spillflow.core.errors import InputError
from spillflow.sources.text.content import Content
from spillflow.sources.text.csv_regular import RegularRows
from spillflow.sources.text.csv_rows import CsvRules, Rows
from spillflow.sources.text.dialect import Dialect
from spillflow.sources.text.syntax import (
    CheckedBlock,
    Checker,
    Decoder,
)
from spillflow.sources.values.inference import TypeEvidence
from spillflow.sources.values.parser import ValueParser


@dataclass(frozen=True)
class CsvChecker(Checker):
    """`candidates` has the parsers that the sample left for each column whose type is open.

    `decoder` has the one that the sample chose.
    """

    rules: CsvRules
    candidates: Mapping[str, int]
    decoder: "CsvDecoder | None" = None

    def expecting(self, decoder: Decoder) -> Checker:
        assert isinstance(decoder, CsvDecoder)
        return dataclasses.replace(self, decoder=decoder)

    @property
    def _still_open(self) -> set[str]:
        return {name for name, candidates in self.candidates.items() if candidates}

    def _wanted(self, names: Collection[str]) -> set[str]:
        return set(names) - self.decoder.spare if self.decoder else set()

    def check_quickly(
        self, backend: Backend, data: Content, layout: Dialect, names: Collection[str] = ()
    ) -> CheckedBlock | None:
        if self.decoder is None or parsing_kernels(backend).row_device is None:
            return None
        inferrer, declared, still_open = self.rules.inferrer, self.rules.declared, self._still_open
        parsers = {name: parser for name, parser in declared.items() if name not in still_open}
        limits = {}
        for name in (self.decoder.parsers.keys() & still_open) - declared.keys():
            if inferrer.can_confirm(self.decoder.parsers[name], self.candidates[name]):
                parsers[name] = self.decoder.parsers[name]
                limits[name] = inferrer.plain_limit(self.candidates[name])
        if (rows := RegularRows.of(backend, data, layout, self.rules, parsers, limits)) is None:
            return None

        wanted, converted = self._wanted(names), rows.converted
        found = rows.columns(wanted | (still_open.union(declared) - converted.keys()))
        texts = {name: text for name, text in found.items() if name not in converted}
        for name in declared.keys() & texts:
            if (misfits := self.rules.misfits(name, texts[name])) and misfits[1].sum():
                return None
        evidence, columns = self._examine_all(rows, texts.items(), wanted)
        for name in still_open.intersection(converted):
            node = converted[name]
            negative = bool(node.seen & (Seen.NEGATIVE | Seen.LARGE_NEGATIVE))
            evidence[name] = inferrer.plain_evidence(
                parsers[name], self.candidates[name], node.nulls < node.rows, negative
            )
        block, frame = rows.block, None
        if columns is not None:
            ordered = {name: columns.get(name, found[name]) for name in found if name in wanted}
            frame = Frame(backend, ordered, block.rows)
        return CheckedBlock(block.starts, block.starts, block.lines, [], evidence, frame=frame)

    def check(
        self, backend: Backend, data: Content, layout: Dialect, names: Collection[str] = ()
    ) -> CheckedBlock:
        if checked := self.check_quickly(backend, data, layout, names):
            return checked
        rows, wanted = Rows(backend, data, layout, self.rules), self._wanted(names)
        evidence, columns = self._examine_all(rows, rows.texts(self._still_open | wanted), wanted)
        records, counts = rows.records, rows.counts
        if self.rules.count_backslashes and records.backslashes:
            counts += records.backslashes.census(layout.punctuation.delimiter)
        return CheckedBlock(
            records.starts,
            rows.starts,
            records.lines,
            rows.bad_rows(),
            evidence,
            records.unclosed,
            counts,
            None if columns is None else Frame(backend, columns, len(rows)),
        )

    def _examine_all(
        self, rows: Rows | RegularRows, texts: Iterable[tuple[str, Column]], wanted: set[str]
    ) -> tuple[dict[str, TypeEvidence], dict[str, Column] | None]:
        """The evidence of open columns, and the wanted ones if all have their expected types."""
        evidence, columns, still_open = {}, {}, self._still_open
        for name, text in texts:
            seen, values = self._examine(rows, name, text) if name in still_open else (None, None)
            if seen is not None:
                evidence[name] = seen
            if self.decoder and name in wanted:
                columns[name] = self.decoder.attempt(name, text, seen) if values is None else values
        decoded = {name: values for name, values in columns.items() if values is not None}
        return evidence, decoded if wanted and len(decoded) == len(columns) else None

    def _examine(
        self, rows: Rows | RegularRows, name: str, text: Column
    ) -> tuple[TypeEvidence, Column | None]:
        """A column's evidence, and its values if finding that has given them."""
        inferrer, candidates = self.rules.inferrer, self.candidates[name]
        expected = self.decoder.parsers.get(name) if self.decoder else None
        if (
            expected
            and name not in self.rules.declared
            and (confirmed := inferrer.confirm(text, expected, candidates))
        ):
            return confirmed
        seen = inferrer.gather_evidence(text, candidates)
        if seen.counterexample is not None and candidates > 0:
            seen = dataclasses.replace(seen, line=rows.line_of(text, seen.counterexample))
        return seen, None


@dataclass(frozen=True)
class CsvDecoder(Decoder):
    """Columns without a parser are text, or `binary`. `untidy` ones have padding or markers.

    `spare` names are those of empty fields after a trailing separator, which are no columns.
    """

    rules: CsvRules
    parsers: Mapping[str, ValueParser]
    untidy: frozenset[str]
    binary: frozenset[str]
    spare: frozenset[str]

    def decode(
        self, backend: Backend, data: Content, layout: Dialect, names: Sequence[str], plain: bool
    ) -> Frame:
        if plain and (quick := RegularRows.of(backend, data, layout, self.rules, self.parsers, {})):
            columns = quick.columns(set(names) - self.spare)
            for name in columns.keys() - quick.converted:
                columns[name] = self._typed(name, columns[name], name in self.untidy)
            return Frame(backend, columns, quick.block.rows)
        rows = Rows(backend, data, layout, self.rules, trusted=plain)
        texts = rows.texts(set(names) - self.spare)
        columns = {name: self._typed(name, text, name in self.untidy) for name, text in texts}
        return Frame(backend, columns, len(rows))

    def agrees_with(self, other: Decoder) -> bool:
        assert isinstance(other, CsvDecoder)
        return self == dataclasses.replace(other, untidy=self.untidy)

    def attempt(self, name: str, text: Column, seen: TypeEvidence | None) -> Column | None:
        """A column of a block with that evidence, unless it does not have the expected type."""
        parser, untidy = self.parsers.get(name), name in self.untidy or bool(seen and seen.untidy)
        guessed = parser is not None and name not in self.rules.declared
        if guessed and not (seen and parser in self.rules.inferrer.candidates(seen)):
            return None
        try:
            return self._typed(name, text, untidy)
        except InputError:
            return None  # `decode` tells of it, unless a malformed row does first.

    def _typed(self, name: str, text: Column, untidy: bool) -> Column:
        if name in self.binary:
            return parsing_kernels(text.backend).reinterpret(text, pa.binary())
        if (parser := self.parsers.get(name)) is None:
            return text
        if untidy and (values := parser.parse_if_plain(text)) is not None:
            return values
        try:
            return parser.parse(self.rules.inferrer.tidy(text) if untidy else text)
        except InputError as error:
            raise InputError(f"Column `{name}`: {error} Declare another type for it.") from error
