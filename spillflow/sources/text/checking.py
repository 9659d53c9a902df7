"""Cutting text files into blocks of whole records, and checking every row of them.

A large file is cut at nominal offsets, and each stretch is checked as if its first line began a
record. A stretch reads on to the end of its last record, so the true blocks form a chain from
the start of the file. Where the chain breaks, a stretch began inside quotes, and is checked again
under that assumption. So two parallel rounds always suffice.

While the workers have room, they keep the rows that they decode along the way.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from spillflow.backend import Backend
from spillflow.engine import Executor, Task
from spillflow.engine.reduce import PartialResults, piece
from spillflow.memory.spillable import make_spillable, nested_pin_scope
from spillflow.sources.files import Storage
from spillflow.sources.packing import even_ranges, pack
from spillflow.sources.text.blocks import (
    RecordRange,
    TextBlock,
    block_of,
    content,
    deferred,
    join,
    line_end,
    note_host_work,
    record_end,
    span_of,
    text_bytes,
    too_long,
)
from spillflow.sources.text.content import Content
from spillflow.sources.text.records import on_host
from spillflow.sources.text.syntax import CheckedBlock, Checker, TextFile
from spillflow.sources.text.window import RecordTooLongError, Window, open_window

_LEAST_TASK_BYTES = 2**20
_MOST_JOINED_BYTES = 2**24
_MOST_STREAM_BLOCK_BYTES = 2**26
_MOST_FILES_PER_TASK = 256
_MOST_STREAMS = 4
_Steps = Generator[list[TextBlock], None, None]


@dataclass(frozen=True)
class Keeping:
    """The columns to keep of the checked rows, and the room for them for each byte of text."""

    names: Collection[str] = ()
    room: float = 0


@dataclass(frozen=True)
class _Job:
    """The records of a file that start within `offsets`, or all of them."""

    text: TextFile
    offsets: range | None = None
    inside_quotes: bool = False

    @property
    def nbytes(self) -> int:
        return text_bytes(self.text) if self.offsets is None else len(self.offsets)


@dataclass(frozen=True)
class _Work:
    """What all tasks share. Blocks have about `size` bytes. A task reads `streams` side by side."""

    storage: Storage
    checker: Checker
    size: int
    keeping: Keeping
    streams: int


class _BlockCheckTask:
    """One task's jobs, on a worker."""

    def __init__(self, work: _Work, backend: Backend) -> None:
        self._work, self._backend = work, backend
        self._checker, self._size, self._room = work.checker, work.size, 0.0
        self.kept: dict[tuple[int, int], Any] = {}
        self._small: list[tuple[RecordRange, bytes]] = []
        self._small_bytes = 0

    def run(self, jobs: Sequence[_Job]) -> list[TextBlock]:
        """The open jobs take turns, so that their streams are inflated at the same time."""
        self._room = self._work.keeping.room * sum(job.nbytes for job in jobs)
        blocks, waiting, turns = list[TextBlock](), deque(jobs), deque[_Steps]()
        try:
            while waiting or turns:
                if waiting and len(turns) < self._work.streams:
                    turns.append(self._steps(waiting.popleft()))
                    next(turns[-1])
                elif (step := next(turns[0], None)) is None:
                    turns.popleft()
                else:
                    blocks += step
                    turns.rotate(-1)
        finally:
            for steps in turns:
                steps.close()
        return [*blocks, *self._flush()]

    def _steps(self, job: _Job) -> _Steps:
        """The first step only opens the file."""
        storage, container = self._work.storage, job.text.container
        storage.require_unchanged(container.file)
        note_host_work(self._backend, job.text)
        with open_window(storage, container) as window:
            if job.nbytes >= min(self._size, _LEAST_TASK_BYTES):
                window.read_ahead(min(self._size, _MOST_STREAM_BLOCK_BYTES) * 3 // 2)
            yield []
            if job.offsets is None:
                yield from self._whole_file(window, job.text)
            else:
                yield [*self._flush(), *self._stretch(window, job, job.offsets)]

    def _stretch(self, window: Window, job: _Job, offsets: range) -> Iterator[TextBlock]:
        start = offsets.start
        try:
            if start > job.text.start:
                start = line_end(window, job.text, start - 1)
            if job.inside_quotes and start < offsets.stop:
                start = record_end(window, job.text, start)
        except RecordTooLongError:
            return  # The stretch in which that record starts tells of it.
        if start < offsets.stop:
            yield from self._blocks(window, job.text, start, offsets.stop)

    def _whole_file(self, window: Window, text: TextFile) -> _Steps:
        """A small file waits for others. Its turn comes in file order, since they are joined so."""
        start, small = text.start, min(self._size, _MOST_JOINED_BYTES)
        if not window.read(start + small, start + small + 1):
            span = span_of(window, text, start, max(start, line_end(window, text, start + small)))
            data = content(window, span)
            alike = not self._small or self._small[0][0].text.layout == text.layout
            room = min(self._size, self._checker.most_bytes)
            is_full = not alike or self._small_bytes + len(data) > room
            earlier = list(self._flush()) if is_full else []
            self._small.append((span, data))
            self._small_bytes += len(data)
            yield earlier
            return
        yield list(self._flush())
        size = self._size if text.container.seekable else min(self._size, _MOST_STREAM_BLOCK_BYTES)
        while window.read(start, start + 1):
            blocks = list(self._blocks(window, text, start, start + size))
            start = blocks[-1].spans[0].stop
            window.forget(start)
            yield blocks
            if blocks[-1].too_long:
                return

    def _blocks(self, window: Window, text: TextFile, start: int, stop: int) -> Iterator[TextBlock]:
        """The records that start in that range: in one block, unless the checker needs less."""
        most = self._checker.most_bytes
        if stop - start > most and (whole := self._quick_block(window, text, start, stop)):
            yield whole
            return
        while start < stop and window.read(start, start + 1):
            block = self._block(window, text, start, min(stop, start + most))
            yield block
            start = stop if block.too_long else block.spans[0].stop

    def _quick_block(
        self, window: Window, text: TextFile, start: int, nominal_stop: int
    ) -> TextBlock | None:
        try:
            span = span_of(window, text, start, line_end(window, text, nominal_stop - 1))
        except RecordTooLongError:
            return None
        if not (data := deferred(window, span)):
            return None
        checked = self._checker.check_quickly(self._backend, data, text.layout, self._names)
        return self._keep(block_of(span, checked), checked) if checked else None

    def _block(self, window: Window, text: TextFile, start: int, nominal_stop: int) -> TextBlock:
        try:
            span = span_of(window, text, start, line_end(window, text, nominal_stop - 1))
            checked = self._check(deferred(window, span), text)
            if checked and checked.unclosed and window.read(span.stop, span.stop + 1):
                span = span_of(window, text, start, record_end(window, text, span.stop))
                checked = self._check(deferred(window, span), text)
        except RecordTooLongError:
            return TextBlock([RecordRange(text, start, start, start)], [0], too_long=True)
        return self._keep(block_of(span, checked), checked)

    @property
    def _names(self) -> Collection[str]:
        return self._work.keeping.names if self._room > 0 else ()

    def _check(self, data: Content, text: TextFile) -> CheckedBlock | None:
        return self._checker.check(self._backend, data, text.layout, self._names) if data else None

    def _keep(self, block: TextBlock, checked: CheckedBlock | None) -> TextBlock:
        if checked and checked.frame is not None and checked.frame.rows:
            self._room -= checked.frame.__sizeof__()
            with nested_pin_scope():
                self.kept[block.key] = make_spillable(checked.frame)
        return block

    def _flush(self) -> Iterator[TextBlock]:
        """Checks the waiting small files as one block, or if that finds a flaw, by halves."""
        small, self._small, self._small_bytes = self._small, [], 0
        if small:
            yield from self._together(small)

    def _together(self, small: Sequence[tuple[RecordRange, bytes]]) -> Iterator[TextBlock]:
        spans, texts = zip(*small, strict=True)
        checked = self._check(join(texts), spans[0].text)
        if len(small) == 1:
            yield self._keep(block_of(spans[0], checked), checked)
            return
        if checked and not checked.bad_rows:
            edges = np.cumsum([0, *(len(data) + data.endswith(b"\r") for data in texts)])
            firsts, starts = edges[:-1][np.diff(edges) > 0], on_host(checked.record_starts)
            if (starts.take(np.searchsorted(starts, firsts), mode="clip") == firsts).all():
                rows = np.diff(np.searchsorted(on_host(checked.row_starts), edges)).tolist()
                lines = list(map(_count_lines, texts))
                block = TextBlock(spans, rows, checked.evidence, lines, counts=checked.counts)
                yield self._keep(block, checked)
                return
        yield from self._together(small[: len(small) // 2])
        yield from self._together(small[len(small) // 2 :])


def _count_lines(data: bytes) -> int:
    returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) + returns


def _run(work: _Work, jobs: Sequence[_Job], backend: Backend) -> PartialResults:
    """First the blocks and the keys of those whose rows are kept, and then those rows."""
    task = _BlockCheckTask(work, backend)
    blocks = task.run(jobs)
    return PartialResults([(blocks, list(task.kept)), *task.kept.values()])


def check_blocks(
    executor: Executor,
    storage: Storage,
    checker: Checker,
    texts: Sequence[TextFile],
    size: int,
    keeping: Keeping,
) -> tuple[list[TextBlock], dict[tuple[int, int], tuple[Task, int]]]:
    """Has the workers check all rows.

    Gives the blocks, of about `size` bytes, in order, and by their keys the places of the frames
    that are kept, for `pick_pieces`.
    """
    found: dict[tuple[int, int], TextBlock] = {}
    kept: dict[tuple[int, int], tuple[Task, int]] = {}
    task_bytes = max(size, _LEAST_TASK_BYTES)
    streams = _streams_per_task(executor, texts)
    work = partial(_run, _Work(storage, checker, size, keeping, streams))

    def load(job: _Job) -> float:
        most = math.inf if job.text.container.seekable else task_bytes // streams
        return max(min(job.nbytes, most), task_bytes / _MOST_FILES_PER_TASK)

    def run(jobs: Sequence[_Job], label: str) -> None:
        tasks = [executor.task("check", partial(work, own)) for own in pack(jobs, load, task_bytes)]
        firsts = [executor.task("blocks", partial(piece, 0), task) for task in tasks]
        held = executor.start([*tasks, *firsts])
        bundles, firsts = held[: len(tasks)], held[len(tasks) :]
        executor.wait(firsts, label)
        for bundle, (blocks, keys) in zip(bundles, executor.fetch(firsts), strict=True):
            for block in blocks:
                found[block.key] = block
                kept.pop(block.key, None)
            kept.update((key, (bundle, place)) for place, key in enumerate(keys, 1))

    def chain(text: TextFile) -> Iterator[TextBlock]:
        offset = text.start
        while block := found.get((text.index, offset)):
            yield block
            if block.spans[0].stop == offset:
                return
            offset = block.spans[0].stop

    def reached(text: TextFile) -> float:
        *_, last = chain(text)
        return math.inf if last.too_long else last.spans[0].stop

    jobs = [job for text in texts for job in _jobs(text, size)]
    run(jobs, "Checking rows")
    cut = {job.text.index: job.text for job in jobs if job.offsets}
    ends = {index: reached(text) for index, text in cut.items()}
    again = [
        _Job(job.text, job.offsets, inside_quotes=True)
        for job in jobs
        if job.offsets and job.offsets.stop > ends[job.text.index]
    ]
    if again:
        run(again, "Following quoted line breaks")
    for text in cut.values():
        if reached(text) < text.container.file.size:
            raise too_long(text, text.lines_before + 1 + sum(b.lines[0] for b in chain(text)))
    return [block for text in texts for block in chain(text)], kept


def _streams_per_task(executor: Executor, texts: Sequence[TextFile]) -> int:
    """Enough to inflate on all cores, of which a GPU's worker has more than threads."""
    streams = sum(not text.container.seekable for text in texts)
    wanted = min(streams, CPU_COUNT) / (executor.workers * executor.threads)
    return max(1, min(math.ceil(wanted), _MOST_STREAMS)) if executor.backend == "gpu" else 1


def _jobs(text: TextFile, size: int) -> list[_Job]:
    length = text.container.file.size - text.start
    if not text.container.seekable or length <= size:
        return [_Job(text)]
    return [
        _Job(text, range(text.start + offsets.start, text.start + offsets.stop))
        for offsets in even_ranges(length, math.ceil(length / size))
    ]
