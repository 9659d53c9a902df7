"""What a run reads of a table that tells what is new in it, and what it keeps of the output."""

import dataclasses
from collections.abc import Sequence

from spillflow.config.pipeline import PipelineConfig
from spillflow.core.errors import ConfigError, InputError
from spillflow.core.urls import display_path
from spillflow.pipeline.identity import abbreviate_paths
from spillflow.pipeline.increment import Increment, plan_increment, require_whole_output
from spillflow.pipeline.lineage import Lineage
from spillflow.sinks.base import Sink
from spillflow.sinks.manifest import FeedRecord, InputRecord, Manifest
from spillflow.sources.feed import Batch, Feed, FilesGoneError, HistoryGoneError, RowsChangedError
from spillflow.sources.snapshots import entry_of

_START_OVER = "--force builds the output again from the table as it is now."


def plan_input(
    config: PipelineConfig,
    whole: Batch,
    feed: Feed | None,
    destination: Sink,
    current: Manifest | None,
    recipe: str,
    *,
    force: bool,
    refit: bool,
) -> Increment:
    """Goes by the feed's position where there is one, and otherwise file by file."""
    listed = whole.files if feed is None or feed.has_plain_inputs else ()
    lineage = Lineage(listed, current, config.source.storage_options)
    found = None
    if feed is not None:
        planner = _FeedPlanner(config, whole, feed, destination, current, lineage)
        found = planner.plan(recipe, force, refit)
    if found is None:
        found = plan_increment(
            config, listed, destination, current, recipe, lineage, force=force, refit=refit
        )
        if feed is not None:
            paths = {display_path(file.path) for file in listed}
            earlier = (each.path for each in found.kept_inputs if feed.holds(each.path))
            found = dataclasses.replace(found, complete=paths.issuperset(earlier))
    positions = dict(current.positions) if current and found.kept_inputs else {}
    for entry in filter(None, map(entry_of, listed)):
        positions.pop(entry.snapshot.id, None)  # Reading part of a table makes its position wrong.
    return dataclasses.replace(found, origins=lineage.origins, feed=feed, positions=positions)


def positions_after(
    increment: Increment, read_to: dict[str, object] | None
) -> dict[str, FeedRecord]:
    """Those of the new version. `read_to` is what the opened source has told."""
    if (feed := increment.feed) is None:
        return dict(increment.positions)
    record = FeedRecord(at=read_to or feed.position or {}, complete=increment.complete)
    return {**increment.positions, feed.key: record}


