"""What every kind of source does alike."""

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet
import pytest
from deltalake import write_deltalake

from spillflow.config.source import SourceConfig
from spillflow.sources import FileSource, Predicate, open_source
from spillflow.sources.frames.arrow import ArrowSource
from spillflow.sources.frames.cudf import CudfSource
from spillflow.sources.frames.dask import DaskSource
from spillflow.sources.frames.metadata import WithMetadata
from tests.sources.iceberg_tables import write_iceberg

ROWS = pa.table({"id": [1, 2, 3, 4], "town": ["Oslo", None, "Lima", "Pune"]})


def stored(write):
    def make(rows, path):
        write(rows, str(path))
        return open_source(SourceConfig(path=str(path)))

    return make


def on_device(rows, _):
    import cudf

    return CudfSource(cudf.DataFrame.from_arrow(rows))


KINDS = {
    "parquet": stored(pyarrow.parquet.write_table),
    "orc": stored(pyarrow.orc.write_table),
    "feather": stored(pyarrow.feather.write_feather),
    "csv": stored(pyarrow.csv.write_csv),
    "jsonl": stored(lambda rows, to: rows.to_pandas().to_json(to, orient="records", lines=True)),
    "delta": stored(lambda rows, to: write_deltalake(to, rows)),
    "iceberg": stored(lambda rows, to: write_iceberg(to, rows)),
    "table": lambda rows, _: ArrowSource(rows, 2),
    "dask": lambda rows, _: DaskSource(dd.from_pandas(rows.to_pandas(), npartitions=2)),
    "metadata": lambda rows, _: WithMetadata(ArrowSource(rows), rows.schema),
}


@pytest.fixture(params=[*KINDS, pytest.param("cudf", marks=pytest.mark.gpu)])
def make(request, tmp_path):
    kind = (KINDS | {"cudf": on_device})[request.param]
    return lambda rows=ROWS, name="rows": kind(rows, tmp_path / name)


@pytest.fixture
def executor(executor, request):
    """One format is decoded on the host, and says so."""
    yield executor
    if request.node.callspec.params["make"] == "feather" and executor.backend == "gpu":
        assert "on the host" in executor.notes()[0]


def test_tells_of_its_rows_before_it_is_opened(make):
    source = make()
    assert source.schema.equals(ROWS.schema)
    assert source.rows in (None, len(ROWS))
    assert source.decoded_bytes > 0
    assert source.can_read_increments == isinstance(source, FileSource)
    if isinstance(source, FileSource):
        assert source.describe() == f"1 {source.format} file"
        assert source.head(2).equals(ROWS[:2])


def test_gives_its_rows_in_order_each_time(make, executor):
    source = make()
    assert source.open(executor).table.to_arrow(executor).equals(ROWS)
    opened = source.open(executor, ["town"])
    assert opened.table.to_arrow(executor)["town"].equals(ROWS["town"])
    assert opened.source_schema.names == ROWS.schema.names


def test_a_predicate_loses_no_row_that_meets_it(make, executor):
    source = make()
    table = source.open(executor, predicates=[Predicate("id", ">", 2)]).table
    ids = table.to_arrow(executor)["id"].to_pylist()
    assert ids[-2:] == [3, 4]
    assert source.can_push_filters or ids == [1, 2, 3, 4]


def test_the_fingerprint_follows_the_rows(make):
    source = make()
    assert source.fingerprint() == source.fingerprint() != make(ROWS[1:], "fewer").fingerprint()
