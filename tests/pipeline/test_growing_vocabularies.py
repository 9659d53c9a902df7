import logging

import pyarrow.parquet as pq
import pytest

from spillflow import Workflow, get_embedding_sizes
from spillflow.errors import QualityError
from tests.project import CATEGORIFY

GROWING = {**CATEGORIFY, "grow": True}


def test_an_append_gives_new_values_the_next_ids_and_says_the_size(project, caplog):
    project.configure(transform=[CATEGORIFY], export={"mode": "append"}).add("a", c=list("pqq"))
    project.run()
    project.configure(transform=[GROWING]).add("b", c=list("pprss"))
    with caplog.at_level(logging.INFO, "spillflow"):
        assert project.run().unseen == {"c": 0}
    assert "`c` gained 2 ids. Its embedding size is now (7, 16)." in caplog.messages
    project.add("c", c=["r", None])
    project.run()
    project.add("d", c=["t", "q"])
    project.run()
    assert project.column("c") == [4, 3, 3, 4, 4, 6, 5, 5, 6, 1, 7, 3]
    served = Workflow.load(project.output)
    assert (served.transform({"c": "t"}), get_embedding_sizes(served)) == ({"c": 7}, {"c": (8, 16)})


def test_a_run_that_fails_leaves_the_published_vocabulary(cpu_project):
    few = {"column": "c", "max_value": 4}
    check = {"type": "expect_column_values_to_be_between", "kwargs": few}
    cpu_project.configure(
        transform=[GROWING],
        export={"mode": "append"},
        validate={"output": {"expectations": [check]}},
    )
    cpu_project.add("a", c=list("pq"))
    cpu_project.run()
    cpu_project.add("b", c=["r"])
    with pytest.raises(QualityError):
        cpu_project.run()
    assert Workflow.load(cpu_project.output).transform({"c": ["q", "r"]}) == {"c": [4, 2]}


def test_rows_that_a_later_step_drops_count_as_in_the_first_run(cpu_project):
    steps = [GROWING, {"op": "filter", "where": "x > 0"}, {"op": "sort", "by": ["x"]}]
    cpu_project.configure(transform=steps, export={"mode": "append"}).add("a", c=["p"], x=[1])
    cpu_project.run()
    cpu_project.add("b", c=["q", "q"], x=[0, 0])
    cpu_project.add("c", c=["r"], x=[1])
    cpu_project.run()
    assert cpu_project.column("c") == [3, 5]


def test_several_outputs_grow_their_shared_and_their_own_vocabularies(cpu_project):
    own = {"op": "categorify", "columns": ["d"], "grow": True}
    outputs = {
        name: {"transform": steps, "export": {"path": f"outs/{name}", "mode": "append"}}
        for name, steps in (("one", [own]), ("two", []))
    }
    cpu_project.configure(transform=[GROWING], outputs=outputs).add("a", c=["p"], d=["u"])
    cpu_project.run()
    cpu_project.add("b", c=["q"], d=["v"])
    cpu_project.run()
    one, two = (pq.read_table(cpu_project.root / "outs" / name).to_pydict() for name in outputs)
    assert (one, two) == ({"c": [3, 4], "d": [3, 4]}, {"c": [3, 4], "d": ["u", "v"]})


def test_borrowed_state_does_not_grow(cpu_project):
    cpu_project.configure(transform=[GROWING], export={"path": "train"}).add("a", c=["p"])
    cpu_project.run()
    cpu_project.add("a", c=["p", "r"])
    cpu_project.configure(fitted_from="train", export={"path": "out"}).run()
    assert cpu_project.column("c") == [3, 2]
