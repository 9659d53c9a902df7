"""A scheduler and three workers that share no folder with the run, or with each other."""

import contextlib
import itertools
import os
import subprocess
from pathlib import Path

import fsspec
import pyarrow.parquet as pq
import pytest
from distributed import Client

from spillflow import Dataset
from spillflow.cluster.provision import provision_cluster
from spillflow.core.errors import ConfigError
from spillflow.pipeline.lifecycle import STAGES
from spillflow.pipeline.session import run_pipeline
from spillflow.report.progress import Reporter
from spillflow.runtime import Runtime
from tests.project import CATEGORIFY, NOT_NULL, Project, command, environment
from tests.servers import background, eventually, free_port, program

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
CREDENTIALS = {"key": {"env": "AWS_ACCESS_KEY_ID"}, "secret": {"env": "AWS_SECRET_ACCESS_KEY"}}


class Nodes:
    """For each worker, an empty file system of its own covers the folder of all the tests."""

    def __init__(self, stack, client, hidden, logs, s3_url):
        self.client, self.address, self.hidden = client, client.scheduler.address, hidden
        self._stack, self._logs, self._names = stack, logs, map("node-{}".format, itertools.count())
        self._processes = {}
        # They have no credentials but those that their tasks bring.
        self._env = {k: v for k, v in environment().items() if not k.startswith("AWS_")}
        self._env |= {"AWS_ENDPOINT_URL": s3_url, "AWS_EC2_METADATA_DISABLED": "true"}
        self._env |= {"HOME": str(hidden), "TMPDIR": str(hidden)}

    def add(self, count=1):
        for name in itertools.islice(self._names, count):
            cover = ["sh", "-c", 'mount -t tmpfs none "$0" && cd "$0" && exec "$@"', self.hidden]
            options = ["--name", name, "--nthreads", 1, "--no-nanny", "--memory-limit", "2GB"]
            worker = command("distributed.cli.dask_worker", self.address, *options, *LOOPBACK)
            started = program([*OWN_MOUNTS, *cover, *worker], log=self._logs / name, env=self._env)
            self._processes[name] = self._stack.enter_context(started)
        eventually(lambda: set(self.names().values()) == self._processes.keys(), "the workers")

    def names(self):
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return {address: worker["name"] for address, worker in workers.items()}

    def kill_the_fullest(self):
        held = self.client.has_what()
        self._processes.pop(self.names()[max(held, key=lambda each: len(held[each]))]).kill()

    def run(self, project, reporter=None, stages=None):
        plan = project.configure(cluster={"address": self.address}).plan()
        with (
            provision_cluster(plan.config.cluster, 60, print) as provided,
            Client(provided.target, set_as_default=False) as client,
        ):
            runtime = Runtime.on(client, provided.spec, reporter)
            return run_pipeline(plan, runtime, reporter, stages=stages)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, s3_url):
    logs, port = tmp_path_factory.mktemp("nodes"), free_port()
    if subprocess.run([*OWN_MOUNTS, "mount", "-t", "tmpfs", "none", logs]).returncode:
        pytest.skip("this user may not make a mount namespace")
    scheduler = ["distributed.cli.dask_scheduler", "--port", port, *LOOPBACK]
    with (
        background(*scheduler, log=logs / "scheduler"),
        contextlib.ExitStack() as workers,
        Client(f"tcp://127.0.0.1:{port}", set_as_default=False, timeout=120) as client,
    ):
        made = Nodes(workers, client, tmp_path_factory.getbasetemp(), logs, s3_url)
        made.add(3)
        yield made


class Churn(Reporter):
    """Kills a worker and adds another, once in each stage, when its first result has arrived."""

    def __init__(self, nodes):
        super().__init__()
        self.nodes, self.stage, self.struck = nodes, None, []

    def stages(self, run):
        for self.stage in STAGES:
            getattr(run, self.stage)()

    @contextlib.contextmanager
    def batch(self, label, total):
        def advance():
            if total > 1 and self.stage not in self.struck:
                self.struck.append(self.stage)
                self.nodes.kill_the_fullest()
                self.nodes.add()

        yield advance


