"""One table from many text files: guessed from a sample, then confirmed over all rows."""

from __future__ import annotations

import bisect
import dataclasses
import itertools
import math
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spillflow.backend import get_backend
from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError
from spillflow.core.threads import thread_map
from spillflow.core.urls import display_path
from spillflow.sources import schema as schemas
from spillflow.sources.base import FileSource, OpenedSource, Predicate, project
from spillflow.sources.files import SourceFile, Storage, evenly_spaced
from spillflow.sources.hive import HivePartitioning
from spillflow.sources.packing import pack
from spillflow.sources.pruning import rules_out
from spillflow.sources.text import blocks
from spillflow.sources.text.blocks import RecordRange, TextBlock
from spillflow.sources.text.reader import Batch, TextReader, quarantine_malformed
from spillflow.sources.text.syntax import (
    EMPTY_ROWS,
    REPEATED_HEADERS,
    InferredTypes,
    MalformedRow,
    Syntax,
    TextFile,
)
from spillflow.sources.text.window import open_window
from spillflow.sources.types import fixed_width
from spillflow.sources.values.inference import example

if TYPE_CHECKING:
    from spillflow.engine import Executor, Task
    from spillflow.sources.text.checking import Keeping

_SAMPLED_FILES = 4
_SAMPLE_BYTES = 2**18
_MOST_CPU_BLOCK_BYTES, _MOST_GPU_BLOCK_BYTES = 2**24, 2**27
# A one-digit field and its separator decode to eight bytes.
_MOST_EXPANSION = 4
_MOST_PART_ROWS = 2**30
_FILES_PER_PART = 512
_OFFSET_BYTES = 4


