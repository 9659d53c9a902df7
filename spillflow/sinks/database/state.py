"""An output's manifest and side files, as rows of a table beside it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from spillflow.core.database import Session
from spillflow.sinks.database.statements import Tables
from spillflow.sinks.manifest import MANIFEST_FILE, VERSION_NAME, Manifest, parse_manifest

_PIECE_BYTES = 2**25
_SCHEMA = pa.schema(
    {"output": pa.string(), "file": pa.string(), "piece": pa.int64(), "content": pa.binary()}
)


class StoredState:
    """It changes only in the transaction that changes the output's rows."""

    def __init__(self, session: Session, tables: Tables) -> None:
        self._session, self._tables, database = session, tables, tables.database
        self._output = database.split(tables.output)[1]
        self._rows = f"{database.qualified(tables.state)} WHERE output = {database.parameter(1)}"
        self._file = f"{self._rows} AND file = {database.parameter(2)}"

    def manifest(self) -> Manifest | None:
        """That of the current version."""
        if not self._tables.exists(self._session, self._tables.state):
            return None
        text = b"".join(self._pieces(MANIFEST_FILE))
        return parse_manifest(text, f"{self._tables.state}, for {self._output},") if text else None

    def _pieces(self, name: str) -> Iterator[bytes]:
        query = f"SELECT content FROM {self._file} ORDER BY piece"
        with self._session.stream(query, self._output, name) as batches:
            for batch in batches:
                yield from (piece or b"" for piece in batch[0].to_pylist())

    def _names(self) -> set[str]:
        found = self._session.rows(f"SELECT DISTINCT file FROM {self._rows}", self._output)
        return {name for (name,) in found}

    def download(self, folder: Path) -> None:
        """Fetches the files that the folder does not have yet."""
        for name in self._names():
            path = folder / name
            if not path.exists() and path.resolve().is_relative_to(folder.resolve()):
                path.parent.mkdir(parents=True, exist_ok=True)
                partial = path.with_name(f".{path.name}.part")
                with open(partial, "wb") as file:
                    file.writelines(self._pieces(name))
                partial.rename(path)

    def replace(self, manifest: Manifest, side_files: Mapping[str, Path]) -> None:
        """Makes these the only files."""
        if not self._tables.exists(self._session, self._tables.state):
            self._tables.create(self._session, self._tables.state, _SCHEMA)
            self._tables.index(self._session, self._tables.state, ["output", "file"])
        stored = self._names()
        # Rows that were set aside have their version in their name, and never change.
        same = {
            name
            for name in stored & side_files.keys()
            if VERSION_NAME.match(name.partition("/")[2])
        }
        for name in stored.difference(same):
            self._session.execute(f"DELETE FROM {self._file}", self._output, name)
        self._store(MANIFEST_FILE, manifest.to_bytes())
        for name in side_files.keys() - same:
            self._store(name, side_files[name].read_bytes())

    def _store(self, name: str, content: bytes) -> None:
        for number, start in enumerate(range(0, len(content) or 1, _PIECE_BYTES)):
            row = [[self._output], [name], [number], [content[start : start + _PIECE_BYTES]]]
            self._session.insert(self._tables.state, pa.table(row, schema=_SCHEMA))
