"""Which inputs a run reads, and what it keeps of the published version."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from spillflow.config.pipeline import PipelineConfig
from spillflow.core.errors import InputError
from spillflow.core.threads import thread_map
from spillflow.core.urls import display_path
from spillflow.pipeline.identity import (
    InputMatcher,
    MatchedInputs,
    PublishedInput,
    Rewrite,
    abbreviate_paths,
    hive_folders,
    pair_by_path,
    was_only_extended,
    without_links,
)
from spillflow.pipeline.lineage import Lineage, Origins
from spillflow.sinks.base import Sink
from spillflow.sinks.keys import KEYED_MODES
from spillflow.sinks.manifest import FeedRecord, FileRecord, InputRecord, Manifest
from spillflow.sources import SourceFile
from spillflow.sources.feed import Batch, Feed

_ELSEWHERE = "To build from other inputs, choose a new `export.path`."


@dataclass(frozen=True)
class Increment:
    """The files to read, none if the output is up to date, and the records that stay."""

    files: Sequence[SourceFile]
    kept_inputs: Sequence[InputRecord] = ()
    kept_files: Sequence[FileRecord] = ()
    reuses_state: bool = False
    warnings: Sequence[str] = ()
    reread_versions: Collection[str] = ()
    """The earlier runs that had some of `files` as input."""
    roots: Sequence[str] = ()
    """Where the Hive folders start, for `files` that `source.path` no longer matches."""
    boundaries: Sequence[int] = ()
    """Places in `files`: the rows after one would replace partitions of the rows before it."""
    origins: Origins = field(default_factory=dict)
    feed: Feed | None = None
    """The source, if it is one whole table. `batch` is what it gave, if it chose the `files`."""
    batch: Batch | None = None
    complete: bool = True
    """What the feed's `FeedRecord` will say."""
    positions: Mapping[str, FeedRecord] = field(default_factory=dict)
    """Those of the published version that still hold."""

    def merged(
        self, inputs: Sequence[InputRecord], files: Sequence[FileRecord], replace: bool
    ) -> tuple[list[InputRecord], list[FileRecord]]:
        """The new version's inputs and files. With `replace`, new partitions displace old ones."""
        written = {file.partition_key for file in files if file.rows} if replace else set()
        kept = [file for file in self.kept_files if file.partition_key not in written]
        displaced = {v for f in self.kept_files if f.partition_key in written for v in f.versions}
        gone = displaced.difference(version for file in kept for version in file.versions)
        old_inputs = []
        for record in self.kept_inputs:
            flag = "contested" if record.version in self.reread_versions else "superseded"
            if record.version not in displaced:
                old_inputs.append(record)
            elif record.version not in gone:
                old_inputs.append(record.model_copy(update={flag: True}))
        # An empty file only stands in for the schema while there is no other.
        all_files = [file for file in [*kept, *files] if file.rows] or list(files)
        return [*old_inputs, *inputs], all_files


def plan_overwrite(
    listed: Sequence[SourceFile],
    destination: Sink,
    current: Manifest | None,
    recipe: str,
    again: bool,
) -> Increment:
    """All of the files, or none if the output is what they would give and is not wanted `again`."""
    if current is None or again or destination.missing_files(current):
        return Increment(listed)
    inputs = pair_by_path(current.inputs, listed, destination)
    files = [each.file for each in inputs.published if not each.retargeted]
    same = _holds(inputs, recipe) and files == list(listed) and len(files) == len(current.inputs)
    return Increment(() if same else listed)


def plan_increment(
    config: PipelineConfig,
    listed: Sequence[SourceFile],
    destination: Sink,
    current: Manifest | None,
    recipe: str,
    lineage: Lineage,
    *,
    force: bool,
    refit: bool,
) -> Increment:
    """`recipe` stands for everything but the data that decides the output."""
    listed, warnings = without_links(listed)
    if current is None or config.export.mode == "overwrite":
        found = plan_overwrite(listed, destination, current, recipe, force or refit)
    else:
        if not refit:
            require_whole_output(destination, current)
        planner = _Planner(config, listed, destination, current, lineage)
        if refit:
            found = planner.rebuild()
        elif config.export.mode == "append":
            found = planner.append(force)
        elif config.export.mode in KEYED_MODES:
            found = planner.merge(force)
        else:
            found = planner.replace_partitions(recipe, force)
    return dataclasses.replace(found, warnings=[*warnings, *found.warnings])


def require_whole_output(destination: Sink, current: Manifest) -> None:
    """Raises if a run cannot build on the published version."""
    if lost := destination.missing_files(current):
        raise InputError(
            f"{destination.path} has lost {abbreviate_paths(lost)}. Restore an earlier version "
            "with `spillflow rollback`, or rebuild from all inputs with --refit."
        )


def _holds(inputs: MatchedInputs, recipe: str) -> bool:
    """Whether running `recipe` on the listed files would give what is published already."""
    listed = (each for each in inputs.published if each.listed)
    return not inputs.new and not any(
        each.changed or each.record.superseded or each.record.recipe != recipe for each in listed
    )