class _FeedPlanner:
    def __init__(
        self,
        config: PipelineConfig,
        whole: Batch,
        feed: Feed,
        destination: Sink,
        current: Manifest | None,
        lineage: Lineage,
    ) -> None:
        self._config, self._whole, self._feed, self._lineage = config, whole, feed, lineage
        self._destination, self._current, self._mode = destination, current, config.export.mode
        self._record = current.positions.get(feed.key) if current else None
        self._name = display_path(feed.location)
        self._ours: list[InputRecord] = []
        self._others: list[InputRecord] = []
        for each in current.inputs if current else ():
            is_ours = each.feed == feed.key or feed.holds(each.path)
            (self._ours if is_ours else self._others).append(each)

    def plan(self, recipe: str, force: bool, refit: bool) -> Increment | None:
        """`None` if the table's files must be matched one by one."""
        feed, current, mode, again = self._feed, self._current, self._mode, force or refit
        self._require_fitting_mode()
        if current is None:
            return self._reading(self._whole)
        if mode == "overwrite":
            return self._overwrite(current, recipe, again)
        by_file = bool(self._others) if again else self._record is None
        if feed.has_plain_inputs and (by_file or mode == "replace_partitions"):
            return None
        if not refit:
            require_whole_output(self._destination, current)
        if mode == "replace_partitions" and not refit:
            same = self._is_published(recipe) and not force
            versions = {each.version for each in self._ours}
            found = self._adding(None if same else self._whole, current)
            return dataclasses.replace(found, kept_inputs=self._others, reread_versions=versions)
        if again:
            return dataclasses.replace(self._rebuild(), reuses_state=not refit)
        if self._record is not None:
            return self._continue(self._record, current)
        if self._ours and mode == "append":
            raise InputError(
                f"The output has rows of {self._name} from another table or cursor, so it cannot "
                f"tell which rows are new. {_START_OVER}"
            )
        return self._adding(self._whole, current)

    def _require_fitting_mode(self) -> None:
        if self._mode == "append" and self._feed.repeats_rows:
            raise ConfigError(
                "Without `source.cursor`, each run would append all rows again. Name a column "
                "that only grows, or use `mode: merge`.",
                ("export", "mode"),
            )
        if self._mode == "replace_partitions" and self._feed.only_new:
            problem = "A partition would keep only its newest rows. Use `append` or `merge`."
            raise ConfigError(problem, ("export", "mode"))

    def _reading(self, batch: Batch | None, warnings: Sequence[str] = ()) -> Increment:
        files, complete = batch.files if batch else (), not self._config.source.changes
        return Increment(files, batch=batch, warnings=warnings, complete=complete)

    def _adding(self, batch: Batch | None, current: Manifest) -> Increment:
        found = self._reading(batch)
        return dataclasses.replace(
            found,
            kept_inputs=current.inputs,
            kept_files=current.files,
            reuses_state=True,
            complete=found.complete and (self._record is None or self._record.complete),
        )

    def _is_published(self, recipe: str) -> bool:
        same = self._record is not None and self._record.at == self._feed.position
        return same and all(each.recipe == recipe and not each.superseded for each in self._ours)

    def _overwrite(self, current: Manifest, recipe: str, again: bool) -> Increment | None:
        if again or self._destination.missing_files(current):
            return self._reading(self._whole)
        if self._record is None:
            return None if self._feed.has_plain_inputs else self._reading(self._whole)
        if not self._feed.only_new:
            same = self._is_published(recipe) and not self._others
            return self._reading(None if same else self._whole)
        try:
            batch = self._feed.since(self._record.at, False)
        except HistoryGoneError as error:
            raise InputError(f"{error} {_START_OVER}") from None
        warning = (
            f"`mode: overwrite` leaves only the rows that are new in {self._name}. `append` and "
            "`merge` keep the earlier ones too."
        )
        return self._reading(batch, [warning] * bool(batch))

    def _continue(self, record: FeedRecord, current: Manifest) -> Increment | None:
        feed, trusts_files = self._feed, self._config.export.on_rewritten == "append"
        try:
            try:
                found = self._adding(feed.since(record.at, False), current)
            except RowsChangedError:
                if self._lineage.knows_origins(feed.location):
                    return None
                if not trusts_files:
                    raise
                found = self._adding(feed.since(record.at, True), current)
                found = dataclasses.replace(found, complete=False)
        except (RowsChangedError, HistoryGoneError) as error:
            only_grew = isinstance(error, FilesGoneError) and record.complete and not trusts_files
            if only_grew and self._mode == "append" and not self._others:
                warning = f"{error} The whole table is read again, and replaces the output's rows."
                return dataclasses.replace(self._reading(self._whole, [warning]), reuses_state=True)
            if type(error) is HistoryGoneError and feed.has_plain_inputs and not trusts_files:
                return None
            raise InputError(f"{error} {_START_OVER}") from None
        if feed.position is None and self._ours and not feed.holds(self._ours[-1].path):
            moved = f"The cursor goes on from where {self._ours[-1].path} was read up to."
            found = dataclasses.replace(found, warnings=[moved] * feed.only_new)
        return found

    def _rebuild(self) -> Increment:
        """Reads the table as it is now, unless the output alone has what it was before."""
        elsewhere = "Choose a new `export.path`."
        if self._others:
            paths = abbreviate_paths(dict.fromkeys(each.path for each in self._others))
            raise InputError(
                f"The output also has rows of {paths}, which building it again from {self._name} "
                f"would lose. {elsewhere}"
            )
        assert self._current is not None
        modes = self._mode, self._current.config["export"]["mode"]
        if "history" in modes or (self._feed.only_new and modes == ("append", "append")):
            record, rows = self._record, sum(each.rows for each in self._ours)
            if record and not (record.complete and self._feed.still_has(record.at, rows)):
                raise InputError(
                    f"The output has rows that {self._name} may no longer have, and building it "
                    f"again would lose them. {elsewhere}"
                )
        return self._reading(self._whole)
