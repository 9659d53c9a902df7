"""Pipelines over arrays: iterations, the gate, publishing, and where the data goes."""

import json
from collections import Counter

import numpy as np
import pytest
from distributed import Client

from spillflow.config.layers import bundled_path
from spillflow.core.errors import ConfigError, InputError, QualityError
from spillflow.engine import Executor
from spillflow.matrix import schedule
from spillflow.matrix.sources.npy import Npy
from spillflow.pipeline import matrix_run
from spillflow.pipeline.backfill import backfill_dates
from spillflow.pipeline.describe import describe_plan
from spillflow.pipeline.load import load_pipeline
from spillflow.sinks.choose import existing_output
from spillflow.sinks.rollback import roll_back
from tests.matrix.conftest import Matrices
from tests.project import Project, call, cluster_for

UPDATE = "D @ C.T + A + B"


def tall(random, rows=50, columns=5):
    shapes = (rows, columns), (rows, columns), (columns, 2), (rows, 2)
    return {name: random(shape) for name, shape in zip("ABCD", shapes, strict=True)}


def updated(A, B, C, D, iterations):
    for _ in range(iterations):
        B = D @ C.T + A + B
    return B


@pytest.fixture
def reads(monkeypatch):
    """How many rows have been read from each npy file."""
    counts, read = Counter(), Npy.read

    def counted(self, rows, arrays):
        counts[self._file.path[-5]] += rows.stop - rows.start
        return read(self, rows, arrays)

    monkeypatch.setattr(Npy, "read", counted)
    return counts


@pytest.mark.in_process
def test_the_update_streams_each_row_once_however_often_it_is_repeated(project, random, reads):
    arrays = tall(random)
    summary = project.arrays(**arrays).assign("B", UPDATE, iterations=10).run()
    np.testing.assert_allclose(project.result("B"), updated(**arrays, iterations=10), rtol=1e-13)
    assert reads == {"A": 50, "B": 50, "C": 5, "D": 50}
    assert sorted(path.name for path in project.output.iterdir()) == ["B.npy", "_spillflow"]
    assert project.manifest()["arrays"] == {"B": {"shape": [50, 5], "dtype": "float64"}}
    assert (summary.rows.read, summary.rows.written) == (50, 50)
    np.testing.assert_array_equal(np.load(project.root / "B.npy"), arrays["B"])


@pytest.mark.parametrize(("room", "passes"), [(10**6, 1), (0, 20)])
@pytest.mark.in_process
def test_gradient_descent_keeps_its_matrix_if_it_fits(project, random, reads, room, passes):
    a, y, w = random((60, 4)), random(60), np.zeros(4)
    project.executor.cache_size = room
    project.arrays(A=a, y=y, w={"shape": [4], "fill": 0})
    project.assign("w", "w - 0.01 * A.T @ (A @ w - y)", iterations=20).run()
    for _ in range(20):
        w = w - 0.01 * a.T @ (a @ w - y)
    np.testing.assert_allclose(project.result("w"), w, rtol=1e-12)
    assert reads["A"] == 60 * passes


@pytest.mark.in_process
def test_each_iteration_sees_the_sums_of_the_last(project, random, reads):
    a, b = random((40, 3)), np.float32(random((40, 3)))
    project.arrays(A=a, B=b).assign("B", "B / sum(B, axis=0) + mean(A)", iterations=4)
    project.assign("C", "B * 2").assign("B", "C + B").run()
    for _ in range(4):
        b = b / b.sum(axis=0) + a.mean()
    np.testing.assert_allclose(project.result("C"), b * 2, rtol=1e-6, strict=True)
    np.testing.assert_allclose(project.result("B"), b * 3, rtol=1e-6, strict=True)
    assert reads["A"] == 40


def test_blocks_are_split_when_memory_runs_out(project, random, monkeypatch):
    evaluate = schedule.evaluate

    def cramped(body, arrays, values, rows):
        if rows.stop - rows.start > 4:
            raise MemoryError("out of memory")
        return evaluate(body, arrays, values, rows)

    monkeypatch.setattr(schedule, "evaluate", cramped)
    arrays = tall(random)
    summary = project.arrays(**arrays).assign("B", UPDATE).run()
    np.testing.assert_allclose(project.result("B"), updated(**arrays, iterations=1), rtol=1e-13)
    assert any("partitions were split" in warning for warning in summary.warnings)