class Twins:
    """One pipeline from S3 to S3 on the nodes, and in this process on the disk."""

    def __init__(self, folder, bucket):
        self.bucket, self.store = bucket, fsspec.filesystem("s3", use_listings_cache=False)
        for name in ("remote", "local"):
            (folder / name).mkdir()
        self.remote, self.local = Project(folder / "remote"), Project(folder / "local")
        self.remote.configure(
            source={"path": f"{bucket}/data", "storage_options": CREDENTIALS},
            export={"path": f"{bucket}/out", "storage_options": CREDENTIALS},
        )

    def configure(self, **sections):
        self.remote.configure(**sections)
        self.local.configure(**sections)

    def add(self, name, **columns):
        path = self.local.add(name, **columns)
        self.store.put_file(str(path), f"{self.bucket}/data/{path.name}")

    def rows(self):
        """Those that both have published, in the same order."""
        self.local.run()
        there, here = (
            Dataset(path, cpu=True).to_arrow() for path in (f"{self.bucket}/out", self.local.output)
        )
        assert there.sort_by("x").equals(here.sort_by("x"))
        assert not [name for name in self.store.find(self.bucket) if "/work/" in name]
        return there


@pytest.fixture
def twins(tmp_path, bucket, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Twins(tmp_path, bucket)


def test_no_worker_sees_the_files_of_another_or_of_the_run(nodes, tmp_path):
    mark, first = nodes.hidden / "mark", next(iter(nodes.names()))
    nodes.client.run(Path.touch, mark, workers=[first])
    assert sorted(nodes.client.run(os.path.exists, mark).values()) == [False, False, True]
    assert not mark.exists()
    assert not any(nodes.client.run(os.path.exists, tmp_path).values())


def test_a_worker_is_lost_and_another_joins_in_every_stage(nodes, twins):
    for part in range(4):
        ids = range(part * 3000, (part + 1) * 3000)
        values = [i * 7919 % 10_007 for i in ids]
        twins.add(part, x=[*values, None], c=[*(f"c{i % 37}" for i in ids), f"bad {part}"])
    twins.configure(
        source={"part_size": "40kB"},
        validate={"expectations": [NOT_NULL], "on_failure": "quarantine"},
        transform=[{"op": "deduplicate", "columns": ["x"]}, CATEGORIFY],
        export={"shuffle_seed": 1},
    )
    churn = Churn(nodes)
    assert nodes.run(twins.remote, churn, churn.stages).status == "published"
    assert churn.struck == list(STAGES)
    rows = twins.rows()
    assert rows.num_rows == 10_007
    assert rows["x"].to_pylist() == twins.local.column("x")
    aside = pq.read_table(f"{twins.bucket[5:]}/out/_spillflow/quarantine", filesystem=twins.store)
    assert sorted(aside["c"].to_pylist()) == [f"bad {part}" for part in range(4)]


def test_vocabularies_deleted_keys_and_seen_values_reach_the_next_run(nodes, twins):
    merging = {"mode": "merge", "keys": ["x"], "order_by": "at", "delete_when": "gone"}
    twins.configure(transform=[{**CATEGORIFY, "grow": True}], export={"format": "delta", **merging})
    unseen = {"check": "unseen", "columns": ["c"], "max_change": 0.1, "severity": "warning"}
    twins.configure(validate={"drift": [unseen]})
    twins.add("a", x=[1, 2, 3], at=[1, 1, 5], c=["p", "p", "q"], gone=[False, False, True])
    nodes.run(twins.remote)
    assert twins.rows().num_rows == 2
    twins.add("b", x=[2, 3, 4], at=[2, 2, 2], c=["new", "p", "q"], gone=[False] * 3)
    (drift,) = [each for each in nodes.run(twins.remote).warnings if "drift" in each]
    assert "unseen(c)" in drift
    assert "33.3" in drift
    assert "new" in drift
    rows = twins.rows().sort_by("x")
    assert rows.select(["x", "c"]).to_pydict() == {"x": [1, 2, 4], "c": [3, 5, 4]}


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"export": {"path": "out", "storage_options": {}}}, "an output that is not on a store"),
        ({"source": {"on_malformed": "quarantine", "format": "csv"}}, "`on_malformed"),
    ],
)
def test_what_needs_a_shared_folder_is_refused(nodes, twins, sections, cause):
    twins.store.pipe_file(f"{twins.bucket}/data/a.csv", b"x\n1\n")
    with pytest.raises(ConfigError, match=f"work_directory: .* cannot see .* must for {cause}"):
        nodes.run(twins.remote.configure(**sections))
    assert not twins.store.exists(f"{twins.bucket}/out")
