"""Outputs of every kind, read as other tools read them."""

import contextlib
import tempfile

import fsspec
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from deltalake import DeltaTable, QueryBuilder

from spillflow.core.delta import delta_storage_options
from spillflow.pipeline.load import load_pipeline
from spillflow.sinks.choose import sink_for
from spillflow.sinks.manifest import version_of


def delta_table(path):
    return DeltaTable(path, storage_options=delta_storage_options(str(path), {}))


def read_delta(path):
    if str(path).startswith("s3://"):
        # A query holds the interpreter's lock, which a store in this process would wait for.
        with tempfile.TemporaryDirectory() as copy:
            fsspec.filesystem("s3", use_listings_cache=False).get(path, f"{copy}/t", recursive=True)
            return read_delta(f"{copy}/t")
    query = QueryBuilder().register("rows", delta_table(path)).execute("SELECT * FROM rows")
    rows = pa.table(query.read_all())
    kinds = [pa.string() if kind == pa.string_view() else kind for kind in rows.schema.types]
    return rows.cast(pa.schema(zip(rows.column_names, kinds, strict=True)))


class Output:
    def __init__(self, project, path, delta):
        self.project, self.path, self.delta = project, path, delta
        self.files = fsspec.url_to_fs(path, use_listings_cache=False)[0]
        project.configure(export={"path": path, "format": "delta" if delta else "parquet"})

    @property
    def destination(self):
        return sink_for(load_pipeline(self.project.file).config.export)

    def table(self):
        if self.delta:
            return read_delta(self.path)
        inner = self.path.removeprefix("s3://")
        return ds.dataset(inner, filesystem=self.files, partitioning="hive").to_table()

    def rows(self, column="x"):
        return self.table().sort_by("x")[column].to_pylist()

    def publish(self, name, *values, **choices):
        """Runs the pipeline with one more input."""
        self.project.add(name, x=pa.array(values, pa.int64()))
        return self.project.run(**choices)

    def data_files(self):
        """All that are stored, in the output or beside it, for whatever version."""
        stored = self.files.find(self.path.rpartition("/")[0])
        return {name.rpartition("/")[2] for name in stored if version_of(name)}


class Killed(BaseException):
    """Like the end of the process, nothing cleans up after it."""


def interrupt(output, monkeypatch, method):
    """Has a run die where it calls that method of its destination."""

    def die(*_):
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(type(output.destination), method, die)
        with pytest.raises(Killed):
            output.project.run()


@contextlib.contextmanager
def on_another_machine(folder):
    """Runs in this block share no lock or journal for a URL with those outside it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "another machine"))
        yield