class TextSource(FileSource):
    """Files whose types have to be guessed."""

    provisional = True
    rows = None

    def __init__(
        self,
        source: SourceConfig,
        files: Sequence[SourceFile],
        previous: pa.Schema | None,
        folders: HivePartitioning,
        syntax: Syntax,
    ) -> None:
        self.source, self.files, self.format = source, files, syntax.name
        self._previous, self._syntax, self._folders = previous, syntax, folders
        self._storage = Storage(source.storage_options)
        first, later = syntax.files[:_SAMPLED_FILES], syntax.files[_SAMPLED_FILES:]
        sampled = thread_map(self._sample, [*first, *evenly_spaced(later, _SAMPLED_FILES)])
        samples = [(span, data) for span, data in sampled if data]
        self._checker = syntax.checker([(span.text, data) for span, data in samples])

        cpu, self._samples = get_backend("cpu"), list[TextBlock]()
        for span, data in samples:
            checked = self._checker.check(cpu, data, span.text.layout)
            if checked.bad_rows and source.on_malformed == "fail":
                raise _malformed(span.text, span.text.lines_before + 1, checked.bad_rows[0])
            if span.stop - span.start <= _SAMPLE_BYTES:
                syntax.confirm_rows(span.text, len(checked.row_starts) + len(checked.bad_rows))
            self._samples.append(blocks.block_of(span, checked))
        self._typing = syntax.typing(self._evidence(self._samples))
        self.schema, guesses = self._settle(self._typing)
        self.guesses = guesses + self._review(self._samples, [span for span, _ in sampled])

        self._sample_rows = self._decode_samples()
        self._sample_bytes = max(1, sum(len(data) for _, data in samples))
        expansion = self._sample_rows.nbytes / self._sample_bytes
        self.decoded_bytes = math.ceil(expansion * sum(map(blocks.text_bytes, syntax.files)))

    def _sample(self, text: TextFile) -> tuple[RecordRange, bytes]:
        with open_window(self._storage, text.container) as window:
            span = blocks.first_span(window, text, _SAMPLE_BYTES)
            return span, blocks.content(window, span)

    def _evidence(self, found: Sequence[TextBlock]) -> list[tuple[TextFile, Any]]:
        """That of each block with rows. The blocks of a file follow each other from its start."""
        evidence, lines_read = [], Counter[int]()
        for block in found:
            text = block.spans[0].text
            if any(block.rows):
                place = partial(_place, block, lines_read[text.index])
                evidence.append((text, self._syntax.located(block.evidence, place)))
            lines_read[text.index] += block.lines[0]
        return evidence

    def _review(self, found: Sequence[TextBlock], spans: Sequence[RecordRange]) -> list[str]:
        empty_rows = sum(block.counts[EMPTY_ROWS] for block in found)
        return [
            *self._syntax.review([(block.spans[0].text, block.counts) for block in found]),
            *_empty_row_guesses(self.source, empty_rows, sum(s.filler_rows for s in spans)),
        ]

    def _is_plain(self, block: TextBlock, typing: InferredTypes) -> bool:
        if block.bad_rows or block.counts[REPEATED_HEADERS]:
            return False
        return self._syntax.is_plain(block.evidence, typing)

    def _settle(self, typing: InferredTypes) -> tuple[pa.Schema, list[str]]:
        in_folders = [name for name in self._folders.names if name not in typing.types]
        declared = schemas.declared_types(self.source, in_folders)
        from_folders, guessed = self._folders.types(in_folders, declared, self._previous)
        types = {**typing.types, **from_folders}
        schema, changed = schemas.evolve_schema(self.source, types, self._previous)
        if not len(schema):
            raise InputError(
                f"{display_path(self.files[0].path)} is empty: it has no columns to read."
            )
        schemas.require_declared_columns(self.source, types, self._previous)
        guesses = [*self._syntax.guesses, *typing.guesses, *guessed, *changed]
        return self._syntax.annotated(schema), guesses

    def _decode_samples(self) -> pa.Table:
        folders = self._folders.values(self.schema)
        batches = [
            Batch(
                block.spans,
                block.rows,
                [folders[block.spans[0].text.index]],
                self._is_plain(block, self._typing),
                block.key,
            )
            for block in self._samples
        ]
        reader = TextReader(self._storage, self._typing.decoder, self.schema, batches)
        return reader(get_backend("cpu"), self.schema.names).to_arrow()

    def head(self, rows: int) -> pa.Table:
        """Stops where the sample does, since the types are only known to hold for that."""
        unbroken = 0
        leading = {text.index for text in self._syntax.files[:_SAMPLED_FILES]}
        for block in self._samples:
            (span,) = block.spans
            if unbroken and span.text.index not in leading:
                break
            unbroken += block.rows[0]
            if span.stop - span.start > _SAMPLE_BYTES:
                break
        return self._sample_rows.slice(0, min(rows, unbroken))

    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        from spillflow.engine import Partition, Table
        from spillflow.sources.text.checking import check_blocks

        most = executor.partition_size(self.source.part_size, self.decoded_bytes)
        on_gpu = executor.backend == "gpu"
        largest = _MOST_GPU_BLOCK_BYTES if on_gpu else _MOST_CPU_BLOCK_BYTES
        size = max(1, min(most // _MOST_EXPANSION, largest))
        checker, texts = self._checker.expecting(self._typing.decoder), self._syntax.files
        keeping = self._keeping(executor, columns)
        found, kept = check_blocks(executor, self._storage, checker, texts, size, keeping)
        owner = uuid.uuid4().hex
        malformed = self._handle_bad_rows(executor, found, quarantine, owner)
        self._confirm_rows(found)
        typing = self._syntax.typing(self._evidence(found))
        for problem in typing.undecided:
            raise InputError(problem)
        if not typing.decoder.agrees_with(self._typing.decoder):
            kept = {}  # A type has changed since the sample, so the rows are decoded again.
        whole, guesses = self._settle(typing)
        guesses += self._review(found, [span for block in found for span in block.spans])
        schema, folders = project(whole, columns), self._folders.values(whole)
        from_folders = set(self._folders.names).difference(typing.types)
        on_folders = [p for p in predicates if p.column in from_folders]

        def is_wanted(span: RecordRange) -> bool:
            values = folders[span.text.index]
            return not any(
                (value := values.get(p.column)) is None
                or rules_out(p, whole.field(p.column).type, value, value)
                for p in on_folders
            )

        # The rows of a partition are numbered consecutively, so none spans pruned rows.
        file_rows, unbroken = [0] * len(self.files), list[list[tuple[int, Batch]]]()
        row, next_row = 0, -1
        for block in found:
            first_row = row
            filled = [pair for pair in zip(block.spans, block.rows, strict=True) if pair[1]]
            for wanted, members in itertools.groupby(filled, lambda pair: is_wanted(pair[0])):
                spans, rows = zip(*members, strict=True)
                for span, count in zip(spans, rows, strict=True):
                    file_rows[span.text.index] += count
                if wanted:
                    plain = self._is_plain(block, typing)
                    values = [folders[span.text.index] for span in spans]
                    batch = Batch(spans, rows, values, plain, block.key, row - first_row)
                    if row != next_row:
                        unbroken.append([])
                    unbroken[-1].append((row, batch))
                    next_row = row + sum(rows)
                row += sum(rows)

        weigh = partial(_weigh, *self._scale(schema))

        def load(entry: tuple[int, Batch]) -> float:
            batch = entry[1]
            shares = (sum(batch.rows) / _MOST_PART_ROWS, len(batch.spans) / _FILES_PER_PART)
            return max(weigh(batch), most * max(shares))

        reader = partial(TextReader, self._storage, typing.decoder, schema, owner=owner)
        parts = []
        least = (executor.least_parts(int(sum(map(load, series))), most) for series in unbroken)
        runs = (pack(each, load, most, count) for each, count in zip(unbroken, least, strict=True))
        for entries in itertools.chain.from_iterable(runs):
            batches = [batch for _, batch in entries]
            count = sum(sum(batch.rows) for batch in batches)
            parts.append(Partition(reader(batches), entries[0][0], count, sum(map(weigh, batches))))
        for i, task in _assembled(executor, [part.source for part in parts], kept).items():
            parts[i] = dataclasses.replace(parts[i], source=task)
        table = Table(schema, parts or [Partition(reader([]), 0, 0, 0)])
        return OpenedSource(table, file_rows, typing.prior.on(whole), malformed, guesses)

    def _keeping(self, executor: Executor, columns: Sequence[str] | None) -> Keeping:
        """All rows if they fit. Of text that is dear to read again, as many as fit."""
        from spillflow.sources.text.checking import Keeping

        texts = self._syntax.files
        streams = any(not text.container.seekable for text in texts)
        if self.decoded_bytes > executor.cache_size and not streams:
            return Keeping()
        names = set(self._typing.types if columns is None else columns)
        return Keeping(names, executor.cache_size / max(1, sum(map(blocks.text_bytes, texts))))

    def _confirm_rows(self, found: Sequence[TextBlock]) -> None:
        counts = [0] * len(self.files)
        for block in found:
            counts[block.spans[0].text.index] += block.bad_rows
            for span, rows in zip(block.spans, block.rows, strict=True):
                counts[span.text.index] += rows
        for text in self._syntax.files:
            self._syntax.confirm_rows(text, counts[text.index])

    def _scale(self, schema: pa.Schema) -> tuple[int, float]:
        """The decoded bytes of those columns for each row, and for each byte of text."""
        sample, per_row, per_byte = self._sample_rows, 0, 0.0
        known = dict(zip(sample.column_names, sample.columns, strict=True))
        for field in schema:
            width = fixed_width(field.type)
            per_row += width or _OFFSET_BYTES
            if width is None and field.name in known and known[field.name].type == field.type:
                payload = known[field.name].nbytes - _OFFSET_BYTES * len(sample)
                per_byte += max(0, payload) / self._sample_bytes
            elif width is None:
                per_byte += 1 / len(self.schema)
        return per_row, per_byte

    def _handle_bad_rows(
        self, executor: Executor, found: Sequence[TextBlock], quarantine: str | None, owner: str
    ) -> int:
        """Fails on the first malformed row, or has them all written out, and counts them."""
        flawed: list[tuple[RecordRange, int]] = []
        for _, own in itertools.groupby(found, lambda block: block.spans[0].text.index):
            lines = 0
            for block in own:
                span = block.spans[0]
                first_line = span.text.lines_before + lines + 1
                if block.too_long:
                    raise blocks.too_long(span.text, first_line)
                if block.first_bad_row:
                    if self.source.on_malformed == "fail" or quarantine is None:
                        raise _malformed(span.text, first_line, block.first_bad_row, self.source)
                    flawed.append((span, first_line))
                lines += block.lines[0]
        if flawed and quarantine:
            batches = pack(flawed, lambda pair: pair[0].stop - pair[0].start, _MOST_CPU_BLOCK_BYTES)
            write = partial(quarantine_malformed, self._storage, self._checker, quarantine)
            tasks = [executor.task("malformed", partial(write, batch, owner)) for batch in batches]
            executor.compute(tasks, "Setting malformed rows aside")
        return sum(block.bad_rows for block in found)


def _assembled(
    executor: Executor, readers: Sequence[Any], kept: Mapping[tuple[int, int], tuple[Task, int]]
) -> dict[int, Task]:
    """Has the workers begin to join kept blocks into partitions. Gives those by their numbers."""
    from spillflow.engine.exchange import pick_pieces

    tasks = {}
    for i, reader in enumerate(readers):
        if keys := [key for key in dict.fromkeys(b.block for b in reader.batches) if key in kept]:
            pieces = pick_pieces(executor, [kept[key] for key in keys])
            tasks[i] = executor.task("read", partial(reader.assemble, keys), *pieces)
    return dict(zip(tasks, executor.start(list(tasks.values())), strict=True))


def _place(block: TextBlock, lines_read: int, line: int) -> str:
    """Where a block's line is, if so many lines of its first file's rows come before the block."""
    starts = [0, *itertools.accumulate(block.lines[:-1])]
    own = bisect.bisect_right(starts, line) - 1
    text = block.spans[own].text
    number = text.lines_before + lines_read + line - starts[own] + 1
    return f"line {number} of {display_path(text.container.file.path)}"


def _weigh(per_row: int, per_byte: float, batch: Batch) -> int:
    nbytes = sum(span.used - span.start for span in batch.spans)
    return math.ceil(per_row * sum(batch.rows) + per_byte * nbytes)


def _malformed(
    text: TextFile, first_line: int, bad_row: MalformedRow, source: SourceConfig | None = None
) -> InputError:
    if source is not None and source.on_malformed == "quarantine":
        way_out = "Only a pipeline's run has a quarantine to keep such rows in."
    else:
        way_out = "To set such rows aside, use `on_malformed: quarantine`."
    return InputError(
        f"{display_path(text.container.file.path)}, line {first_line + bad_row.line}: the row "
        f"{example(bad_row.raw)} {bad_row.reason}. {bad_row.advice} {way_out}".replace(".  ", ". ")
    )


def _empty_row_guesses(source: SourceConfig, within: int, at_the_end: int) -> list[str]:
    guesses = []
    if within and not source.skip_empty_rows:
        guesses.append("rows in which every field is empty are kept, as nulls (`skip_empty_rows`)")
    if at_the_end and not source.skip_empty_rows:
        guesses.append(
            f"rows of bare separators at the end of a file are left out: {at_the_end:,} in all "
            "(`skip_empty_rows`)"
        )
    return guesses
