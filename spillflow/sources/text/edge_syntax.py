"""Edge lists and Matrix Market files as the scan sees them: delimited text, two ids first."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import pyarrow as pa

from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError
from spillflow.core.threads import thread_map
from spillflow.core.urls import display_path
from spillflow.sources.files import SourceFile
from spillflow.sources.prior_inference import PriorInference
from spillflow.sources.text import edge_headers
from spillflow.sources.text.csv_syntax import CsvSyntax
from spillflow.sources.text.edge_headers import Preamble, lines_of
from spillflow.sources.text.encoding import FileHead
from spillflow.sources.text.syntax import TextFile
from spillflow.sources.values.inference import TypeEvidence
from spillflow.sources.values.numbers import IntegerParser

# Programs write these files, so a number is plain, and a word such as `NA` is an id.
_DEFAULTS = {"null_values": [], "decimal": ".", "thousands": "", "escape": ""}


class EdgeSyntax(CsvSyntax):
    """An edge on each line. The two columns of ids get one type: integers, or else text."""

    def __init__(
        self, source: SourceConfig, files: Sequence[SourceFile], prior: PriorInference
    ) -> None:
        unset = {key: item for key, item in _DEFAULTS.items() if getattr(source, key) is None}
        super().__init__(source.model_copy(update=unset), files, prior)
        self.name = "edges"

    def _preamble(self, head: FileHead) -> Preamble | None:
        return edge_headers.edge_list(head, self._source)

    def _head(self, file: SourceFile) -> FileHead:
        """A head that reaches past the comments."""
        head, skipped = super()._head(file), self._source.skip_lines or 0
        while not head.is_whole:
            lines = list(lines_of(head.text))
            if any(line.is_data for line in lines[skipped:]):
                break
            longer = self._head_with(file, 2 * len(lines))
            if longer.text == head.text and not longer.is_whole:
                raise InputError(
                    f"{display_path(file.path)} has no row in its first {len(lines):,} lines."
                )
            head = longer
        return head

    def _read_dialects(self, files: Sequence[SourceFile]) -> None:
        texts, guesses = list[TextFile](), list[str]()
        self._preambles: dict[int, Preamble] = {}
        for index, found in enumerate(thread_map(self._opening, files)):
            if found is not None:
                head, own, start = found
                layout = own.dialect, own.dialect.punctuation
                texts.append(TextFile(index, head.container, start, own.last.number, *layout, b""))
                self._preambles[index] = own
                guesses += [*head.remarks, *own.guesses]
        self.files, self.guesses = texts, list(dict.fromkeys(guesses))

    def _opening(self, file: SourceFile) -> tuple[FileHead, Preamble, int] | None:
        """The file's preamble and the offset of its rows. The head's text is not kept."""
        head = self._head(file)
        if (own := self._preamble(head)) is None:
            return None
        return dataclasses.replace(head, text=""), own, head.offset_of(own.last.stop)

    @functools.cached_property
    def _all_promise(self) -> bool:
        """If not, the files may be one that was split, whose first lines count all their rows."""
        return all(own.promised for own in self._preambles.values())

    @functools.cached_property
    def _ends(self) -> list[str]:
        return list(dict.fromkeys(name for text in self.files for name in text.layout.names[:2]))

    def _merge(self, blocks: Sequence[Mapping[str, TypeEvidence]]) -> dict[str, TypeEvidence]:
        merged = super()._merge(blocks)
        ends = [name for name in self._ends if name in merged]
        parsers = enumerate(self._inferrer.parsers)
        integers = TypeEvidence(
            sum(1 << i for i, each in parsers if isinstance(each, IntegerParser))
        )
        both = functools.reduce(TypeEvidence.merge, (merged[name] for name in ends), integers)
        return merged | dict.fromkeys(ends, both)

    def confirm_rows(self, text: TextFile, rows: int) -> None:
        promised = self._preambles[text.index].promised
        if promised and rows < promised[0] and self._all_promise:
            raise InputError(
                f"{display_path(text.container.file.path)}, line {promised[1]}: {promised[0]:,} "
                f"edges are announced, and the file ends after {rows:,}. It is cut short. If that "
                f"is meant, set `skip_lines: {promised[1]}` and `format: edges`."
            )


class MatrixMarketSyntax(EdgeSyntax):
    """A sparse matrix's entries, whose types, bounds and number the file declares."""

    def __init__(
        self, source: SourceConfig, files: Sequence[SourceFile], prior: PriorInference
    ) -> None:
        super().__init__(source, files, prior)
        self.name = "mtx"
        first = self._preambles[0]
        for index, own in self._preambles.items():
            if (own.matrix, own.types) != (first.matrix, first.types):
                raise InputError(
                    f"{display_path(files[0].path)} and {display_path(files[index].path)} differ "
                    "in size, type or symmetry, so they are not parts of one matrix. Narrow `path`."
                )
        self._declared = {**first.types, **self._declared}

    def _preamble(self, head: FileHead) -> Preamble:
        return edge_headers.matrix_market(head, self._source)

    def confirm_rows(self, text: TextFile, rows: int) -> None:
        if (promised := self._preambles[text.index].promised) and rows != promised[0]:
            cause = "It is cut short" if rows < promised[0] else "Correct that line"
            raise InputError(
                f"{display_path(text.container.file.path)}, line {promised[1]}: {promised[0]:,} "
                f"entries are announced, and the file has {rows:,}. {cause}."
            )

    def annotated(self, schema: pa.Schema) -> pa.Schema:
        matrix, ends = self._preambles[0].matrix, self._ends
        return pa.schema([matrix.on(f) if matrix and f.name in ends else f for f in schema])