class _Planner:
    """Plans a run that builds on the published version."""

    def __init__(
        self,
        config: PipelineConfig,
        listed: Sequence[SourceFile],
        destination: Sink,
        current: Manifest,
        lineage: Lineage,
    ) -> None:
        self._listed, self._current, self._mode = listed, current, config.export.mode
        self._partitioned = bool(config.export.partition_by)
        self._matcher = InputMatcher(config.source, destination)
        # No file stands for these: a feed gave their rows, or their file holds others now.
        self._unreadable = [each for each in current.inputs if each.feed or each.merged_again]
        records = [each for each in current.inputs if not (each.feed or each.merged_again)]
        self._inputs = inputs = self._matcher.match(records, listed)
        lineage.add_rewrites(inputs)
        if config.export.on_rewritten == "append":
            inputs.rewrites = [each for each in inputs.rewrites if each.same_rows]
        self._replaced = {old for each in inputs.rewrites if each.covers for old in each.old}

    def append(self, force: bool) -> Increment:
        """Reads the new files, and again those of runs that `force` or a grown file calls for."""
        inputs = self._inputs
        if force:
            wanted = [each for each in inputs.published if each.listed]
            wanted += [old for each in inputs.rewrites for old in each.old]
            return self._redo(self._runs_of(wanted), inputs.new, ())
        for rewrite in inputs.rewrites:
            if not rewrite.same_rows:
                raise InputError(_may_repeat(rewrite))
        repeats = {file for each in inputs.rewrites for file in each.new}
        grown = [each for each in inputs.published if each.grew]
        redone = self._runs_of(grown)
        self._matcher.locate(redone)
        unsure = [e for e in redone if e.gone or (e.changed and not was_only_extended(e))]
        if unsure:
            raise InputError(_cannot_complete(grown, unsure))
        new = [file for file in inputs.new if file not in repeats]
        return self._redo(redone, new, self._differences(grown))

    def _runs_of(self, wanted: Sequence[PublishedInput]) -> list[PublishedInput]:
        """Those inputs, and all whose rows share an output file with theirs."""
        versions = {each.record.version for each in wanted}
        mixed = {tuple(file.compacted_from) for file in self._current.files}
        while (
            more := {v for group in mixed if versions.intersection(group) for v in group} - versions
        ):
            versions |= more
        return [each for each in self._inputs.published if each.record.version in versions]

    def _redo(
        self, redone: Sequence[PublishedInput], new: Sequence[SourceFile], warnings: Sequence[str]
    ) -> Increment:
        versions = {each.record.version for each in redone}
        if mixed := [each.record.path for each in redone if each.record.contested]:
            raise InputError(_would_return(mixed))
        files = self._current.files
        self._require_readable({v for f in files if versions & set(f.versions) for v in f.versions})
        kept = [e.record for e in self._inputs.published if e.record.version not in versions]
        return Increment(
            [*self._files_of(redone), *new],
            [*self._unreadable, *kept],
            [file for file in files if versions.isdisjoint(file.versions)],
            reuses_state=True,
            warnings=warnings,
            roots=self._roots(redone),
        )

    def _require_readable(self, versions: Collection[str]) -> None:
        if lost := [
            each.path for each in self._unreadable if each.version in versions and each.rows
        ]:
            raise InputError(_cannot_reread(lost))

    def merge(self, force: bool) -> Increment:
        """Reads the files that have changed, and then the new ones. Their rows may repeat keys."""
        inputs = self._inputs
        again = [each for each in inputs.published if each.changed or (force and each.listed)]
        repeats = {f for each in inputs.rewrites if each.same_rows and not force for f in each.new}
        kept = list(self._unreadable)
        for each in inputs.published:
            if each.changed and not was_only_extended(each):
                kept.append(each.record.model_copy(update={"merged_again": True}))
            elif not (each.changed or (force and each.listed)):
                kept.append(each.record)
        changed = [each for each in again if each.changed]
        warning = f"Changed since it was published: {_names(changed)}. It is merged again."
        return Increment(
            [*self._files_of(again), *(file for file in inputs.new if file not in repeats)],
            kept,
            self._current.files,
            reuses_state=True,
            warnings=[warning] * bool(changed),
            roots=self._roots(again),
        )

    def replace_partitions(self, recipe: str, force: bool) -> Increment:
        """Reads the listed files, unless they are published as they are."""
        published = self._inputs.published
        again = {each for each in published if each.listed} | self._replaced
        return Increment(
            () if _holds(self._inputs, recipe) and not force else self._listed,
            [*self._unreadable, *(each.record for each in published if each not in again)],
            self._current.files,
            reuses_state=True,
            reread_versions={each.record.version for each in again},
        )

    def rebuild(self) -> Increment:
        """Reads every published input again, and then the new files."""
        published, new = self._inputs.published, self._inputs.new
        replacing = self._mode == "replace_partitions" and (
            bool(new) or any(each.changed for each in published if each.listed)
        )
        earlier = [each for each in published if not (replacing and each.listed)]
        files: list[SourceFile] = []
        boundaries = []
        self._matcher.locate(earlier)
        self._require_readable({each.version for each in self._unreadable})
        if self._current.config["export"]["mode"] in KEYED_MODES and (
            lost := [e.record.path for e in earlier if e.changed and not was_only_extended(e)]
        ):
            raise InputError(_cannot_reread(lost))
        for _, group in itertools.groupby(earlier, lambda each: each.record.version):
            inputs = list(group)
            files += self._files_of(inputs)
            if any(each.record.contested for each in inputs):
                boundaries.append(len(files))
        if replacing:
            boundaries.append(len(files))
        files += self._listed if replacing else new
        inside = sorted({place for place in boundaries if 0 < place < len(files)})
        if inside and not self._partitioned:
            raise InputError(_would_return([e.record.path for e in earlier if e.record.contested]))
        return Increment(files, roots=self._roots(earlier), boundaries=inside)

    def _files_of(self, published: Sequence[PublishedInput]) -> list[SourceFile]:
        """The files to read again, less those whose rows are in new files now."""
        wanted = [each for each in published if each not in self._replaced]
        self._matcher.locate(wanted)

        def relist(each: PublishedInput) -> SourceFile | None:
            if each.listed or each.file is None:
                return each.file
            return self._matcher.list_again(each.file.path)

        files = thread_map(relist, wanted)
        pairs = zip(wanted, files, strict=True)
        if gone := [each.record.path for each, file in pairs if file is None and each.record.rows]:
            raise InputError(
                f"Rebuilding needs the published input {abbreviate_paths(gone)}, which is gone, "
                f"and its rows would be lost. Put it back. {_ELSEWHERE}"
            )
        if mixed := [each.record.path for each in wanted if each.record.superseded]:
            raise InputError(_would_return(mixed))
        return [file for file in files if file is not None]

    def _roots(self, published: Sequence[PublishedInput]) -> list[str]:
        columns = {column["name"] for column in self._current.source_schema["columns"]}
        roots = {}
        for each in published:
            if each.file is not None and not each.listed:
                path, depth = display_path(each.file.path), each.record.depth
                if depth is None:  # The first release did not record it.
                    keys = [part.partition("=")[0] for part in path.split("/")]
                    ours = columns.intersection(hive_folders(path))
                    depth = max((len(keys) - keys.index(key) for key in ours), default=0)
                roots[path.rsplit("/", depth)[0]] = depth
        return [root for root, depth in roots.items() if depth > 1]

    def _differences(self, grown: Sequence[PublishedInput]) -> list[str]:
        """Warnings for the published inputs that have changed or gone."""
        published = self._inputs.published
        rewritten = {old for each in self._inputs.rewrites for old in each.old}
        changed = [e for e in published if e in rewritten or (e.changed and not e.grew)]
        deleted = [e for e in published if e.gone and e.record.rows and e not in rewritten]
        warnings = {
            "Grew since it was published: {}. It is read again, with the files published beside "
            "it, and their rows are replaced.": grown,
            "Changed since it was published: {}. The output keeps the old rows; --force replaces "
            "them.": changed,
            "Deleted since it was published: {}. Its rows stay.": deleted,
        }
        return [text.format(_names(inputs)) for text, inputs in warnings.items() if inputs]


