"""Telling which of the listed files are published inputs, whatever they are called now."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import xxhash

from spillflow.config.source import SourceConfig
from spillflow.core.errors import MissingInputError
from spillflow.core.threads import thread_map
from spillflow.core.urls import display_path, is_url, without_container
from spillflow.sinks.base import Sink
from spillflow.sinks.manifest import InputRecord, version_of
from spillflow.sources import SourceFile
from spillflow.sources.files import local_file, root_of, wrap_read_errors
from spillflow.sources.listing import list_files

_HEAD_BYTES = 2**10
_END_BYTES = 2**16
_MOST_REMOTE_LOOKUPS = 32
_MOST_NAMED = 3


@dataclass(eq=False)
class PublishedInput:
    """A published input, and the file that it is now, if there is one.

    `listed` says whether `source.path` matches that file. `gone` is false if it was not looked for.
    """

    record: InputRecord
    file: SourceFile | None = None
    listed: bool = False
    gone: bool = False

    @property
    def changed(self) -> bool:
        """Whether the file has another size or stamp than it was read with."""
        return self.file is not None and not _same_stamp(self.file, self.record)

    @property
    def retargeted(self) -> bool:
        """Whether the path was a link, and leads elsewhere now."""
        target = self.record.target
        return bool(target and self.file and os.path.realpath(self.file.path) != target)

    @property
    def grew(self) -> bool:
        """Whether the file is larger than it was."""
        return self.file is not None and self.file.size > self.record.size


@dataclass(frozen=True)
class Rewrite:
    """New files that may repeat the rows of published inputs which are gone.

    With `same_rows` they hold just those rows. With `covers` they hold at least those.
    """

    old: Sequence[PublishedInput]
    new: Sequence[SourceFile]
    same_rows: bool = False
    covers: bool = True


@dataclass
class MatchedInputs:
    """The published inputs in their order, and the listed files that are none of them."""

    published: list[PublishedInput]
    new: list[SourceFile]
    rewrites: list[Rewrite] = field(default_factory=list)


def abbreviate_paths(paths: Iterable[str]) -> str:
    """A few of these paths, for a message."""
    names = [display_path(path) for path in paths]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def hive_folders(path: str) -> dict[str, str]:
    """The `key=value` folders in a path, as they are spelled."""
    pairs = (
        folder.partition("=") for folder in display_path(path).split("/")[:-1] if "=" in folder
    )
    return {key: value for key, _, value in pairs}


def in_other_partitions(one: str, other: str) -> bool:
    """Whether two paths give one of their Hive columns different values."""
    first, second = hive_folders(one), hive_folders(other)
    return any(first[key] != second[key] for key in first.keys() & second.keys())


def without_links(files: Sequence[SourceFile]) -> tuple[list[SourceFile], list[str]]:
    """Each file under one of its names, and a warning of the others."""
    alike = defaultdict(list)
    for file in files:
        if file.size and not is_url(file.path):
            alike[file.size, file.stamp].append(file)
    repeats = set()
    for group in (group for group in alike.values() if len(group) > 1):
        names: dict[tuple[int, int] | None, list[str]] = defaultdict(list)
        for file in sorted(group, key=lambda each: os.path.realpath(each.path) != each.path):
            others = names[_inode(file.path)]
            if all(in_other_partitions(file.path, other) for other in others):
                others.append(file.path)
            else:
                repeats.add(file.path)
    warning = (
        f"Links to other inputs, whose rows are read once: {abbreviate_paths(sorted(repeats))}."
    )
    return [file for file in files if file.path not in repeats], [warning] * bool(repeats)


def describe_input(file: SourceFile, roots: Sequence[str], destination: Sink) -> InputRecord:
    """What identifies a file, whose Hive folders start at one of `roots`. It has no rows yet."""
    path, local = display_path(file.path), not is_url(file.path)
    roots = [*roots, display_path(file.hive_root).rstrip("/")] if file.hive_root else roots
    root = min((root for root in roots if path.startswith(f"{root}/")), key=len, default=None)
    real = os.path.realpath(path) if local else path
    with wrap_read_errors(path):
        sample = _sample(path, file.size) if local and os.path.isfile(path) else None
    return InputRecord(
        path=path,
        relative=_relative(path, destination),
        target=None if real == path else real,
        depth=0 if root is None else path[len(root) :].count("/"),
        size=file.size,
        stamp=file.stamp,
        sample=sample,
        rows=0,
        version="",
        recipe="",
    )


def source_roots(paths: Iterable[str]) -> list[str]:
    """The folders below which these paths or globs find Hive columns."""
    return [display_path(root_of(path)) for path in paths]


def pair_by_path(
    records: Sequence[InputRecord], listed: Sequence[SourceFile], destination: Sink
) -> MatchedInputs:
    """Knows a file by its path, or by its path from the output."""
    files = {display_path(file.path): file for file in listed}
    shortened = {without_container(path): path for path in files if is_url(path)}
    published = []
    for record in records:
        if record.path not in files and record.path in shortened:
            record = record.model_copy(update={"path": shortened[record.path]})
        file = next(filter(None, map(files.get, _paths(record, destination))), None)
        published.append(PublishedInput(record, file, listed=file is not None))
    known = {each.file for each in published}
    return MatchedInputs(published, [file for file in listed if file not in known])


class InputMatcher:
    """Also knows a file by the inode that a link leads to, and by its content once it has moved."""

    def __init__(self, source: SourceConfig, destination: Sink) -> None:
        self._source, self._destination = source, destination

    def match(self, records: Sequence[InputRecord], listed: Sequence[SourceFile]) -> MatchedInputs:
        """Pairs each record with the file that it is now."""
        inputs = pair_by_path(records, listed, self._destination)
        unlisted = [each for each in inputs.published if each.file is None]
        remote = [each for each in unlisted if is_url(each.record.path)]
        # Each costs a request, so on a store only the latest and the likely are looked for.
        sizes = {file.size for file in inputs.new}
        likely = [each for each in remote if each.record.size in sizes]
        skipped = set(remote).difference(
            remote[-_MOST_REMOTE_LOOKUPS:], likely[-_MOST_REMOTE_LOOKUPS:]
        )
        self.locate([each for each in unlisted if each not in skipped])
        for each in inputs.published:
            if each.file and each.record.target and each.retargeted:
                self._follow_old_target(each, each.file, each.record.target)
        if unclaimed := _unclaimed(inputs, listed):
            self._follow_links(inputs, unclaimed)
        self._follow_content(inputs, listed)
        inputs.new = _unclaimed(inputs, listed)
        return inputs

    def locate(self, published: Sequence[PublishedInput]) -> None:
        """Looks for the files of inputs that `source.path` does not match."""
        pending = [each for each in published if each.file is None and not each.gone]
        for each in pending:
            if not is_url(each.record.path):
                self._locate(each)
        thread_map(self._locate, [each for each in pending if is_url(each.record.path)])

    def _locate(self, published: PublishedInput) -> None:
        record = published.record
        for path in [*_paths(record, self._destination), *filter(None, [record.target])]:
            if is_url(path):
                published.file = self.list_again(path)
            elif os.path.isfile(path):
                published.file = local_file(path)
            if published.file is not None:
                return
        published.gone = True

    def list_again(self, path: str) -> SourceFile | None:
        """The file as the source lists it, which for a Delta table's is only while it is active."""
        try:
            return list_files(self._source.model_copy(update={"path": path}))[0]
        except MissingInputError:
            return None

    def _follow_old_target(self, published: PublishedInput, now: SourceFile, target: str) -> None:
        """A link that has been pointed at another file is a new input."""
        if os.path.isfile(target) and not _starts_with(now, published.record):
            old = local_file(target)
            if _same_stamp(old, published.record):
                self._move(published, old, listed=False)

    def _follow_links(self, inputs: MatchedInputs, unclaimed: Sequence[SourceFile]) -> None:
        """Finds links to unlisted inputs, and copies of other outputs' uniquely named files."""
        names = defaultdict(list)
        for each in inputs.published:
            if not each.listed and each.record.size:
                path = each.file.path if each.file else each.record.path
                for key in _identities(path, each.record.size):
                    names[key].append(each)
        for file in unclaimed:
            for each in (each for key in _identities(file.path, file.size) for each in names[key]):
                if not each.listed and not in_other_partitions(file.path, each.record.path):
                    if each.gone:
                        self._move(each, file)
                    each.file, each.listed = file, True
                    break

    def _follow_content(self, inputs: MatchedInputs, listed: Sequence[SourceFile]) -> None:
        """Finds the content of inputs that are gone, or whose path holds something else now."""
        displaced = [
            each
            for each in inputs.published
            if each.record.rows
            if each.gone
            or (each.file and each.changed and not _starts_with(each.file, each.record))
        ]
        if not displaced:
            return
        settled = {each.file for each in set(inputs.published).difference(displaced)}
        by_head = defaultdict(list)
        for each in displaced:
            record = each.record
            head = record.stamp if is_url(record.path) else (record.sample or "").partition(":")[0]
            by_head[head].append(each)
        lengths = {min(each.record.size, _HEAD_BYTES) for each in displaced}
        for file in (file for file in listed if file not in settled):
            alike = [
                each
                for head in _heads(file, lengths)
                for each in by_head.get(head, ())
                if each.file != file and _starts_with(file, each.record)
                if each in displaced and not in_other_partitions(file.path, each.record.path)
            ]
            # A move keeps a local file's time. Any other likeness may be chance.
            moved = [e for e in alike if _same_stamp(file, e.record) and not is_url(file.path)]
            if moved:
                self._move(moved[0], file)
                displaced.remove(moved[0])
            elif alike:
                for each in alike:
                    each.file, each.listed, each.gone = None, False, True
                inputs.rewrites.append(Rewrite(alike, [file]))

    def _move(self, published: PublishedInput, file: SourceFile, listed: bool = True) -> None:
        now = describe_input(file, source_roots(self._source.paths), self._destination)
        place = now.model_dump(include={"path", "relative", "target", "depth"})
        published.record = published.record.model_copy(update=place)
        published.file, published.listed, published.gone = file, listed, False


