import pyarrow as pa
import pytest

from spillflow import Dataset, Workflow, get_embedding_sizes, ops
from spillflow.core.errors import ConfigError, InputError
from spillflow.engine.state import Tables
from spillflow.ops import vocabulary


@pytest.fixture
def rows(backend_name):
    return lambda **columns: Dataset(pa.table(columns), npartitions=2, cpu=backend_name == "cpu")


def ids(workflow, data):
    return workflow.transform(data).to_arrow().to_pydict()


def test_new_values_get_the_next_ids_by_count_and_other_state_stays(rows, tmp_path):
    graph = (["c"] >> ops.Categorify(grow=True)) + (["d"] >> ops.Categorify())
    workflow = Workflow(graph).fit(rows(c=list("aab"), d=list("aab")))
    new = rows(c=[*"bbbxyy", None], d=[*"bbbxyy", None])
    workflow.grow(new).grow(new).save(tmp_path / "saved")
    for each in (workflow, Workflow.load(tmp_path / "saved")):
        assert ids(each, new) == {"c": [4, 4, 4, 6, 5, 5, 1], "d": [4, 4, 4, 2, 2, 2, 1]}
        assert each.transform({"c": "x", "d": "a"}) == {"c": 6, "d": 3}
        assert get_embedding_sizes(each) == {"c": (7, 16), "d": (5, 16)}
        assert each.inverse_transform(pa.table({"c": [3, 6]}))["c"].to_pylist() == ["a", "x"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_size": 5}, [3, 3, 3, 3, 4, 4, 4, 2, 2, 2]),
        ({"freq_threshold": 2}, [3] * 4 + [4, 4, 4, 5, 5, 2]),
    ],
)
def test_the_limits_hold_for_new_values(rows, options, expected):
    workflow = Workflow(["c"] >> ops.Categorify(grow=True, **options)).fit(rows(c=list("aa")))
    new = rows(c=list("aaaaxxxyyz"))
    assert ids(workflow.grow(new), new)["c"] == expected


def test_combos_wider_types_and_vocabularies_of_ids_grow(rows):
    first = ["n", "c"] >> ops.Categorify(grow=True)
    graph = first + ([first["n"] + first["c"]] >> ops.Categorify(encode_type="combo", grow=True))
    workflow = Workflow(graph).fit(rows(n=pa.array([1, 1], pa.int8()), c=[None, None]))
    new = rows(n=[1, 2**40, 2**40], c=[None, "a", "b"])
    assert ids(workflow.grow(new), new) == {"n": [3, 4, 4], "c": [1, 3, 4], "n_c": [3, 4, 5]}


def test_ids_that_outgrow_their_type_are_refused_and_the_state_stays(rows):
    workflow = Workflow(["n"] >> ops.Categorify(grow=True, dtype="int8")).fit(rows(n=[0, 1]))
    with pytest.raises(InputError, match="int8 cannot hold"):
        workflow.grow(rows(n=range(200)))
    assert get_embedding_sizes(workflow) == {"n": (5, 16)}


def test_growing_needs_no_column_that_only_fitting_read(rows):
    graph = (["c"] >> ops.Categorify(grow=True)) + (["c"] >> ops.TargetEncoding("y"))
    workflow = Workflow(graph).fit(rows(c=["a", "b"], y=[0, 1])).grow(rows(c=["x", "a"]))
    assert workflow.transform({"c": "x"}) == {"c": 5, "TE_c_y": 0.5}


def test_a_vocabulary_in_pieces_grows_at_its_end(backend):
    def pieces(*values):
        frames = [backend.frame(pa.table({"value": each})) for each in values]
        return Tables.in_pieces(vocabulary.VOCABULARY, frames)

    old, fresh = pieces([5, 1], [3]), pieces([3, 9], [1], [8, 5, 7])
    tables, added = vocabulary.extended(old, "n", fresh, room=2)
    keys = backend.column(pa.array([5, 1, 3, 9, 8, 7]))
    assert (vocabulary.find(tables, "n", [keys]).to_list(), added) == ([0, 1, 2, 3, 4, -1], 2)


def test_growth_must_be_asked_for_and_possible(rows):
    with pytest.raises(ConfigError, match="grow=True"):
        Workflow(["n"] >> ops.Categorify()).fit(rows(n=[0, 1])).grow(rows(n=[2, 3]))
    with pytest.raises(ValueError, match="cannot `grow`"):
        ops.Categorify(grow=True, single_table=True)
