"""Random sequences of all that happens to an output. After each move, it equals the model.

`SPILLFLOW_TEST_MOVES` sets how many moves are made; `make test-publishing` makes 10,000. A fifth as
many again are made by `Syncing`, for tables and databases.
"""

import contextlib
import dataclasses
import errno
import itertools
import json
import os
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import fsspec
import hypothesis.strategies as st
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, assume, seed, settings
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from spillflow.core.errors import SpillflowError
from spillflow.pipeline.plan import Idle
from spillflow.pipeline.session import run_pipeline
from spillflow.sinks.base import CommitError, ConflictError
from spillflow.sinks.choose import existing_output
from spillflow.sinks.pooled import PooledSink
from spillflow.sinks.rollback import roll_back
from tests.project import Project
from tests.sinks.faults import failing_at
from tests.sinks.model import Content, Run
from tests.sinks.support import Killed, delta_table, on_another_machine, read_delta
from tests.sinks.syncing import Syncing
from tests.support import runtime_of

FORMATS = ["parquet", "csv", "arrow", "delta"]
MODES = ["overwrite", "append", "replace_partitions"]
CASES = [
    *(("disk", format, mode) for format in FORMATS for mode in MODES),
    *(pytest.param("s3", f, m, marks=pytest.mark.ops) for f in ("parquet", "delta") for m in MODES),
]
SYNC_CASES = [
    ("files", "parquet", "merge"),
    ("files", "delta", "history"),
    ("files", "sqlite", "append"),
    ("delta", "parquet", "append"),
    ("delta", "sqlite", "merge"),
    ("changes", "delta", "merge"),
    ("iceberg", "delta", "append"),
    ("sqlite", "parquet", "history"),
    ("sqlite", "delta", "append"),
    pytest.param("postgresql", "postgresql", "merge", marks=pytest.mark.ops),
]
LONG = "SPILLFLOW_TEST_MOVES" in os.environ
MOVES = int(os.environ.get("SPILLFLOW_TEST_MOVES", 300))
# A move on the mock of S3 takes 20 times as long.
SHARES = {"disk": 0.97 / 12, "s3": 0.03 / 6, "sync": 0.02}
SAYS_UNCHANGED = re.compile("nothing was published|changed nothing|is unchanged|was not published")

keys = st.lists(st.sampled_from("abc"), min_size=1, max_size=3)
picks = st.integers(0, 5)
runs = st.sampled_from([{}, {}, {}, {"force": True}, {"refit": True}])
faults = st.tuples(
    st.integers(0, 40), st.sampled_from([Killed(), OSError(errno.ENOSPC, "No space left")])
)


