"""CSV and TSV as the scan sees them: each file's dialect, and the columns' types."""

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from spillflow.backend import Column, get_backend
from spillflow.config.source import SourceConfig
from spillflow.errors import InputError
from spillflow.io import schema as schemas
from spillflow.io.files import SourceFile, Storage, in_parallel, shown
from spillflow.io.text.csv_block import CsvChecker, CsvDecoder, Rows, Rules
from spillflow.io.text.dialect import Dialect, Sniffed, sniff
from spillflow.io.text.encoding import Head, read_head
from spillflow.io.text.syntax import Checker, Syntax, TextFile, Typing
from spillflow.io.values.guess import Choice, Evidence, Guesser, example

_TEXT_TYPES = (pa.string(), pa.binary())
_HINT_ROWS = 200
_LEADING_ZERO = re.compile(r"\s*0[0-9]+\s*")
_TOTAL = re.compile(r"\s*(?:grand )?(?:totale?s?|sum(?:me)?|gesamt):?\s*", re.IGNORECASE)
_SHORT_DATE = re.compile(r"[0-9]{1,2}([-/.])[0-9]{1,2}\1[0-9]{2}(?: .*)?")
_DRESSED_NUMBER = re.compile(
    r"-?[($€£¥\u2212]+ ?-?[0-9][0-9., ]*\)?|[-\u2212]?[0-9][0-9.,]*(?:[-%$€£¥]| [^\d\s]{1,4})"
)


