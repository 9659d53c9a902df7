"""An Iceberg table: a snapshot, or the rows that were appended since an earlier one."""

from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError
from spillflow.core.urls import display_path
from spillflow.sources.feed import Batch, Feed, HistoryGoneError, Position, RowsChangedError
from spillflow.sources.files import Storage
from spillflow.sources.iceberg.catalog import explained, load_table

_KEEP_THE_ROWS = ("append", "replace")


class IcebergFeed(Feed):
    """Takes each appended row from the file that it was appended in."""

    def __init__(self, source: SourceConfig) -> None:
        self._table = table = load_table(source)
        from spillflow.sources.iceberg.files import PlannedFiles, local_or_url

        self.key, self.location = str(table.metadata.table_uuid), local_or_url(table.location())
        self._name = f"the Iceberg table {display_path(self.location)}"
        if source.version is not None and table.snapshot_by_id(source.version) is None:
            raise InputError(
                f"source.version: {self._name} has no snapshot {source.version}. Its current one "
                f"is {table.metadata.current_snapshot_id}."
            )
        self._scan = table.scan(snapshot_id=source.version)
        snapshot = self._scan.snapshot()
        self._id = snapshot.snapshot_id if snapshot else None
        with explained(self.location):
            schema = self._scan.projection()
            self._files = PlannedFiles(table, schema, self._id, Storage(source.storage_options))
        self.position = {"snapshot": self._id, "schema": schema.schema_id}

    def whole(self) -> Batch:
        with explained(self.location):
            return Batch(self._files.of(self._scan.plan_files()) or [self._files.none()])

    def since(self, position: Position, only_added: bool) -> Batch | None:
        if (start := position["snapshot"]) == self._id:
            return None
        id = self._id
        while id != start:
            if (snapshot := id and self._table.snapshot_by_id(id)) is None:
                raise HistoryGoneError(
                    f"Snapshot {start} of {self._name} was the last to be read, and those since "
                    "have expired or were rolled back."
                )
            operation = snapshot.summary.operation.value if snapshot.summary else "unknown"
            if operation not in _KEEP_THE_ROWS:
                raise RowsChangedError(
                    f"Rows of {self._name} were changed or deleted in snapshot {id} ({operation}), "
                    "so reading only what was added would miss that."
                )
            id = snapshot.parent_snapshot_id
        with explained(self.location):
            appended = self._table.incremental_append_scan(
                from_snapshot_id_exclusive=start, to_snapshot_id_inclusive=self._id
            )
            files = self._files.of(appended.plan_files())
        return Batch(files) if files else None
