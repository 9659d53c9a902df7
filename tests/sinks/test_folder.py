import errno
import os
import threading

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from spillflow.core.errors import ConfigError, InputError, SpillflowError
from spillflow.sinks import swap
from spillflow.sinks.folder.sink import FolderSink
from tests.project import CATEGORIFY, Project


def test_readers_take_the_path_as_it_is_and_get_input_order(project):
    for day in range(12):
        project.add(f"day_{day}", x=range(day * 100, day * 100 + 100), c=["a"] * 100)
    project.configure(source={"part_size": "1kB"}, transform=[CATEGORIFY]).run()
    assert project.column("x") == list(range(1200))
    assert pd.read_parquet(project.output)["x"].tolist() == list(range(1200))
    assert {path.parent for path in project.output.rglob("*.parquet")} == {project.output}
    assert not project.leftovers()


def test_the_manifest(project):
    source = project.add("a", x=[1, 2], c=["p", "q"])
    project.configure(transform=[{**CATEGORIFY, "dtype": "int32"}]).run()
    manifest = project.manifest()
    assert (manifest["format_version"], manifest["backend"]) == (1, project.executor.backend)
    assert [(i["path"], i["rows"]) for i in manifest["inputs"]] == [(str(source), 2)]
    assert manifest["config"]["transform"] == [{**CATEGORIFY, "dtype": "int32"}]
    assert (manifest["rows"]["read"], manifest["rows"]["written"]) == (2, 2)
    assert manifest["output_schema"]["columns"][1] == {"name": "c", "type": "int32"}
    assert list(manifest["timings"]) == ["ingest", "validate", "transform", "export"]
    state = {path.suffix for path in (project.output / "_spillflow" / "state").iterdir()}
    assert state == {".json", ".parq"}


def test_no_rows_still_give_the_schema(project):
    project.add("a", x=pd.array([], "Int64"))
    project.run()
    assert (project.table().num_rows, project.table().column_names) == (0, ["x"])


@pytest.mark.parametrize("published", [False, True])
def test_a_folder_with_other_files_is_refused_and_left_alone(cpu_project, published):
    cpu_project.add("a", x=[1])
    cpu_project.run() if published else cpu_project.output.mkdir()
    (cpu_project.output / "notes.txt").write_text("mine")
    with pytest.raises(ConfigError, match=r"export\.path: .* holds `notes\.txt`"):
        cpu_project.run(force=True)
    assert (cpu_project.output / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("source", "export"),
    [
        ("data", "data"),
        ("data", "data/out"),
        ("data/a.parquet", "data"),
        ("data/**/*.parquet", "data/deep/out"),
        ("*/a.parquet", "out"),
        ("data", "link/out"),
    ],
)
def test_an_output_that_overlaps_the_source_is_refused(cpu_project, source, export):
    cpu_project.add("a", x=[1])
    (cpu_project.root / "link").symlink_to("data")
    with pytest.raises(ConfigError, match="overlaps the source"):
        cpu_project.configure(source={"path": source}, export={"path": export}).plan()


def test_an_output_that_the_source_s_glob_cannot_match_is_fine(cpu_project):
    cpu_project.add("a", x=[1])
    cpu_project.configure(source={"path": "data/*.parquet"}, export={"path": "data/out"})
    assert [cpu_project.run().status for _ in range(2)] == ["published", "up to date"]


def test_a_reader_always_sees_one_whole_version(cpu_project):
    cpu_project.configure(source={"part_size": 800})
    seen, stop = set(), threading.Event()

    def watch():
        while not stop.is_set():
            names = [name for name in os.listdir(cpu_project.output) if name.startswith("part")]
            seen.add((len(names), len({name.split("-")[1] for name in names})))

    cpu_project.add("a", x=range(400))
    cpu_project.run()
    count = len(cpu_project.manifest()["files"])
    reader = threading.Thread(target=watch)
    reader.start()
    for _ in range(5):
        cpu_project.run(force=True)
    stop.set()
    reader.join()
    assert seen == {(count, 1)}
    assert count > 1


class Killed(BaseException):
    """Like the end of the process, nothing cleans up after it."""


def die(*_):
    raise Killed


def test_an_interruption_right_after_the_exchange_loses_no_version(cpu_project, monkeypatch):
    cpu_project.add("a", x=[1])
    cpu_project.run()
    cpu_project.add("a", x=[2, 2])
    exchange = swap.exchange

    def exchange_and_die(first, second):
        return exchange(first, second) and (second != cpu_project.output or die())

    with monkeypatch.context() as patch:
        patch.setattr(swap, "exchange", exchange_and_die)
        with pytest.raises(Killed):
            cpu_project.run()
    assert cpu_project.column("x") == [2, 2]
    plan = cpu_project.plan()
    assert cpu_project.run().status == "up to date"
    assert [manifest.number for manifest in plan.destination.history().others] == [1]
    assert not cpu_project.leftovers()


def test_a_file_system_without_exchange_is_named_and_recovers(cpu_project, monkeypatch):
    monkeypatch.setattr(swap, "exchange", lambda *_: False)
    cpu_project.configure(export={"mode": "append"}).add("a", x=[1])
    assert "cannot swap a folder atomically" in cpu_project.run().warnings[0]
    # As a run leaves it that dies between its two renames.
    cpu_project.output.rename(cpu_project.root / ".out.spillflow" / "aside")
    cpu_project.add("b", x=[2])
    assert cpu_project.run().rows.read == 1
    assert cpu_project.column("x") == [1, 2]


def test_a_full_disk_is_never_taken_for_a_written_file(backend):
    frame = backend.frame(pa.table({"x": range(100_000)}))
    with (
        open("/dev/full", "wb", buffering=0) as sink,
        pytest.raises(OSError, match="space") as raised,
    ):
        backend.write_parquet(frame, sink, "none")
    assert raised.value.errno == errno.ENOSPC


def test_a_second_writer_times_out_with_the_holder_s_name(cpu_project):
    cpu_project.configure(run={"lock_timeout": 0.3}).add("a", x=[1])
    with (
        FolderSink(cpu_project.plan().config.export).locked(0, print),
        pytest.raises(SpillflowError, match=rf"process {os.getpid()} .* `run\.lock_timeout`"),
    ):
        cpu_project.run()


def test_a_manifest_from_a_later_release_is_refused(cpu_project):
    cpu_project.add("a", x=[1])
    cpu_project.run()
    (cpu_project.output / "_spillflow" / "manifest.json").write_text('{"format_version": 3}')
    with pytest.raises(InputError, match="Upgrade Spillflow"):
        cpu_project.plan()


def test_an_output_is_a_source_for_the_next_pipeline(cpu_project, tmp_path_factory):
    cpu_project.configure(transform=[CATEGORIFY]).add("a", c=["p", "q"])
    cpu_project.run()
    second = Project(tmp_path_factory.mktemp("second"))
    second.configure(source={"path": str(cpu_project.output)}).run()
    assert second.table().equals(ds.dataset(cpu_project.output).to_table())