class CsvSyntax(Syntax):
    """Delimited text. Files may differ in dialect and columns, which are matched by name."""

    def __init__(
        self, source: SourceConfig, files: Sequence[SourceFile], previous: schemas.Types
    ) -> None:
        self._source, self._previous = source, previous
        self._storage, self._guesser = Storage(source.storage_options), Guesser(source)
        self._read_dialects(files)
        self._dialects: dict[Dialect, str] = {}
        for text in self.files:
            self._dialects.setdefault(text.layout, text.container.file.path)
        self._names = dict.fromkeys(name for d in self._dialects for name in d.names)
        if self._dialects:
            schemas.require_few_columns(len(self._names), files[0].path)
        self._named = {name for d in self._dialects for name in d.names[: len(d.names) - d.spare]}
        self._declared = schemas.declared_types(source, self._names)
        self._commas = all(
            d.punctuation.delimiter == "," or len(d.names) == 1 for d in self._dialects
        )
        tabs = self._dialects and all(d.punctuation.delimiter == "\t" for d in self._dialects)
        self.name = "tsv" if tabs else "csv"

    def _head(self, file: SourceFile) -> Head:
        return read_head(self._storage, file, self._source.encoding, self._source.skip_lines or 0)

    def _read_dialects(self, files: Sequence[SourceFile]) -> None:
        source, model = self._source, None
        for index, file in enumerate(files):
            head = self._head(file)
            if sniffed := sniff(head, source, self._guesser.looks_typed, source.header):
                model = index, sniffed
                if head.text[len(sniffed.preamble) :].strip():
                    break
        described = (
            in_parallel(partial(self._describe, files, *model), range(len(files))) if model else []
        )
        found = [pair for pair in described if pair]
        self.files = [text for text, _ in found]
        self.guesses = list(dict.fromkeys(line for _, lines in found for line in lines))

    def _describe(
        self, files: Sequence[SourceFile], first_index: int, first: Sniffed, index: int
    ) -> tuple[TextFile, list[str]] | None:
        """A file that begins like the first with rows has its dialect; others are sniffed."""
        source, head = self._source, self._head(files[index])
        own: Sniffed | None = first
        if index != first_index and not (
            first.has_header and _begins_with(head.text, first.preamble)
        ):
            header = source.header if first.has_header or source.names else False
            own = sniff(head, source, self._guesser.looks_typed, header)
        if own is None:
            return None
        if own.has_header != first.has_header and source.names is None:
            raise InputError(
                f"{shown(files[first_index].path)} has a header, but {shown(files[index].path)} "
                "seems to have none. Set `names`, or `header: true` if it has one."
            )
        if not first.has_header and len(own.dialect.names) != len(first.dialect.names):
            raise InputError(
                f"{shown(files[first_index].path)} has {len(first.dialect.names)} columns and "
                f"{shown(files[index].path)} has {len(own.dialect.names)}, with no header to "
                "match them by. Set `header`, `names` or `skip_lines`, or narrow `path`."
            )
        punctuation = own.dialect.punctuation
        filler = "" if source.skip_empty_rows is False else f"{punctuation.delimiter} \r\n"
        start = head.offset_of(len(own.preamble))
        text = TextFile(
            index, head.container, start, own.lines, own.dialect, punctuation, filler.encode()
        )
        return text, [*filter(None, [head.remark]), *own.guesses]

    def checker(self, samples: Sequence[tuple[TextFile, bytes]]) -> Checker:
        source, guesser, cpu = self._source, self._guesser, get_backend("cpu")
        rules = Rules(guesser, source.null_values, bool(source.skip_empty_rows), {})
        parts: dict[str, list[Column]] = {}
        for text, data in samples:
            for name, values in Rows(cpu, data, text.layout, rules).texts(set(text.layout.names)):
                parts.setdefault(name, []).append(values)
        self._sample = {name: cpu.concat_columns(columns) for name, columns in parts.items()}

        # A declared type borrows the marks that its column has, and may make rows malformed.
        declared = {}
        if any(kind not in _TEXT_TYPES for kind in self._declared.values()):
            seen = {name: guesser.examine(values) for name, values in self._sample.items()}
            guessed = guesser.choose(seen, self._commas, {})
            declared = {
                name: guesser.declared(name, kind, guessed.get(name, Choice(None)).reading)
                for name, kind in self._declared.items()
                if kind not in _TEXT_TYPES
            }
        self._rules = Rules(guesser, source.null_values, rules.skip_empty_rows, declared)
        open_names = [n for n in self._names if n not in self._declared or n not in self._named]
        blank = CsvChecker(self._rules, dict.fromkeys(open_names, -1))
        self._seen = dict.fromkeys(open_names, Evidence())
        self._seen = self._merge([blank.check(cpu, d, t.layout).evidence for t, d in samples])
        return CsvChecker(self._rules, {name: seen.alive for name, seen in self._seen.items()})

    def _merge(self, blocks: Sequence[Mapping[str, Evidence]]) -> dict[str, Evidence]:
        merged = dict(self._seen)
        for block in blocks:
            for name, seen in block.items():
                merged[name] = merged[name].merge(seen)
        return merged

    def typing(self, evidence: Sequence[tuple[TextFile, Mapping[str, Evidence]]]) -> Typing:
        seen = self._merge([block for _, block in evidence])
        choices = self._guesser.choose(seen, self._commas, self._previous)
        choices |= {name: Choice(r, r.remark) for name, r in self._rules.declared.items()}
        choices |= {n: Choice(None) for n, kind in self._declared.items() if kind in _TEXT_TYPES}
        names = [n for n in self._names if n in self._named or seen[n].has_values or seen[n].marker]

        remarks: dict[str, list[str]] = {}
        for name in names:
            for remark in self._remarks(name, choices[name], seen.get(name)):
                remarks.setdefault(remark, []).append(name)
        guesses = [f"{schemas.listed(own)}: {remark}" for remark, own in remarks.items()]
        if len(names) < len(self._names):
            guesses.append("the empty fields after a trailing separator are no columns (`names`)")
        if any(dialect.all_quoted for dialect in self._dialects) and not self._source.null_values:
            guesses.append('every field is quoted, so `""` is null (`null_values`)')
        kept = set(names)
        by_file = [(path, [n for n in d.names if n in kept]) for d, path in self._dialects.items()]
        if total := self._total_row():
            guesses.append(f"a row with {example(total)} may be a total, and is read as data")
        guesses += schemas.absent_columns(self._source, [(p, dict.fromkeys(n)) for p, n in by_file])

        decoder = CsvDecoder(
            self._rules,
            {name: reading for name in names if (reading := choices[name].reading)},
            frozenset(name for name in names if name in self._declared or seen[name].untidy),
            frozenset(name for name, kind in self._declared.items() if kind == pa.binary()),
        )
        types = {name: self._declared.get(name, choices[name].type) for name in names}
        return Typing(types, decoder, guesses)

    def _total_row(self) -> str | None:
        """The label in the sample's last row, if it is like that of a spreadsheet's totals."""
        for values in itertools.islice(self._sample.values(), 2):
            for label in values.slice(max(0, len(values) - 1), len(values)).to_list():
                if label and _TOTAL.fullmatch(label):
                    return str(label)
        return None

    def _remarks(self, name: str, choice: Choice, seen: Evidence | None) -> list[str]:
        remarks = [choice.remark] if choice.remark else []
        if seen is None or name in self._declared:
            return remarks
        if choice.reading is not None:
            marker = [f"{example(seen.marker)} is null (`null_values`)"] if seen.marker else []
            return remarks + marker
        if not seen.has_values and not seen.marker:
            return ["no values, so text (`dtypes`)"]
        return remarks or self._why_text(name, seen)

    def _why_text(self, name: str, seen: Evidence) -> list[str]:
        """What keeps a column that looks like numbers or dates from being read as such."""
        if self._seen[name].alive and seen.refuter is not None:
            return [_stray_value(seen.refuter)]
        sample = self._sample[name].to_arrow().drop_null() if name in self._sample else []
        texts = [value.as_py() for value in sample[:_HINT_ROWS]]
        values = [value.strip() for value in texts if value.strip()]
        if not values:
            return []
        if any(map(_LEADING_ZERO.fullmatch, values)) and all(map(str.isdigit, values)):
            return ["text, to keep the leading zeros (`dtypes`)"]
        if all(map(_SHORT_DATE.fullmatch, values)) and not self._source.date_order:
            return ["text. If these are dates with two-digit years, set `date_order`"]
        others = [value for value in values if not self._guesser.looks_typed(value)]
        if not others:
            return [f"text, since {example(seen.refuter or values[0])} is unlike the other values"]
        if len(others) <= len(values) / 2 or all(map(_DRESSED_NUMBER.fullmatch, others)):
            return [_stray_value(others[0])]
        if any(text != text.strip(" ") for text in texts) and self._source.trim is None:
            return ["the spaces around values are kept (`trim`)"]
        return []


def _begins_with(text: str, lines: str) -> bool:
    """Whether those are the text's first lines, whole."""
    halves_a_break = lines.endswith("\r") and text.startswith("\n", len(lines))
    return lines.endswith(("\r", "\n")) and text.startswith(lines) and not halves_a_break


def _stray_value(value: str) -> str:
    if _DRESSED_NUMBER.fullmatch(value):
        return f"text, since {example(value)} is not a plain number"
    if value.lstrip("-").isdigit():
        return f"text, to keep every digit of {example(value)} (`dtypes`)"
    return f"text because of {example(value)}. If that stands for no value, add it to `null_values`"