def was_only_extended(published: PublishedInput) -> bool:
    """Whether the file is known to start with what was read from it."""
    return published.file is not None and _starts_with(published.file, published.record)


def _unclaimed(inputs: MatchedInputs, listed: Sequence[SourceFile]) -> list[SourceFile]:
    claimed = {each.file for each in inputs.published if each.listed}
    return [file for file in listed if file not in claimed]


def _paths(record: InputRecord, destination: Sink) -> Iterator[str]:
    yield record.path
    if record.relative:
        yield os.path.normpath(os.path.join(destination.config.path, record.relative))


def _relative(path: str, destination: Sink) -> str | None:
    if is_url(path) or is_url(destination.path):
        return None
    return os.path.relpath(path, destination.config.path)


def _same_stamp(file: SourceFile, record: InputRecord) -> bool:
    return (file.size, file.stamp) == (record.size, record.stamp)


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino


def _identities(path: str, size: int) -> Iterator[object]:
    """What no other file has: its inode, and a name that Spillflow gave it."""
    if not is_url(path) and (inode := _inode(path)):
        yield inode
    if version_of(path):
        yield os.path.basename(path), size


def _sample(path: str, size: int) -> str:
    """Hashes of the start of a file, and of both ends of its first `size` bytes."""
    with open(path, "rb") as file:
        start = file.read(min(size, _END_BYTES))
        file.seek(max(len(start), size - _END_BYTES))
        end = file.read(size - file.tell())
    return ":".join(xxhash.xxh3_64_hexdigest(each) for each in (start[:_HEAD_BYTES], start + end))


def _heads(file: SourceFile, lengths: Iterable[int]) -> set[str]:
    """What the record of a file that this one starts with would have, for each of its `lengths`."""
    if is_url(file.path):
        return {file.stamp} - {""}
    if not file.size:
        return set()
    with wrap_read_errors(file.path), open(file.path, "rb") as opened:
        start = opened.read(_HEAD_BYTES)
    return {xxhash.xxh3_64_hexdigest(start[:length]) for length in lengths}


def _starts_with(file: SourceFile, record: InputRecord) -> bool:
    if is_url(file.path):
        return _same_stamp(file, record)
    if record.sample is None or file.size < record.size:
        return False
    with wrap_read_errors(file.path):
        return _sample(file.path, record.size) == record.sample