class Publishing(RuleBasedStateMachine):
    def __init__(self, parent, format, mode, tally):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=parent["disk"]))
        self.path = f"{parent['s3']}/{self.root.name}/out" if "s3" in parent else f"{self.root}/out"
        self.project, self.tally = Project(self.root), tally
        (self.root / "data").mkdir()
        self.format, self.mode, self.partitioned = format, mode, mode == "replace_partitions"
        self.columns, self.files, self.ids = ("id", "k", "x"), {}, itertools.count(1)
        self.current, self.restorable, self.debris = None, 0, False

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize(
        suffix=st.sampled_from([".parquet", ".csv"]),
        keep=st.integers(0, 3),
        dated=st.booleans(),
        salt=st.integers(),
    )
    def start(self, suffix, keep, dated, salt):
        assume(salt)  # Hypothesis's first example would make one move over and over.
        self.suffix, self.keep_versions, self.dated = suffix, keep, dated
        self.add_input(["a", "b"], {})

    # Inputs

    def write(self, name, rows, columns, extends=()):
        path = self.root / "data" / name
        table = pa.Table.from_pylist(rows).select(columns)
        (pyarrow.csv.write_csv if self.suffix == ".csv" else pq.write_table)(table, path)
        os.utime(path, ns=(0, next(self.ids) * 10**9))
        self.files[name] = Content(tuple(rows), columns, path.stat().st_size, extends)
        self.latest = name

    def new_rows(self, keys, columns):
        numbered = zip(keys, self.ids, strict=False)
        return [{c: {"id": i, "k": key}.get(c, i * 10) for c in columns} for key, i in numbered]

    def pick(self, number):
        return sorted(self.files)[number % len(self.files)]

    @rule(keys=keys, flags=runs)
    def add_input(self, keys, flags):
        name = f"{next(self.ids):05}{self.suffix}"
        self.write(name, self.new_rows(keys, self.columns), self.columns)
        self.run(flags)

    @precondition(lambda self: self.files)
    @rule(number=picks, keys=keys, flags=runs)
    def change_input(self, number, keys, flags):
        self.write(self.pick(number), self.new_rows(keys, self.columns), self.columns)
        self.run(flags)

    @precondition(lambda self: self.files)
    @rule(number=picks, keys=keys)
    def extend_input(self, number, keys):
        old = self.files[self.pick(number)]
        extends = (old, *old.extends) if self.suffix == ".csv" else ()
        rows = [*old.rows, *self.new_rows(keys, old.columns)]
        self.write(self.pick(number), rows, old.columns, extends)
        self.run({})

    @precondition(lambda self: len(self.files) > 1)
    @rule(number=picks, flags=runs)
    def remove_input(self, number, flags):
        (self.root / "data" / self.pick(number)).unlink()
        del self.files[self.pick(number)]
        self.latest = self.pick(-1)
        self.run(flags)

    @precondition(lambda self: self.files)
    @rule(number=picks, make=st.sampled_from([os.symlink, os.link]))
    def link_input(self, number, make):
        link = self.root / "data" / f"latest{self.suffix}"
        self.latest = self.pick(number)
        make(self.root / "data" / self.latest, link)
        self.run({})
        link.unlink()

    # Columns and settings

    @rule(order=st.randoms(use_true_random=True), keys=keys)
    def reorder_columns(self, order, keys):
        self.columns = tuple(order.sample(self.columns, len(self.columns)))
        self.add_input(keys, {})

    @rule(name=st.sampled_from("xy"), keys=keys, flags=runs)
    def add_or_drop_column(self, name, keys, flags):
        others = tuple(each for each in self.columns if each != name)
        self.columns = others if name in self.columns else (*others, name)
        self.add_input(keys, flags)

    @rule(format=st.sampled_from(FORMATS), flags=runs, fault=st.none() | faults)
    def change_format(self, format, flags, fault):
        self.format = format
        self.run(flags, fault)
        if self.current is not None:
            self.format = self.current.format

    @rule(mode=st.sampled_from(MODES), partitioned=st.booleans(), flags=runs)
    def change_mode(self, mode, partitioned, flags):
        self.mode, self.partitioned = mode, partitioned or mode == "replace_partitions"
        self.run(flags)
        if self.current is not None and mode != "replace_partitions":
            self.partitioned = self.current.partitioned

    # Runs

    @rule(number=picks, flags=runs)
    def run_again(self, number, flags):
        self.latest = self.pick(number)
        self.run(flags)

    @rule(keys=keys, flags=runs, fault=faults)
    def fail(self, keys, flags, fault):
        name = f"{next(self.ids):05}{self.suffix}"
        self.write(name, self.new_rows(keys, self.columns), self.columns)
        self.run(flags, fault)

    @rule(keys=keys, theirs=keys)
    def race_a_second_writer(self, keys, theirs):
        """On a store, it publishes just before this run commits. Here it takes the lock first."""
        self.write(
            f"{next(self.ids):05}{self.suffix}", self.new_rows(keys, self.columns), self.columns
        )
        offer, before = PooledSink._offer, self.current

        def second_writer():
            with on_another_machine(self.root):
                self.add_input(theirs, {})

        def offer_late(*arguments):
            patch.setattr(PooledSink, "_offer", offer)
            second_writer()
            offer(*arguments)

        if self.path.startswith("s3"):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(PooledSink, "_offer", offer_late)
                self.run({})
            return
        self.configure()
        with contextlib.suppress(SpillflowError):
            queued = self.project.plan()
            second_writer()
            if self.current is not before and not self.dated:
                assert (
                    run_pipeline(queued, runtime_of(self.project.executor)).status == "up to date"
                )

    def configure(self):
        export = {"path": self.path, "format": self.format, "mode": self.mode}
        export |= {"partition_by": ["k"] * self.partitioned, "keep_versions": self.keep_versions}
        source = {"path": f"data/{self.latest}" if self.dated else "data"}
        self.project.configure(source=source, export=export, validate={"profile": False})

    def run(self, flags, fault=None):
        self.configure()
        listed = [self.latest] if self.dated else sorted(self.files)
        run = Run(
            self.current,
            dict(self.files),
            listed,
            self.format,
            self.mode,
            self.partitioned,
            **flags,
        )
        before, error, plan, read = self.published(), None, None, None
        try:
            plan = self.project.plan(**flags)
            if not isinstance(plan, Idle):
                read = {Path(os.path.realpath(file.path)).name for file in plan.increment.files}
            with failing_at(*fault) if fault else contextlib.nullcontext():
                run_pipeline(plan, runtime_of(self.project.executor))
        except (SpillflowError, OSError, Killed) as raised:
            error = raised
        if isinstance(error, ConflictError):
            assert self.current is not run.current, "lost a race that nobody else was in"
            self.tally["lost races"] += 1
        elif self.published() != before:
            assert error is None or isinstance(error, CommitError | Killed), error
            assert not SAYS_UNCHANGED.search(str(error))
            self.adopt(run, read)
        elif error is None:
            assert run.may_be_idle()
            self.tally["idle runs"] += 1
        elif fault is None or plan is None:
            assert self.debris or list(run.reasons_to_refuse()), error
            self.tally["refusals"] += 1
        if fault is not None:
            self.tally["faults"] += error is not None
            self.recover(error)

    def adopt(self, run, read):
        assert run.current is self.current, "published over another run's version"
        assert run.must_read() <= read <= run.may_read() or run.current.compacted
        version = run.result(read, next(self.ids))
        if run.builds_on_current and run.current.compacted:
            version = self.follow_compaction(run, version)
        self.current, self.restorable = version, min(self.restorable + 1, self.keep_versions)
        self.restorable *= version.parent is not None
        self.debris = False
        self.tally["versions"] += 1

    def follow_compaction(self, run, version):
        """Which runs share a file is OPTIMIZE's choice, and decides which inputs are remembered."""
        manifest = existing_output(self.path).current()
        names = {Path(record.path).name for record in manifest.inputs}
        assert version.inputs.keys() <= names
        inputs = {name: (run.current.inputs | version.inputs)[name] for name in names}
        lost = run.current.orphans() - self.read().keys() if self.mode == "append" else set()
        rows = {key: row for key, row in version.rows.items() if key not in lost}
        return dataclasses.replace(version, inputs=inputs, rows=rows)

    def recover(self, error):
        """On a store, a reader that lists plain files may see a mix until the next run."""
        if error is not None and self.current is None:
            self.debris = True
        elif error is not None and self.path.startswith("s3") and self.current.format != "delta":
            assert self.read(existing_output(self.path).current()) == self.current.table()
            with existing_output(self.path).locked(0, print):
                pass

    @precondition(lambda self: self.current)
    @rule(fault=st.none() | st.tuples(st.integers(0, 8), st.just(Killed())))
    def roll_back(self, fault):
        before, error = self.published(), None
        try:
            with failing_at(*fault) if fault else contextlib.nullcontext():
                roll_back(existing_output(self.path), None, 0, print)
        except (SpillflowError, Killed) as raised:
            error = raised
        if self.published() != before:
            self.current, self.restorable = self.current.parent, max(0, self.restorable - 1)
            self.tally["rollbacks"] += 1
        else:
            assert isinstance(error, Killed) or (error and not self.restorable), error
        self.recover(error)

    @precondition(lambda self: self.current and self.current.format == "delta")
    @rule(vacuum=st.booleans())
    def compact(self, vacuum):
        table = delta_table(self.path)
        table.optimize.compact()
        if vacuum:
            table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
            self.restorable = 0
        self.current = dataclasses.replace(self.current, compacted=True)
        self.tally["compactions"] += 1

    # What other tools see

    def published(self):
        """The name of the current version, read without Spillflow."""
        system, inner = fsspec.url_to_fs(self.path, use_listings_cache=False)
        if system.exists(f"{inner}/_delta_log"):
            commits = delta_table(self.path).history()
            return next(
                each["spillflow_version"] for each in commits if "spillflow_version" in each
            )
        with contextlib.suppress(FileNotFoundError):
            return json.loads(system.cat_file(f"{inner}/_spillflow/manifest.json"))["version"]

    def read(self, manifest=None):
        if self.current.format == "delta":
            tables = [read_delta(self.path)]
        else:
            system, inner = fsspec.url_to_fs(self.path, use_listings_cache=False)
            dataset = ds.dataset(
                [f"{inner}/{file.path}" for file in manifest.files] if manifest else inner,
                format=self.current.format,
                filesystem=system,
                partitioning="hive",
                partition_base_dir=inner,
            )
            files = list(dataset.get_fragments())
            assert len({tuple(file.physical_schema.names) for file in files}) == 1
            kinds = [(n, pa.string() if n == "k" else pa.int64()) for n in dataset.schema.names]
            tables = [file.to_table(schema=pa.schema(kinds)) for file in files]
        rows = [row for table in tables for row in table.to_pylist()]
        by_id = {row["id"]: row for row in rows}
        assert len(by_id) == len(rows), "a row is there twice"
        return by_id

    @invariant()
    def the_output_equals_the_model(self):
        self.tally["moves"] += 1
        assert self.read() == self.current.table() if self.current else self.published() is None


