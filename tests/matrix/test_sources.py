"""Arrays from npy, Zarr, tables and seeds."""

import decimal
import io

import fsspec
import numpy as np
import pyarrow as pa
import pytest
import scipy.stats

from spillflow.core.errors import ConfigError, InputError, MissingInputError

GRID = np.arange(300).reshape(100, 3)
STORED = {
    "float64": (GRID / 7, "float64"),
    "float32": (np.float32(GRID / 7), "float32"),
    "float16": (np.float16(GRID), "float32"),
    "int64": (GRID * 2**44, "float64"),
    "bool": (GRID % 2 == 0, "float64"),
    "big_endian": ((GRID / 7).astype(">f8"), "float64"),
    "fortran": (np.asfortranarray(GRID / 7), "float64"),
    "vector": (GRID.ravel() / 7, "float64"),
    "scalar": (np.array(2.5), "float64"),
    "no_rows": (np.empty((0, 3)), "float64"),
    "no_columns": (np.empty((3, 0)), "float64"),
}


def test_every_kind_of_npy_file_is_read_exactly(project):
    project.arrays(**{name: stored for name, (stored, _) in STORED.items()}).run()
    for name, (stored, dtype) in STORED.items():
        np.testing.assert_array_equal(project.result(name), stored.astype(dtype), strict=True)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_is_read_and_written(project, zarr_format):
    zarr = pytest.importorskip("zarr")
    arrays = {name: stored for name, (stored, _) in STORED.items()} | {"zeros": GRID * 0.0}
    for name, stored in arrays.items():
        options = {"chunks": (7, 2)[: stored.ndim], "zarr_format": zarr_format}
        zarr.create_array(project.root / f"{name}.zarr", data=stored, **options)
    project.arrays(**{name: f"{name}.zarr" for name in arrays})
    assert project.configure(export={"format": "zarr"}).run().status == "published"
    for name, stored in arrays.items():
        np.testing.assert_array_equal(zarr.open_array(project.output / f"{name}.zarr")[...], stored)
    assert project.run().status == "up to date"
    zarr.open_array(project.root / "zeros.zarr", mode="r+")[50, 1] = 9
    assert project.run().status == "published"
    assert zarr.open_array(project.output / "zeros.zarr")[...].sum() == 9


def test_a_zarr_group_or_a_damaged_chunk_is_named(cpu_project):
    zarr = pytest.importorskip("zarr")
    zarr.open_group(cpu_project.root / "g.zarr").create_array("inner", data=GRID)
    with pytest.raises(InputError, match="is a Zarr group, which holds inner"):
        cpu_project.arrays(A="g.zarr").plan()
    (cpu_project.root / "g.zarr/inner/c/0/0").write_bytes(b"nonsense")
    with pytest.raises(InputError, match=r"g.zarr/inner"):
        cpu_project.arrays(A="g.zarr/inner").run()


def test_arrays_are_read_from_an_object_store(cpu_project, bucket):
    zarr = pytest.importorskip("zarr")
    with fsspec.open(f"{bucket}/a.npy", "wb") as file:
        saved = io.BytesIO()
        np.save(saved, GRID / 7)
        file.write(saved.getvalue())
    zarr.create_array(f"{bucket}/b.zarr", data=GRID)
    cpu_project.arrays(A=f"{bucket}/a.npy", B=f"{bucket}/b.zarr").assign("C", "A + B").run()
    np.testing.assert_array_equal(cpu_project.result("C"), GRID / 7 + GRID)


def test_table_columns_line_up_with_other_arrays(project):
    for i, rows in enumerate(np.split(GRID, [13, 13, 90])):
        project.add(
            str(i), x1=rows[:, 0], label=pa.array(["n"] * len(rows), pa.string()), x2=rows[:, 1] / 1
        )
    (project.root / "y.csv").write_text("y;z\n" + "".join(f"{n};a\n" for n in GRID[:, 2]))
    project.arrays(
        X={"table": {"path": "data", "part_size": 200}, "columns": ["x*"]},
        y={"table": {"path": "y.csv", "delimiter": ";"}, "columns": "y"},
        W=GRID[:, :2] / 3,
    )
    project.assign("R", "X - W").assign("g", "X.T @ y").run()
    np.testing.assert_array_equal(project.result("R"), GRID[:, :2] - GRID[:, :2] / 3)
    np.testing.assert_array_equal(project.result("g"), GRID[:, :2].T @ GRID[:, 2])


