"""`spillflow history`."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from spillflow.cli import options

if TYPE_CHECKING:
    from spillflow.pipeline.history import HistoryEntry

_HEADINGS = ["Started (UTC)", "Outcome", "Rows in", "Quarantined", "Rows out", "Seconds", "Version"]
_UNLIKE_DATES = ("2001-01-01T01:01:01", "2112-12-20T20:20:20")


def register(commands: options.Commands) -> None:
    """Adds the command."""
    parser = commands.add_parser("history", help="list a pipeline's runs, failed ones too")
    parser.add_argument("file", metavar="FILE", help="the pipeline's YAML file")
    options.add_output(parser)
    parser.add_argument("--date", help="where `export.path` has {{ date }}: only that output")
    parser.add_argument("--json", action="store_true", help="print a list of objects")
    options.add_settings(parser)
    parser.set_defaults(handler=_history)


def _history(arguments: argparse.Namespace) -> None:
    from spillflow.core.urls import is_url
    from spillflow.pipeline.backfill import is_dated
    from spillflow.pipeline.history import outputs_of_all_dates, read_history
    from spillflow.sinks.base import Sink
    from spillflow.sinks.choose import sink_for

    def output_on(date: str) -> Sink:
        then = argparse.Namespace(**vars(arguments) | {"date": date})
        return sink_for(options.load_output(then).config.export)

    loaded = options.load_output(arguments)
    name, export = loaded.config.name, loaded.config.export
    if arguments.date or is_url(export.path) or not is_dated(loaded, "export"):
        entries = read_history(name, sink_for(export))
    else:
        paths = outputs_of_all_dates(*map(output_on, _UNLIKE_DATES))
        sinks = (sink_for(export.model_copy(update={"path": path})) for path in paths)
        entries = [entry for sink in sinks for entry in read_history(name, sink)]
        entries = sorted((e for e in entries if e.name == name), key=lambda entry: entry.started)
    if arguments.json:
        listed = [entry.model_dump(mode="json", exclude={"format_version"}) for entry in entries]
        print(json.dumps(listed), file=arguments.stdout)
    elif not entries:
        print(f"{name} has not run yet.")
    else:
        rows = [[*_HEADINGS, ""], *map(_cells, entries)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            cells = zip(row, "<<>>>>><", widths, strict=True)
            print("  ".join(f"{cell:{align}{width}}" for cell, align, width in cells).rstrip())


def _cells(entry: HistoryEntry) -> list[str]:
    from spillflow.report.summary import first_cause
    from spillflow.sources.preview import printable

    rows = entry.rows
    counts = [f"{n:,}" for n in (rows.read, rows.quarantined, rows.written)] if rows else ["-"] * 3
    note = "" if entry.status == "up to date" else first_cause(entry.reason) or entry.report or ""
    return [
        f"{entry.started:%Y-%m-%d %H:%M:%S}",
        entry.status + " (replay)" * (entry.command == "replay"),
        *counts,
        "-" if entry.seconds is None else f"{entry.seconds:.1f}",
        str(entry.version or "-"),
        printable(note) if entry.status != "published" else "",
    ]
