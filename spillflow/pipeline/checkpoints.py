"""The results of finished stages, kept until they are published so that a rerun can resume."""

import json
import shutil
from pathlib import Path
from typing import Any

from spillflow.core.errors import InputError
from spillflow.core.formats import read_versioned
from spillflow.sinks.filesystem import files_under

FORMAT_VERSION = 1


class Checkpoints:
    """One folder for each stage of the run with this fingerprint. Other runs' are deleted."""

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self._root = folder / fingerprint
        self._root.mkdir(parents=True, exist_ok=True)
        for other in self._root.parent.iterdir():
            if other != self._root:
                shutil.rmtree(other, ignore_errors=True)

    def folder(self, stage: str) -> Path:
        """Where the stage keeps its files."""
        return self._root / stage

    def begin(self, stage: str) -> Path:
        """Empties the stage's folder."""
        self._marker(stage).unlink(missing_ok=True)
        shutil.rmtree(self.folder(stage), ignore_errors=True)
        self.folder(stage).mkdir()
        return self.folder(stage)

    def finish(self, stage: str, result: dict[str, Any]) -> None:
        """Records that the stage's folder is complete."""
        record = {"format_version": FORMAT_VERSION, "result": result, "files": self._sizes(stage)}
        self._marker(stage).write_text(json.dumps(record))

    def result(self, stage: str) -> dict[str, Any] | None:
        """What a finished stage recorded, unless any of its files has gone or changed."""
        try:
            record = read_versioned(self._marker(stage), FORMAT_VERSION)
        except InputError:
            return None
        return dict(record["result"]) if record["files"] == self._sizes(stage) else None

    def _marker(self, stage: str) -> Path:
        return self._root / f"{stage}.json"

    def _sizes(self, stage: str) -> dict[str, int]:
        return {name: path.stat().st_size for name, path in files_under(self.folder(stage)).items()}
