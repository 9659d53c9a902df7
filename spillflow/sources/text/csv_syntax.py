"""CSV and TSV as the scan sees them: each file's dialect, and the columns' types."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from spillflow.backend import get_backend
from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError
from spillflow.core.threads import thread_map
from spillflow.core.types import type_name
from spillflow.core.urls import display_path
from spillflow.sources import schema as schemas
from spillflow.sources.files import SourceFile, Storage
from spillflow.sources.prior_inference import PriorInference
from spillflow.sources.provenance import written_types
from spillflow.sources.text.csv_block import CsvChecker, CsvDecoder
from spillflow.sources.text.csv_remarks import Sample
from spillflow.sources.text.csv_rows import CsvRules, Rows
from spillflow.sources.text.dialect import Dialect
from spillflow.sources.text.encoding import FileHead, read_head
from spillflow.sources.text.escapes import look_like_escapes
from spillflow.sources.text.quoting import JOINED_ROWS
from spillflow.sources.text.rewriting import STAND_IN, LongDelimiter
from spillflow.sources.text.sniffer import SniffResult, sniff
from spillflow.sources.text.syntax import REPEATED_HEADERS, Checker, InferredTypes, Syntax, TextFile
from spillflow.sources.values.inference import InferredType, TypeEvidence, TypeInferrer, example

_TEXT_TYPES = (pa.string(), pa.binary())
_AS_EXPORTED = {
    "header": True,
    "delimiter": ",",
    "skip_lines": 0,
    "trim": False,
    "skip_empty_rows": False,
    "escape": "",
}
_QUOTED_HEADER = re.compile(r'"[^"]*"(?:,"[^"]*")+\n')


class CsvSyntax(Syntax):
    """Delimited text. Files may differ in dialect and columns, which are matched by name."""

    def __init__(
        self, source: SourceConfig, files: Sequence[SourceFile], prior: PriorInference
    ) -> None:
        self._storage, self._inferrer = Storage(source.storage_options), TypeInferrer(source)
        self._exported = written_types(self._storage, files)
        if self._exported:
            unset = {
                key: item for key, item in _AS_EXPORTED.items() if getattr(source, key) is None
            }
            source = source.model_copy(update=unset)
            prior = dataclasses.replace(prior, types={**self._exported, **prior.types})
        self._rewriting = None
        if source.delimiter and len(source.delimiter.encode()) > 1:
            self._rewriting = LongDelimiter(source.delimiter)
            source = source.model_copy(update={"delimiter": STAND_IN})
        self._source, self._prior, self._has_header = source, prior, prior.header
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

    def _head(self, file: SourceFile) -> FileHead:
        return self._head_with(file, self._source.skip_lines or 0)

    def _head_with(self, file: SourceFile, lines: int) -> FileHead:
        encoding = self._source.encoding
        return read_head(self._storage, file, encoding, lines, lambda _: self._rewriting)

    def _sniff(self, head: FileHead, header: bool | None) -> SniffResult | None:
        found = sniff(head, self._source, self._inferrer.looks_typed, header, self._prior)
        if found is None or not self._exported:
            return found
        dialect = dataclasses.replace(found.dialect, all_quoted=False, header=None)
        return dataclasses.replace(found, dialect=dialect)

    def _read_dialects(self, files: Sequence[SourceFile]) -> None:
        source, model = self._source, None
        for index, file in enumerate(files):
            head = self._head(file)
            if sniffed := self._sniff(head, source.header):
                model, self._has_header = (index, sniffed), sniffed.has_header
                if head.text[len(sniffed.preamble) :].strip():
                    break
        described = (
            thread_map(partial(self._describe, files, *model), range(len(files))) if model else []
        )
        found = [pair for pair in described if pair]
        self.files = [text for text, _ in found]
        self.guesses = list(dict.fromkeys(line for _, lines in found for line in lines))

    def _describe(
        self, files: Sequence[SourceFile], first_index: int, first: SniffResult, index: int
    ) -> tuple[TextFile, list[str]] | None:
        """A file that begins like the first with rows has its dialect; others are sniffed."""
        source, head = self._source, self._head(files[index])
        own: SniffResult | None = first
        if index != first_index and not (
            first.has_header and _begins_with(head.text, first.preamble)
        ):
            header = source.header if first.has_header or source.names else False
            own = self._sniff(head, header)
        if own is None:
            return None
        if own.has_header != first.has_header and source.names is None:
            raise InputError(
                f"{display_path(files[first_index].path)} has a header, but "
                f"{display_path(files[index].path)} seems to have none. Set `names`, or `header: "
                "true` if it has one."
            )
        if not first.has_header and len(own.dialect.names) != len(first.dialect.names):
            raise InputError(
                f"{display_path(files[first_index].path)} has {len(first.dialect.names)} columns "
                f"and {display_path(files[index].path)} has {len(own.dialect.names)}, with no "
                "header to match them by. Set `header`, `names` or `skip_lines`, or narrow `path`."
            )
        punctuation = own.dialect.punctuation
        filler = "" if source.skip_empty_rows is False else f"{punctuation.delimiter} \r\n"
        if source.skip_empty_rows is None and _QUOTED_HEADER.fullmatch(own.preamble):
            # Arrow's writer quotes every name, and its rows of bare separators are rows of nulls.
            filler = " \r\n"
        start = head.offset_of(len(own.preamble))
        text = TextFile(
            index, head.container, start, own.lines, own.dialect, punctuation, filler.encode()
        )
        return text, [*head.remarks, *own.guesses]

    def checker(self, samples: Sequence[tuple[TextFile, bytes]]) -> Checker:
        source, inferrer, cpu = self._source, self._inferrer, get_backend("cpu")
        rules = CsvRules(
            inferrer,
            source.null_values,
            bool(source.skip_empty_rows),
            declared={},
            escaped_null=bool(source.escape) or (source.escape, source.null_values) == (None, None),
            count_backslashes=source.escape is None,
        )
        rows = [(text, Rows(cpu, data, text.layout, rules)) for text, data in samples]
        self._sample = Sample(source, inferrer, rows)

        # A declared type borrows the marks that its column has, and may make rows malformed.
        declared, self._declared_styles = {}, {}
        if any(kind not in _TEXT_TYPES for kind in self._declared.values()):
            seen = {
                name: inferrer.gather_evidence(values)
                for name, values in self._sample.columns.items()
            }
            guessed = inferrer.choose(seen, self._commas, PriorInference(styles=self._prior.styles))
            self._declared_styles = {n: guessed[n].styles for n in self._declared if n in guessed}
            declared = {
                name: inferrer.declared(name, kind, guessed.get(name, InferredType(None)).parser)
                for name, kind in self._declared.items()
                if kind not in _TEXT_TYPES
            }
        self._rules = dataclasses.replace(rules, declared=declared)
        open_names = [n for n in self._names if n not in self._declared or n not in self._named]
        blank = CsvChecker(self._rules, dict.fromkeys(open_names, -1))
        self._seen = dict.fromkeys(open_names, TypeEvidence())
        self._seen = self._merge([blank.check(cpu, d, t.layout).evidence for t, d in samples])
        return CsvChecker(self._rules, {name: seen.candidates for name, seen in self._seen.items()})

    def _merge(self, blocks: Sequence[Mapping[str, TypeEvidence]]) -> dict[str, TypeEvidence]:
        merged = dict(self._seen)
        for block in blocks:
            for name, seen in block.items():
                merged[name] = merged[name].merge(seen)
        return merged

    def typing(
        self, evidence: Sequence[tuple[TextFile, Mapping[str, TypeEvidence]]]
    ) -> InferredTypes:
        seen = self._merge([block for _, block in evidence])
        choices = self._inferrer.choose(seen, self._commas, self._prior)
        choices |= {name: InferredType(r, r.remark) for name, r in self._rules.declared.items()}
        choices |= {
            n: InferredType(None) for n, kind in self._declared.items() if kind in _TEXT_TYPES
        }
        names = [n for n in self._names if n in self._named or seen[n].has_values or seen[n].marker]

        remarks: dict[str, list[str]] = {}
        for name in names:
            if name in self._declared:
                own = list(filter(None, [choices[name].remark]))
            else:
                own = self._sample.remarks(name, choices[name], seen[name])
            for remark in own:
                remarks.setdefault(remark, []).append(name)
        guesses = [f"{schemas.abbreviate_names(own)}: {remark}" for remark, own in remarks.items()]
        if len(names) < len(self._names):
            guesses.append("the empty fields after a trailing separator are no columns (`names`)")
        if any(dialect.all_quoted for dialect in self._dialects) and not self._source.null_values:
            guesses.append('every field is quoted, so `""` is null (`null_values`)')
        kept = set(names)
        by_file = [(path, [n for n in d.names if n in kept]) for d, path in self._dialects.items()]
        if total := self._sample.total_row():
            guesses.append(f"a row with {example(total)} may be a total, and is read as data")
        guesses += schemas.absent_columns(self._source, [(p, dict.fromkeys(n)) for p, n in by_file])

        decoder = CsvDecoder(
            self._rules,
            {name: parser for name in names if (parser := choices[name].parser)},
            frozenset(name for name in names if name in self._declared or seen[name].untidy),
            frozenset(name for name, kind in self._declared.items() if kind == pa.binary()),
            frozenset(self._names.keys() - kept),
        )
        types = {name: self._declared.get(name, choices[name].type) for name in names}
        undecided = [
            f"Column `{name}` was published as {type_name(types[name])}, but in the new files "
            f"{choice.remark}."
            for name, choice in choices.items()
            if choice.ambiguous and choice.parser
        ]
        shown_styles = {n: choices[n].styles for n in seen if seen[n].has_values}
        return InferredTypes(types, decoder, guesses, self._next_precedent(shown_styles), undecided)

    def _next_precedent(self, shown_styles: Mapping[str, set[str]]) -> PriorInference:
        styles = dict(self._prior.styles)
        for name, own in {**shown_styles, **self._declared_styles}.items():
            if own:
                styles[name] = sorted(own.union(styles.get(name, ())))
        unquoted = bool(self._source.quote) and any(not d.punctuation.quote for d in self._dialects)
        return PriorInference({}, styles, self._has_header, unquoted or self._prior.unquoted)

    def located(self, evidence: Mapping[str, TypeEvidence], place: Callable[[int], str]) -> Any:
        return {
            name: seen if seen.line is None else dataclasses.replace(seen, place=place(seen.line))
            for name, seen in evidence.items()
        }

    def review(self, counts: Sequence[tuple[TextFile, Counter[str]]]) -> list[str]:
        total, remarks = Counter[str](), []
        for _, own in counts:
            total.update(own)
        for text in (text for text, own in counts if own["control"] or own["backslash"]):
            if look_like_escapes(total, text.punctuation.delimiter):
                raise InputError(
                    f"{display_path(text.container.file.path)} has backslashes that look like the "
                    "escapes of a database dump, such as `\\n` for a line break. To read them so, "
                    "set `escape: '\\'`; to keep them as they are, set `escape: ''`."
                )
        if (total["control"] or total["backslash"] or total["separator"]) and not total["other"]:
            remarks.append("backslashes are kept as they are, and escape nothing (`escape`)")
        if joined := total[JOINED_ROWS]:
            remarks.append(
                f"quotes join lines that each look like a row into one: {joined:,} times (`quote`)"
            )
        if total["null"] and self._rules.escaped_null:
            remarks.append("`\\N` is null, also in text (`null_values`)")
        if repeats := total[REPEATED_HEADERS]:
            remarks.append(f"rows that repeat the header are left out: {repeats:,} in all")
        return remarks


def _begins_with(text: str, lines: str) -> bool:
    """Whether those are the text's first lines, whole."""
    halves_a_break = lines.endswith("\r") and text.startswith("\n", len(lines))
    return lines.endswith(("\r", "\n")) and text.startswith(lines) and not halves_a_break