@pytest.mark.timeout(0 if LONG else 300)
@pytest.mark.parametrize(("place", "format", "mode"), CASES)
def test_an_output_equals_its_model(place, format, mode, tmp_path, request):
    parent = {"disk": tmp_path} | (
        {"s3": request.getfixturevalue("bucket")} if place == "s3" else {}
    )
    make_moves(
        lambda tally: Publishing(parent, format, mode, tally),
        f"{place} {format} {mode}",
        MOVES * SHARES[place],
        examples=3 if LONG and place == "disk" else 1,
    )


@pytest.mark.timeout(0 if LONG else 300)
@pytest.mark.parametrize(("source", "sink", "mode"), SYNC_CASES)
def test_an_output_keeps_in_step_with_its_source(source, sink, mode, tmp_path, request):
    server = request.getfixturevalue("postgresql") if "postgresql" in (source, sink) else None
    make_moves(
        lambda tally: Syncing(tmp_path, server, source, sink, mode, tally),
        f"{source} {sink} {mode}",
        MOVES * SHARES["sync"],
    )


def make_moves(machine, name, count, examples=1):
    wanted, tally = max(10, count), Counter()
    options = settings(
        max_examples=examples,
        stateful_step_count=min(30, int(wanted)),
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    for number in itertools.count():
        seeded = seed(f"{name} {number}")(lambda: machine(tally))
        run_state_machine_as_test(seeded, settings=options)
        if tally["moves"] >= wanted:
            break
    print(dict(tally))
    assert tally["versions"]
