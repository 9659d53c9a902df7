"""Failing a run just before or after any one of its steps."""

import contextlib
import functools
import pathlib

import pytest

from spillflow.core.database import Session
from spillflow.pipeline import export, run
from spillflow.runtime import Execution
from spillflow.sinks import swap
from spillflow.sinks.delta import sink as delta
from spillflow.sinks.delta.log import DeltaLog
from spillflow.sinks.filesystem import LocalFileSystem, RemoteFileSystem
from spillflow.sinks.store.sink import StoreSink

STEPS = {
    run.TableRun: ("ingest", "validate", "transform"),
    Execution: ("write",),
    LocalFileSystem: ("write", "upload", "remove"),
    RemoteFileSystem: ("write", "upload", "remove", "copy"),
    pathlib.Path: ("rename",),
    swap: ("exchange",),
    StoreSink: ("_write_manifest",),
    DeltaLog: ("add_columns", "commit", "replace"),
    export: ("write_table",),
    Session: ("execute", "insert"),
    delta: ("create_table",),
}


@contextlib.contextmanager
def failing_at(moment, error):
    """Raises `error` at that moment, where each step has one before it and one after.

    A function is called instead, and gives the error.
    """
    left = [moment]

    def tick():
        left[0] -= 1
        if left[0] == -1:
            raise error() if callable(error) else error

    def watched(step):
        @functools.wraps(step)
        def call(*arguments, **options):
            tick()
            result = step(*arguments, **options)
            tick()
            return result

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, names in STEPS.items():
            for name in names:
                patch.setattr(owner, name, watched(getattr(owner, name)))
        yield