def _names(published: Sequence[PublishedInput]) -> str:
    return abbreviate_paths(each.record.path for each in published)


def _would_return(paths: Sequence[str]) -> str:
    return (
        f"Other inputs have replaced some partitions of {abbreviate_paths(paths)}, so reading all "
        f"of them again would bring old rows back. {_ELSEWHERE}"
    )


def _cannot_reread(paths: Sequence[str]) -> str:
    return (
        f"Rebuilding needs the rows that {abbreviate_paths(dict.fromkeys(paths))} had when it was "
        f"read, and without them some of the output's would be lost. {_ELSEWHERE}"
    )


def _cannot_complete(grown: Sequence[PublishedInput], unsure: Sequence[PublishedInput]) -> str:
    start = f"{_names(grown)} grew after it was appended, so the output lacks some of its rows."
    if gone := [each for each in unsure if each.gone]:
        return (
            f"{start} Completing it needs {_names(gone)}, which was published with it and is gone. "
            "Put that back, or move the added rows into a file of their own."
        )
    return (
        f"{start} The published rows of {_names(unsure)} may have changed too. --force replaces "
        "them with what the files hold now."
    )


def _may_repeat(rewrite: Rewrite) -> str:
    rows = sum(each.record.rows for each in rewrite.old)
    replace = f" If they take the place of those {rows:,} rows, --force replaces them."
    follow = " To follow a Delta table's changes, set `source.changes: true`."
    return (
        f"The new files {abbreviate_paths(file.path for file in rewrite.new)} may repeat rows that "
        f"were published from {_names(rewrite.old)}, which is "
        f"gone.{replace if rewrite.covers else ''} If they hold only new rows, set "
        f"`export.on_rewritten: append`.{follow if rewrite.new[0].log_entry else ''}"
    )