def test_the_gate_names_the_count_and_the_first_place(project, random):
    a = random((200, 4))
    a[150, 2], a[170, 0], a[199, 3] = np.nan, np.inf, -0.5
    check = {"array": "A", "shape": [None, 5], "finite": True, "min": 0, "max": 1}
    project.arrays(A=a).configure(validate={"checks": [check]})
    with pytest.raises(QualityError) as raised:
        project.run()
    assert str(raised.value).splitlines()[1:5] == [
        "  A is any x 5: observed 200 x 4",
        "  A is finite: 2 of 800 values unexpected, first A[150, 2] = nan",
        "  A is at least 0.0: 1 of 800 values unexpected, first A[199, 3] = -0.5",
        "  A is at most 1.0: 1 of 800 values unexpected, first A[170, 0] = inf",
    ]
    assert not project.output.exists()
    summary = project.configure(validate={"on_failure": "warn"}).run()
    assert (summary.status, summary.expectations_failed) == ("published", 4)
    assert "A[150, 2] = nan" in (project.output / "_spillflow" / "report.html").read_text()


def test_a_result_that_fails_its_check_leaves_the_last_version(project):
    checks = [{"array": "B", "shape": [3], "finite": True}, {"array": "s", "max": 9}]
    project.arrays(A=np.array([1.0, 2, 4])).assign("B", "1 / A").assign("s", "sum(A)")
    assert project.configure(validate={"output": {"checks": checks}}).run().expectations == 3
    with pytest.raises(QualityError, match=r"output B is finite: 1 of 3.*\n.*first s = 10.0"):
        project.arrays(A=np.array([0.0, 2, 8])).run()
    assert project.result("B").tolist() == [1, 0.5, 0.25]


def test_a_rerun_does_nothing_until_data_or_config_change_and_can_be_rolled_back(cpu_project):
    project = cpu_project.arrays(A=np.ones(3), same="A.npy", G={"shape": [3], "fill": 1})
    project.assign("B", "A + same + G")
    assert [project.run().status for _ in "12"] == ["published", "up to date"]
    assert project.arrays(G={"shape": [3], "fill": 2}).run().version == 2
    assert project.arrays(A=np.zeros(3)).run().version == 3
    (project.output / "B.npy").unlink()
    assert project.run().version == 4
    roll_back(existing_output(str(project.output)), 2, 1, print)
    assert project.result("B").tolist() == [4, 4, 4]


def test_a_table_and_arrays_can_replace_each_other(cpu_project):
    cpu_project.add("a", x=[1])
    cpu_project.arrays(X={"table": "data"}).run()
    tables = Project(cpu_project.root).configure(source={"new_columns": "fail"})
    tables.run()
    assert tables.column("x") == [1]
    cpu_project.configure().run()
    assert cpu_project.result("X").tolist() == [[1]]


def test_a_source_that_changes_meanwhile_publishes_nothing(cpu_project, monkeypatch):
    write = matrix_run.write_arrays

    def then_change(*arguments):
        files = write(*arguments)
        np.save(cpu_project.root / "A.npy", np.ones(9))
        return files

    monkeypatch.setattr(matrix_run, "write_arrays", then_change)
    with pytest.raises(InputError, match=r"A.npy changed during the run"):
        cpu_project.arrays(A=np.ones(3)).run()
    assert not cpu_project.output.exists()
    assert not list(cpu_project.root.glob(".out.spillflow/staging/*"))


def step(**keys):
    return {"transform": [{"op": "matrix", "assign": "A", "expr": "A", **keys}]}


