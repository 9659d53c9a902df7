"""An appended file that is ambiguous alone is read as the earlier ones were."""

import datetime as dt

import pyarrow as pa
import pytest

from spillflow.config.source import SourceConfig
from spillflow.core.errors import InputError
from spillflow.core.formats import schema_from_json, schema_to_json
from spillflow.sources import open_source
from tests.sources.support import collect, write


@pytest.fixture
def append(executor, tmp_path):
    """Reads the texts as successive runs would, and gives the rows of the last."""

    def append(*texts, previous=None, **options):
        for number, text in enumerate(texts):
            source = SourceConfig(path=str(write(tmp_path / f"{number}.csv", text)), **options)
            opened = open_source(source, previous=previous, appending=True).open(executor)
            previous = schema_from_json(schema_to_json(opened.source_schema))
            assert not opened.table.schema.metadata
        return collect(executor, opened).to_pydict()

    return append


@pytest.mark.parametrize(
    ("first", "later", "kind", "value"),
    [
        ("25/03/2025", "03/04/2025", "date", dt.date(2025, 4, 3)),
        ("03/25/2025 10:00", "03/04/2025 11:00", "timestamp", dt.datetime(2025, 3, 4, 11)),
        ("2,5", "1.234", "float", 1234),
        ("2,5", "1,234", "float", 1.234),
        ("2.5", "1,234", "float", 1234),
        ("1.234.567", "1.234", "int", 1234),
        ("1 000,5", "555 123", "float", 555123),
    ],
)
def test_a_style_holds_for_later_files(append, first, later, kind, value):
    texts = [f"id;x\n1;{each}\n" for each in (first, "", later)]
    assert append(*texts)["x"] == [value]
    assert append(*texts, dtypes={"x": kind})["x"] == [value]


def test_a_columns_own_past_outweighs_its_neighbours(append):
    found = append("a,b\n25/03/2025,03/25/2025\n", "a,b\n03/04/2025,03/26/2025\n")
    assert found["a"] == [dt.date(2025, 4, 3)]


def test_a_decimal_comma_holds_between_commas(append):
    assert append('id,x\n1,"2,5"\n', "id,x\n2,1.234\n")["x"] == [1234]


def test_files_that_disagreed_settle_nothing(append):
    with pytest.raises(InputError, match=r"`day` was published as date.* Set `date_order`"):
        append(*(f"id,day\n1,{day}/2025\n" for day in ("25/03", "03/25", "03/04")))


def test_an_output_without_the_record_settles_nothing(append):
    previous = pa.schema({"id": pa.int64(), "day": pa.date32()})
    with pytest.raises(InputError, match="Set `date_order`"):
        append("id,day\n1,03/04/2025\n", previous=previous)
    found = append("id,day\n1,03/04/2025\n", previous=previous, date_order="mdy")
    assert found["day"] == [dt.date(2025, 3, 4)]


def test_the_lack_of_a_header_or_of_quoting_holds(append):
    assert append("ant,1\n", "bee,\n") == {"column_0": ["bee"], "column_1": [None]}
    later = 'id\ttitle\n2\t"Up"\n'
    assert append('id\ttitle\n1\t"Big" Fish\n', later)["title"] == ['"Up"']


def test_the_record_passes_from_run_to_run(project):
    project.configure(export={"mode": "append"})
    for number, day in enumerate(["25/03/2025", "", "03/04/2025"]):
        write(project.root / "data" / f"{number}.csv", f"id,day\n{number},{day}\n")
        project.run()
    assert project.column("day") == [dt.date(2025, 3, 25), None, dt.date(2025, 4, 3)]
