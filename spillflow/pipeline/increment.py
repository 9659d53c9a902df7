"""Which inputs a run reads, and what it keeps of the published version."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from spillflow.config.base import is_url
from spillflow.config.pipeline import PipelineConfig
from spillflow.config.source import SourceConfig
from spillflow.errors import InputError, MissingInputError
from spillflow.io import SourceFile, list_files
from spillflow.io.files import in_parallel, shown
from spillflow.publish.destination import Destination
from spillflow.publish.manifest import FileRecord, InputRecord, Manifest

_MOST_NAMED = 3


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

    def merged(
        self, inputs: Sequence[InputRecord], files: Sequence[FileRecord], replace: bool
    ) -> tuple[list[InputRecord], list[FileRecord]]:
        """The new version's inputs and files. With `replace`, new partitions displace old ones."""
        written = {_partition(file) for file in files if file.rows} if replace else set()
        kept = [file for file in self.kept_files if _partition(file) not in written]
        displaced = {file.version for file in self.kept_files if _partition(file) in written}
        gone = displaced - {file.version for file in kept}
        flag = {"superseded": True}
        old_inputs = [
            record.model_copy(update=flag)
            if record.version in displaced and record.version not in self.reread_versions
            else record
            for record in self.kept_inputs
            if record.version not in gone
        ]
        # An empty file only stands in for the schema while there is no other.
        all_files = [file for file in [*kept, *files] if file.rows] or list(files)
        return [*old_inputs, *inputs], all_files


def _partition(file: FileRecord) -> tuple[tuple[str, str | None], ...]:
    return tuple(file.partition.items())


def relative_to_output(path: str, destination: Destination) -> str | None:
    """An input's path from the output, where both are local."""
    if is_url(path) or is_url(destination.path):
        return None
    return os.path.relpath(path, destination.config.path)


def plan_overwrite(
    listed: Sequence[SourceFile],
    destination: Destination,
    current: Manifest | None,
    recipe: str,
    again: bool,
) -> Increment:
    """All of the files, or none if the output is what they would give and is not wanted `again`."""
    if current is None or again or destination.missing_files(current):
        return Increment(listed)
    published = _Published(destination, current, listed)
    same = published.holds(recipe) and [file for file, _ in published.pairs] == list(listed)
    return Increment(() if same else listed)


def plan_increment(
    config: PipelineConfig,
    listed: Sequence[SourceFile],
    destination: Destination,
    current: Manifest | None,
    recipe: str,
    *,
    force: bool,
    refit: bool,
) -> Increment:
    """`recipe` stands for everything but the data that decides the output."""
    if current is None or config.export.mode == "overwrite":
        return plan_overwrite(listed, destination, current, recipe, force or refit)
    published = _Rereadable(config.source, destination, current, listed)
    if refit:
        return Increment(published.with_listed(current.inputs))
    if lost := destination.missing_files(current):
        raise InputError(
            f"{destination.path} has lost {_some(lost)}. Restore an earlier version with "
            "`spillflow rollback`, or rebuild from all inputs with --refit."
        )

    reread = {record.version for file, record in published.pairs if file is not None}
    if config.export.mode == "replace_partitions":
        others = [record for file, record in published.pairs if file is None]
        files = () if published.holds(recipe) and not force else listed
        return Increment(files, others, current.files, True, reread_versions=reread)
    redone = reread if force else set()
    return Increment(
        published.with_listed([record for record in current.inputs if record.version in redone]),
        [record for record in current.inputs if record.version not in redone],
        [file for file in current.files if file.version not in redone],
        True,
        () if force else published.differences(),
    )


class _Published:
    """The published inputs, each paired with the listed file that it is, if any."""

    def __init__(
        self, destination: Destination, current: Manifest, listed: Sequence[SourceFile]
    ) -> None:
        self._listed = listed
        by_path = {shown(file.path): file for file in listed}
        by_relative = {relative_to_output(file.path, destination) or "": file for file in listed}
        self.pairs = [
            (by_path.get(record.path) or by_relative.get(record.relative or "?"), record)
            for record in current.inputs
        ]
        self._records = {file: record for file, record in self.pairs if file is not None}

    def holds(self, recipe: str) -> bool:
        """Whether running `recipe` on the listed files would give what is published already."""
        pairs = ((file, self._records.get(file)) for file in self._listed)
        return all(
            record and not (record.superseded or record.recipe != recipe or _changed(file, record))
            for file, record in pairs
        )


class _Rereadable(_Published):
    """The inputs of an incremental output, which may be needed again when no longer listed."""

    def __init__(
        self,
        source: SourceConfig,
        destination: Destination,
        current: Manifest,
        listed: Sequence[SourceFile],
    ) -> None:
        super().__init__(destination, current, listed)
        self._source, self._output = source, destination.config.path

    def with_listed(self, records: Sequence[InputRecord]) -> list[SourceFile]:
        """The files of `records`, to be read again, and then the listed files that are new."""
        listed = {id(record): file for file, record in self.pairs}
        files = in_parallel(lambda record: listed[id(record)] or self._find(record), records)
        if gone := [record.path for record, f in zip(records, files, strict=True) if f is None]:
            raise InputError(
                f"Rebuilding needs the published input {_some(gone)}, which is gone, and its rows "
                "would be lost. Put it back, or start afresh with `export.mode: overwrite`."
            )
        if mixed := [record.path for record in records if record.superseded]:
            raise InputError(
                f"Other inputs have replaced some partitions of {_some(mixed)}, so reading all "
                "of them again would bring old rows back. Start afresh with `export.mode: "
                "overwrite`."
            )
        new = [file for file in self._listed if file not in self._records]
        return [file for file in files if file is not None] + new

    def _find(self, record: InputRecord) -> SourceFile | None:
        moved = record.relative and os.path.normpath(os.path.join(self._output, record.relative))
        for path in filter(None, (record.path, moved)):
            try:
                return list_files(self._source.model_copy(update={"path": path}))[0]
            except MissingInputError:
                continue
        return None

    def differences(self) -> list[str]:
        """Warnings for the published inputs that have changed or gone."""
        found = in_parallel(lambda pair: pair[0] or self._find(pair[1]), self.pairs)
        now = [(file, record) for file, (_, record) in zip(found, self.pairs, strict=True)]
        warnings = []
        if changed := [record.path for file, record in now if file and _changed(file, record)]:
            warnings.append(
                f"Changed since it was published: {_some(changed)}. The output keeps the old "
                "rows; --force replaces them."
            )
        if deleted := [record.path for file, record in now if file is None]:
            warnings.append(f"Deleted since it was published: {_some(deleted)}. Its rows stay.")
        return warnings


def _changed(file: SourceFile, record: InputRecord) -> bool:
    return (file.size, file.stamp) != (record.size, record.stamp)


def _some(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED} more" if len(paths) > _MOST_NAMED else ""
    return ", ".join(paths[:_MOST_NAMED]) + more
