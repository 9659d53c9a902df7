"""The history of an output's runs, whatever their outcome: one small file each, beside it."""

import datetime as dt
import glob
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import BaseModel, Field, ValidationError

from spillflow.report.record import FAILURES_FOLDER, REPORT_FILE
from spillflow.sinks.base import Sink
from spillflow.sinks.manifest import Manifest, RowCounts

HISTORY_FOLDER = "history"
RUNNING = "running"
_IDLE = ("up to date", "skipped")
_MOST_KEPT = 1000
"""Of idle runs, and again of the others, so that a frequent schedule does not push those out."""
_TIME = "%Y%m%dT%H%M%S.%fZ"


class HistoryEntry(BaseModel):
    """One run of one output. `rows` and `seconds` are `None` where they are not known."""

    format_version: int = 1
    name: str
    output: str
    started: dt.datetime
    status: str
    command: str = "run"
    date: dt.datetime | None = None
    """What `{{ date }}` stood for."""
    seconds: float | None = None
    rows: RowCounts | None = None
    version: int | None = None
    """The version that it published, or that was up to date."""
    reason: str = ""
    report: str | None = None
    flow_run: str | None = None
    host: str | None = Field(default_factory=socket.gethostname)
    pid: int | None = Field(default_factory=os.getpid)

    def spans(self, moment: dt.datetime) -> bool:
        """Whether it is known to have been running then."""
        return 0 <= (moment - self.started).total_seconds() <= (self.seconds or 0)


def save_entry(home: Path, entry: HistoryEntry) -> None:
    """Replaces what the same run has saved before. It needs no lock."""
    folder, stem = home / HISTORY_FOLDER, f"{entry.started:{_TIME}}-{entry.pid}"
    folder.mkdir(parents=True, exist_ok=True)
    kind = "idle" if entry.status in _IDLE else "work"
    draft = folder / f".{stem}"
    draft.write_text(entry.model_dump_json(), "utf-8")
    draft.replace(folder / f"{stem}.{kind}.json")
    if kind == "idle":
        (folder / f"{stem}.work.json").unlink(missing_ok=True)
    for old in sorted(folder.glob(f"*.{kind}.json"))[:-_MOST_KEPT]:
        old.unlink(missing_ok=True)


def saved_entries(home: Path) -> Iterator[HistoryEntry]:
    """Those of one output. A run whose process is gone without an outcome was `interrupted`."""
    for path in (home / HISTORY_FOLDER).glob("*.json"):
        # A later run may have pruned it, or a power cut left it empty.
        with suppress(FileNotFoundError, ValidationError):
            entry = HistoryEntry.model_validate_json(path.read_bytes())
            if entry.status == RUNNING and _has_ended(entry):
                entry.status = "interrupted"
            yield entry


def _has_ended(entry: HistoryEntry) -> bool:
    if entry.host != socket.gethostname():
        return False
    try:
        return psutil.Process(entry.pid).create_time() > entry.started.timestamp()
    except psutil.NoSuchProcess:
        return True


def read_history(name: str, destination: Sink) -> list[HistoryEntry]:
    """Oldest first. Runs that left no entry here are known by their versions and reports."""
    entries = list(saved_entries(destination.home))
    ended = [entry for entry in entries if entry.seconds is not None]
    for manifest in destination.history().versions:
        own = (entry for entry in ended if entry.version == manifest.number)
        if not any(entry.spans(manifest.created) for entry in own):
            entries.append(_of_version(manifest, destination))
    for report in destination.home.glob(f"{FAILURES_FOLDER}/*Z/{REPORT_FILE}"):
        started = dt.datetime.strptime(report.parent.name, _TIME).replace(tzinfo=dt.UTC)
        if not any(entry.spans(started) for entry in ended):
            about = {"name": name, "output": destination.path, "host": None, "pid": None}
            failure = {"started": started, "status": "failed", "report": str(report)}
            entries.append(HistoryEntry.model_validate(about | failure))
    return sorted(entries, key=lambda entry: entry.started)


def _of_version(manifest: Manifest, destination: Sink) -> HistoryEntry:
    seconds = round(sum(manifest.timings.values()), 3)
    return HistoryEntry(
        name=manifest.name,
        output=destination.path,
        started=manifest.created - dt.timedelta(seconds=seconds),
        status="published",
        seconds=seconds,
        rows=manifest.rows,
        version=manifest.number,
        host=None,
        pid=None,
    )


def outputs_of_all_dates(one: Sink, other: Sink) -> list[str]:
    """The local outputs that have had a run, given those of two dates that differ in each field."""
    pairs = zip(one.home.parts, other.home.parts, strict=True)
    *folders, last = (glob.escape(a) if a == b else "*" for a, b in pairs)
    homes = map(Path, glob.glob(os.path.join(*folders, ".*.spillflow" if last == "*" else last)))
    return sorted(str(home.with_name(home.name[1:].removesuffix(".spillflow"))) for home in homes)
