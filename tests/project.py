"""A user's folder, with data and a pipeline file, to run in this process or as a command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from spillflow.engine import Executor
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import make_plan
from spillflow.pipeline.session import run_pipeline
from tests.support import runtime_of

REPOSITORY = Path(__file__).parents[1]
WORKERS_PER_GPU = "SPILLFLOW_TEST_WORKERS_PER_GPU"
NOT_NULL = {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "x"}}
CATEGORIFY = {"op": "categorify", "columns": ["c"]}


def cluster_for(backend_name):
    """A `cluster` section for that backend, small enough for tests to share one GPU."""
    if backend_name != "gpu":
        return {"gpus": 0}
    sharing = int(os.environ.get(WORKERS_PER_GPU, 1))
    return {"gpus": 1, "rmm_maximum_pool_size": "2GB", "workers_per_gpu": sharing}


def environment(**more):
    """This process's environment, in which commands import this checkout."""
    path = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **more}


def command(*arguments):
    return [sys.executable, "-m", *map(str, arguments)]


def call(*arguments, env=None, cwd=None):
    """Runs a Python module to its end."""
    return subprocess.run(
        command(*arguments), env=env or environment(), cwd=cwd, capture_output=True, text=True
    )


class Project:
    def __init__(self, root, executor=None):
        self.root = root
        self.executor = executor or Executor("cpu")
        self.file = root / "pipeline.yaml"
        self.output = root / "out"
        self.sections = {"source": {"path": "data"}, "export": {"path": "out"}}
        self.configure(cluster=cluster_for(self.executor.backend))

    def configure(self, **sections):
        """Adds to the pipeline file. A mapping is merged into its section."""
        for name, value in sections.items():
            before = self.sections.get(name, {})
            self.sections[name] = {**before, **value} if isinstance(value, dict) else value
        self.file.write_text(json.dumps(self.sections, indent=1))
        return self

    def add(self, name, **columns):
        """Writes `data/NAME.parquet`."""
        path = self.root / "data" / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path)
        return path

    def plan(self, *, force=False, refit=False, **loading):
        return make_plan(load_pipeline(self.file, **loading), force=force, refit=refit)

    def run(self, **choices):
        return run_pipeline(self.plan(**choices), runtime_of(self.executor))

    def table(self):
        return ds.dataset(self.output, partitioning="hive").to_table()

    def column(self, name):
        return self.table()[name].to_pylist()

    def manifest(self):
        return json.loads((self.output / "_spillflow" / "manifest.json").read_text())

    def leftovers(self):
        """Files of unpublished work beside the output."""
        home = self.output.with_name(f".{self.output.name}.spillflow")
        folders = home / "staging", home / "work" / "checkpoints"
        return [path for folder in folders for path in folder.rglob("*") if path.is_file()]
