"""The example pipelines, against reference answers and DuckDB."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from spillflow import Workflow
from spillflow.config.layers import bundled_path
from spillflow.pipeline.load import load_pipeline
from tests.project import Project, cluster_for
from tests.support import assert_tables_equal

Q1 = """
select l_returnflag, l_linestatus, sum(l_quantity) sum_qty, sum(l_extendedprice) sum_base_price,
    sum(l_extendedprice * (1 - l_discount)) sum_disc_price,
    sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) sum_charge, avg(l_quantity) avg_qty,
    avg(l_extendedprice) avg_price, avg(l_discount) avg_disc, count(*) count_order
from '{0}/lineitem.parquet' where l_shipdate <= date '1998-12-01' - interval 90 day
group by 1, 2 order by 1, 2
"""
Q3 = """
select l_orderkey, sum(l_extendedprice * (1 - l_discount)) revenue, o_orderdate, o_shippriority
from '{0}/customer.parquet', '{0}/orders.parquet', '{0}/lineitem.parquet'
where c_mktsegment = 'BUILDING' and c_custkey = o_custkey and l_orderkey = o_orderkey
    and o_orderdate < date '1995-03-15' and l_shipdate > date '1995-03-15'
group by 1, 3, 4 order by 2 desc, 3 limit 10
"""


@pytest.fixture
def project(tmp_path, executor):
    return Project(tmp_path, executor)


def run(project, name, source, **further):
    project.file = bundled_path("pipelines", f"{name}.yaml")
    overrides = {f"sources.{key}.path": str(path) for key, path in further.items()}
    overrides |= {"source.path": str(source), "export.path": str(project.output)}
    project.run(overrides={**overrides, "cluster": cluster_for(project.executor.backend)})
    return project.table()


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def test_clicks(project, shared):
    folder = shared / "data" / "criteo"
    rows = run(project, "clicks", folder / "kaggle_train_10k.tsv").to_pandas()
    answers = expected(folder)
    assert (len(rows), rows["label"].sum()) == (answers["rows"], answers["columns"]["label"]["sum"])
    for name in rows.filter(like="I"):
        mean, std = (
            answers["columns"][name][f"fill0_clip0_log1p_{s}"] for s in ("mean", "std_ddof1")
        )
        highest = (np.log1p(answers["columns"][name]["max"]) - mean) / std
        assert rows[name].max() == pytest.approx(highest, rel=1e-5)
    for name in rows.filter(like="C"):
        assert (rows[name] == 1).sum() == answers["columns"][name]["nulls"]
    assert rows["C3"].max() == 2 + 5520


def test_movielens(project, shared):
    folder = shared / "data" / "movielens"
    project.executor.part_size = 2**19
    rows = run(project, "movielens", folder / "ratings.csv", movies=folder / "movies.csv")
    answers = expected(folder)
    workflow = Workflow.load(project.output, sources={"movies": folder / "movies.csv"})
    ratings = workflow.inverse_transform(rows).to_pandas(ignore_metadata=True)
    assert (len(ratings), ratings["userId"].nunique()) == (answers["ratings"], answers["users"])
    by_genre = ratings.explode("genres").groupby("genres")["rating"].agg(["size", "sum"])
    assert by_genre.T.to_dict("list") == {
        genre: [each["ratings"], each["rating_sum"]] for genre, each in answers["by_genre"].items()
    }

    train, valid = (ratings[ratings["split"] == part] for part in ("train", "valid"))
    assert len(valid) / len(ratings) == pytest.approx(0.2, abs=0.01)
    liked = train.groupby("userId")["liked"].agg(["sum", "size"])
    smoothed = (liked["sum"] + 20 * train["liked"].mean()) / (liked["size"] + 20)
    np.testing.assert_allclose(valid["TE_userId_liked"], valid["userId"].map(smoothed), rtol=1e-6)


def test_taxi(project, shared):
    folder = shared / "data" / "taxi"
    zones = folder / "taxi_zone_lookup.csv"
    rows = run(project, "taxi", folder / "green_*.parquet", zones=zones).to_pandas()
    *months, both = expected(folder).values()
    assert rows.groupby("Borough")["trips"].sum().to_dict() == both["trips_by_pickup_borough"]
    totals = (
        rows["revenue"].sum() * 100,
        rows["refunds"].sum(),
        rows["without_passenger_count"].sum(),
    )
    keys = "total_amount_cents", "negative_fares", "null_passenger_count"
    assert totals == tuple(sum(month[key] for month in months) for key in keys)


@pytest.fixture(scope="module")
def tpch(tmp_path_factory):
    program = shutil.which("tpchgen-cli", path=Path(sys.executable).parent) or shutil.which(
        "tpchgen-cli"
    )
    if program is None:
        pytest.skip("tpchgen-cli, of the dev extra, is not installed")
    folder = tmp_path_factory.mktemp("tpch")
    tables = ["--tables", "lineitem,orders,customer", "--row-group-bytes", "500000"]
    subprocess.run([program, "parquet", "-s", "0.02", *tables, "-o", folder], check=True)
    return folder


@pytest.mark.parametrize("part_size", [2**30, 2**18], ids=["broadcast", "shuffled"])
@pytest.mark.parametrize(("name", "query"), [("tpch-q1", Q1), ("tpch-q3", Q3)], ids=["q1", "q3"])
def test_tpch_equals_duckdb(project, tpch, name, query, part_size):
    project.executor.part_size = part_size
    further = {n: tpch / f"{n}.parquet" for n in ("orders", "customer") if name == "tpch-q3"}
    result = run(project, name, tpch / "lineitem.parquet", **further)
    assert result.num_rows == (10 if further else 4)
    answer = pa.table(duckdb.connect().sql(query.format(tpch)))
    assert_tables_equal(result, answer.cast(result.schema), 1e-12)


@pytest.mark.parametrize("name", ["sessions", "point-in-time"])
def test_the_sql_examples_equal_duckdb(project, name):
    flights = bundled_path("data", "nycflights13", "flights_2013_01.parquet")
    project.executor.part_size = 2**18
    result = run(project, name, flights)
    database = duckdb.connect()
    database.sql(
        f"CREATE VIEW input AS SELECT *, make_date(year, month, day) date FROM '{flights}'"
    )
    query = load_pipeline(project.file).config.transform[-1].operator.query
    assert result.num_rows > 10_000
    assert_tables_equal(result, pa.table(database.sql(query)).cast(result.schema), 1e-12)