def array(**keys):
    return {"source": {"arrays": {"A": keys}}}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (step(expr="A @ A"), r"pipeline.yaml.*transform.0.expr.*inner dimensions"),
        (step(expr="sum(A, 0)", iterations=2), "from 3 x 2 into 2, so it cannot be repeated"),
        (step(iteration=2), "Did you mean `iterations`"),
        (step(assign="../A"), "Should be a name"),
        (step(op="log"), "should be 'matrix'"),
        ({"export": {"arrays": ["a"]}}, r"export.arrays.0.*Did you mean `A`"),
        ({"export": {"path": "s3://bucket/a"}}, "only in a folder"),
        ({"export": {"format": "parquet"}}, "should be 'npy' or 'zarr'"),
        ({"export": {"path": "."}}, "overlaps the source"),
        ({"validate": {"checks": [{"array": "Z", "min": 0}]}}, "No array is named `Z`"),
        ({"validate": {"checks": [{"array": "A"}]}}, "Needs at least one of"),
        (array(shape=[2]), "exactly one of `seed` and `fill`"),
        (array(path="A.npy", seed=1), "`seed` needs `shape`"),
        (array(pth="A.npy"), "Did you mean `path`"),
        (array(table="data"), r"source.arrays.A.columns.*Column `label` is string"),
        (array(table="data", columns=["xx"]), "Did you mean `x`"),
        ({"source": {"arrays": {"a b": "A.npy"}}}, "Should be a name"),
    ],
)
def test_the_plan_names_a_mistake(cpu_project, sections, message):
    cpu_project.add("a", x=[1], label=["n"])
    cpu_project.arrays(A=np.ones((3, 2))).configure(**sections)
    with pytest.raises(ConfigError, match=message):
        cpu_project.plan().check()


def test_a_matrix_step_among_tables_says_what_it_needs(tmp_path):
    with pytest.raises(ConfigError, match="`matrix` needs arrays"):
        Project(tmp_path).configure(**step()).plan()


def test_the_plan_gives_shapes(cpu_project, random):
    text = describe_plan(
        cpu_project.arrays(**tall(random)).assign("B", UPDATE, iterations=3).plan()
    )
    assert "C: 5 x 2 float64, npy" in text
    assert "B = D @ C.T + A + B, 3 times (50 x 5 float64)" in text
    assert "B.npy: 50 x 5 float64" in text


def test_dated_arrays_can_be_backfilled(cpu_project):
    cpu_project.arrays(A="{{ date }}.npy").configure(export={"path": "out/{{ date }}"})
    dates = backfill_dates(load_pipeline(cpu_project.file), "2025-03-01", "2025-03-03", "1d")
    assert len(dates) == 3


def test_two_workers_share_the_blocks_and_the_flow_process_sees_none(tmp_path, random):
    arrays = tall(random, 20_000, 50)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with Client(dashboard_address="127.0.0.1:0", set_as_default=False, **options) as client:
        project = Matrices(tmp_path, Executor("cpu", client, cache_size=10**9))
        project.arrays(**arrays).assign("B", UPDATE, iterations=3).assign("G", "A.T @ B")
        summary = project.configure(source={"part_size": "4MB"}).run()
    b = updated(**arrays, iterations=3)
    np.testing.assert_allclose(project.result("B"), b, rtol=1e-13)
    np.testing.assert_allclose(project.result("G"), arrays["A"].T @ b, rtol=1e-12)
    assert summary.traffic.sent + summary.traffic.received < b.nbytes / 10
    assert [spent["load"] > 0 for spent in summary.workers.values()] == [True, True]


@pytest.mark.ops
def test_the_example_runs_through_the_flow(tmp_path, backend_name):
    settings = {
        "export.path": tmp_path / "out",
        "export.arrays": "[A, B, C, D]",
        **{f"cluster.{key}": value for key, value in cluster_for(backend_name).items()},
    }
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    done = call("spillflow", "run", bundled_path("pipelines", "matrix.yaml"), "--json", *flags)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    a, b, c, d = (np.load(tmp_path / "out" / f"{name}.npy") for name in "ABCD")
    np.testing.assert_allclose(b, updated(a, 0, c, d, 10), rtol=1e-12, atol=1e-12)
    assert summary["backend"] == backend_name
    assert 0 < sum(summary["traffic"].values()) < 10**6
