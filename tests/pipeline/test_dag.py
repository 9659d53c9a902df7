"""The graph of a folder's pipelines."""

import pytest

from spillflow.cli import main
from spillflow.core.errors import ConfigError
from spillflow.pipeline.dag import load_dag
from spillflow.pipeline.load import load_pipeline
from tests.folders import Folder

DATABASE = "sqlite:///shop.db"


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "shop")


def dag_of(folder, *select, **overrides):
    def load(file, more):
        return load_pipeline(file, overrides={**overrides, **more})

    return load_dag(folder.root, load, select)


@pytest.mark.parametrize(
    ("source", "more", "upstream"),
    [
        ("out/files", {}, ["files"]),
        ("link/files/day=1/*.parquet", {}, ["files"]),
        ("out/fi*/", {}, ["files"]),
        ("out/**/*.parquet", {}, ["files", "two"]),
        ("out/files2", {}, []),
        ("out/*.csv", {}, []),
        ("out/second", {}, ["two"]),
        ("data", {"sources": {"s": {"path": "out/files"}}}, ["files"]),
        ("data", {"fitted_from": "out/files"}, ["files"]),
        ({"arrays": {"A": {"table": "out/files"}}}, {}, ["files"]),
        ({"database": DATABASE, "table": "Daily"}, {}, ["table"]),
        ({"database": "sqlite:///other.db", "table": "daily"}, {}, []),
        ({"database": DATABASE, "query": "SELECT * FROM t JOIN daily USING (a)"}, {}, ["table"]),
        ({"database": DATABASE, "query": "WITH daily AS (SELECT 1) SELECT * FROM daily"}, {}, []),
    ],
)
def test_edges_come_from_paths_and_tables(folder, source, more, upstream):
    (folder.root / "link").symlink_to("out")
    folder.pipeline("files", "data").pipeline(
        "table", "data", {"database": DATABASE, "table": "daily"}
    )
    folder.pipeline("two", "data", outputs={"second": {"export": {"path": "out/second"}}})
    dag = dag_of(folder.pipeline("a", source, {"path": "end"}, **more))
    assert dag.upstream["a"] == upstream
    order = list(dag.pipelines)
    assert all(order.index(each) < order.index("a") for each in upstream)


@pytest.mark.parametrize(
    ("select", "upstream"),
    [
        (["clean"], {"clean": []}),
        (["clean+"], {"clean": [], "mart": ["clean"]}),
        (["+clean"], {"raw": [], "clean": ["raw"]}),
        (["+clean+"], {"raw": [], "clean": ["raw"], "mart": ["clean"]}),
        (["mart", "raw"], {"raw": [], "mart": ["raw"]}),
    ],
)
def test_selection(folder, select, upstream):
    assert dag_of(folder.chain(), *select).upstream == upstream


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda f: f.pipeline("raw", "out/mart"), "circle.*clean -> mart -> raw -> clean"),
        (
            lambda f: f.pipeline("z", "data", {"path": "out/raw/"}),
            "raw.yaml and .*z.yaml both write",
        ),
        (lambda f: f.pipeline("z", "data", {"path": "out/raw/in"}), "inside the other"),
        (lambda f: f.pipeline("z", "data", cluster={"gpus": 2}), "`cluster.gpus` is 0 in"),
        (lambda f: f.pipeline("z", "data", sorce=1), "z.yaml.*sorce"),
    ],
)
def test_a_bad_folder_is_refused_whole(folder, change, problem):
    with pytest.raises(ConfigError, match=problem):
        dag_of(change(folder.chain()), "+mart", "other", *["z"] * ("gpus" in problem))


def test_one_cluster_section_holds_for_all(folder):
    assert {each.config.cluster.gpus for each in dag_of(folder.chain()).pipelines.values()} == {0}


def test_a_variable_must_be_of_use_to_some_pipeline(folder, capsys):
    folder.chain(vars={"region": "eu"}).add("data/a", x=[1])
    assert main(["plan", str(folder.root), "--var", "region=us"]) == 0
    plan = capsys.readouterr().out
    assert "  mart, after clean\n" in plan
    assert "clean: is planned in the run, once raw has published" in plan
    assert not (folder.root / "out").exists()
    for target in (folder.root, folder.root / "clean.yaml"):
        assert main(["plan", str(target), "--var", "regoin=us"]) == 2
        assert "variable `regoin`. Did you mean `region`?" in capsys.readouterr().err
    assert main(["plan", str(folder.root), "--select", "claen+"]) == 2
    assert "Did you mean `clean`?" in capsys.readouterr().err