def test_a_text_tables_length_is_checked_once_it_is_counted(cpu_project):
    (cpu_project.root / "t.csv").write_text("a,b,c\n1,2,3\n4,5,6\n")
    cpu_project.arrays(T={"table": "t.csv"}, A=GRID).assign("B", "A + T").plan().check()
    with pytest.raises(ConfigError, match=r"transform.0.expr.*`T` is 2 x 3"):
        cpu_project.run()


def test_nulls_become_nan(project):
    price = [decimal.Decimal("1.25"), None]
    project.add("a", n=[None, 2], flag=[True, None], price=price, nothing=[None, None])
    project.arrays(X={"table": "data"}).run()
    project.executor.notes()
    expected = [[np.nan, 1, 1.25, np.nan], [2, np.nan, np.nan, np.nan]]
    np.testing.assert_array_equal(project.result("X"), expected)


@pytest.mark.parametrize("origin", [{"path": "big.npy"}, {"table": "data", "columns": "id"}])
def test_an_integer_is_rounded_only_when_asked(project, origin):
    ids = np.array([1, -(2**53) - 1])
    np.save(project.root / "big.npy", ids)
    project.add("a", id=ids)
    with pytest.raises(InputError, match=r"holds -9007199254740993.*`dtype`"):
        project.arrays(A=origin).run()
    project.arrays(A={**origin, "dtype": "float64"}).run()
    assert project.result("A").tolist() == [1, -(2**53)]


@pytest.mark.parametrize("origin", [{"path": "big.npy"}, {"table": "data"}])
def test_narrowing_never_gives_infinity(project, origin):
    np.save(project.root / "big.npy", [1e300])
    project.add("a", x=[1e300])
    with pytest.raises(InputError, match="float32"):
        project.arrays(A={**origin, "dtype": "float32"}).run()


def test_a_seed_gives_the_same_values_in_any_blocks_on_any_backend(project):
    project.arrays(
        U={"shape": [3000, 3], "seed": 1},
        V={"shape": [3000, 3], "seed": 2, "dtype": "float32"},
        G={"shape": [9000], "seed": 1, "distribution": "normal"},
        F={"shape": [2, 2], "fill": 3},
    )
    project.configure(source={"part_size": "8kB"}).run()
    first = {name: project.result(name) for name in "UVGF"}
    project.configure(source={"part_size": "1GB"}).run(force=True)
    for name, values in first.items():
        np.testing.assert_array_equal(project.result(name), values)

    def split_mix(state):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            state = (state ^ state >> shift) * factor % 2**64
        return state

    key = int(np.random.SeedSequence(1).generate_state(1, np.uint64)[0])
    states = ((key + i * 0x9E3779B97F4A7C15) % 2**64 for i in range(9000))
    assert first["U"].ravel().tolist() == [(split_mix(each) >> 11) / 2**53 for each in states]
    assert scipy.stats.kstest(first["V"].ravel(), "uniform").pvalue > 0.01
    assert scipy.stats.kstest(first["G"], "norm").pvalue > 0.01
    assert abs(np.corrcoef(first["U"].ravel(), first["V"].ravel())[0, 1]) < 0.05
    assert first["F"].tolist() == [[3, 3], [3, 3]]


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved(GRID)[:-8], "is truncated: it has 2,520 bytes, and its header calls for 2,528"),
        (saved(GRID)[:40], "is truncated, corrupt or not an npy file"),
        (saved(GRID) * 2, "holds several arrays"),
        (saved(np.array([{}])), "holds object"),
        (saved(np.array([1j])), "holds complex128"),
        (saved(np.zeros((2, 2, 2))), "has 3 dimensions"),
        (b"PK\x03\x04rest", "npz archive"),
        (b"a,b\n1,2\n", "use `table`"),
        (b"", "is not an npy file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_by_the_plan(cpu_project, content, message):
    (cpu_project.root / "a.npy").write_bytes(content)
    with pytest.raises(InputError, match=f"a.npy .*{message}|a.npy {message}"):
        cpu_project.arrays(A="a.npy").plan()


def test_a_missing_file_fails_or_skips(cpu_project):
    cpu_project.arrays(A="late.npy")
    with pytest.raises(MissingInputError, match=r"source.arrays.A: .*late.npy does not exist"):
        cpu_project.plan()
    assert cpu_project.configure(source={"on_missing": "skip"}).run().status == "skipped"
