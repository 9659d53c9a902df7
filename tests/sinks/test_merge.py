"""`mode: merge` and `mode: history`."""

import datetime as dt
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from spillflow.core.errors import ConfigError, InputError
from spillflow.sinks.choose import existing_output
from spillflow.sinks.rollback import roll_back
from tests.sinks.keyed_model import canonical, history, merged
from tests.sinks.support import read_delta

MERGE = {"mode": "merge", "keys": ["id"]}
RANKED = {**MERGE, "order_by": "t", "delete_when": "op = 'D'"}


def rows_of(project):
    is_delta = (project.output / "_delta_log").exists()
    return read_delta(project.output) if is_delta else project.table()


def files_of(project):
    return {file.path for file in existing_output(str(project.output)).current().files}


def publish(project, name, *rows):
    project.add(name, **dict(zip(("id", "t", "op"), zip(*rows, strict=True), strict=True)))
    return project.run()


def values(project, *names):
    return sorted(zip(*rows_of(project).select(names).to_pydict().values(), strict=True))


@pytest.mark.parametrize(("format", "part_size"), [("parquet", 700), ("delta", 2**20)])
@pytest.mark.parametrize(("mode", "order_by"), [("merge", None), ("merge", "t"), ("history", "t")])
def test_late_repeated_and_moving_rows_equal_the_model(project, format, part_size, mode, order_by):
    chance, seen, keys = random.Random(f"{mode} {order_by}"), [], ["id", "shop"]
    project.executor.part_size = part_size
    export = {**RANKED, "mode": mode, "keys": keys, "order_by": order_by, "format": format}
    project.configure(export={**export, "partition_by": ["k"]}, validate={"profile": False})
    times = [*range(8), *[None] * (mode == "merge")]
    for run in range(5):
        rows = [
            {
                "id": chance.randrange(12),
                "shop": chance.choice("xy"),
                "t": chance.choice(times),
                "op": chance.choice("UUD"),
                "k": chance.choice(["p", "q", None]),
                "v": [run, number],
            }
            for number in range(40 if run % 2 == 0 else 6)
        ]
        seen += rows
        project.add(f"{run}", **pa.Table.from_pylist(rows).to_pydict())
        project.run()
        expected = (merged if mode == "merge" else history)(seen, keys, order_by)
        assert canonical(rows_of(project).to_pylist()) == canonical(expected)
    project.run(refit=True)
    assert canonical(rows_of(project).to_pylist()) == canonical(expected)


@pytest.mark.parametrize("format", ["parquet", "delta"])
def test_only_the_files_that_hold_changed_keys_are_rewritten(project, format):
    project.configure(export={**MERGE, "format": format})
    for start in (0, 10, 20):
        publish(project, f"{start:02}", *((start + i, 0, "U") for i in (3, 1, 2)))
    before = files_of(project)
    summary = publish(project, "30", (11, 1, "U"), (15, 1, "U"), (0, 1, "U"))
    assert (len(before), len(before - files_of(project)), summary.rows.written) == (3, 1, 3)
    manifest = existing_output(str(project.output)).current()
    assert manifest.changes == {"inserted": 2, "updated": 1, "rewritten_files": 1}
    assert manifest.format_version == 2
    ids = rows_of(project)["id"].to_pylist()
    assert ids[ids.index(13) :][:3] == [13, 11, 12]
    assert project.run().status == "up to date"


@pytest.mark.parametrize(
    "output",
    ["folder", "delta", pytest.param("s3", marks=pytest.mark.ops)],
    indirect=True,
)
def test_a_late_row_loses_to_a_deletion_until_that_is_rolled_back(output):
    project = output.project.configure(export=RANKED)
    publish(project, "1", (1, 1, "U"), (2, 1, "U"))
    publish(project, "2", (1, 5, "D"), (2, 5, "D"))
    assert len(output.table()) == 0
    publish(project, "3", (1, 4, "U"), (2, 6, "U"))
    assert output.table().to_pylist() == [{"id": 2, "t": 6, "op": "U"}]
    roll_back(output.destination, 1, 0, print)
    (project.root / "data/2.parquet").unlink()
    project.run()
    assert output.table().sort_by("id")["t"].to_pylist() == [4, 6]


@pytest.mark.parametrize(
    "key",
    [
        pa.array([Decimal("1.00000000000000000001"), Decimal("1.00000000000000000002")]),
        pa.array(
            [dt.datetime(2025, 1, 1), dt.datetime(2025, 1, 2)], pa.timestamp("ms", "Asia/Tokyo")
        ),
        pa.array([dt.date(2025, 1, 1), dt.date(2025, 1, 2)]),
        pa.array([b"\xff", b"\x00"]),
        pa.array([True, False]),
        pa.array([200, 7], pa.uint8()),
    ],
    ids=lambda key: str(key.type),
)
def test_keys_of_each_type_match_after_delta_has_stored_them(cpu_project, key):
    cpu_project.configure(export={**MERGE, "format": "delta"})
    cpu_project.add("1", id=key, v=[1, 2])
    cpu_project.run()
    cpu_project.add("2", id=key[:1], v=[3])
    cpu_project.run()
    assert values(cpu_project, "v") == [(2,), (3,)]


def test_null_keys_are_refused_or_quarantined(project):
    project.configure(export=MERGE)
    with pytest.raises(InputError, match="`id` is null in some rows"):
        publish(project, "1", (1, 0, "U"), (None, 0, "U"))
    assert not project.output.exists()
    rule = {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "id"}}
    project.configure(validate={"expectations": [rule], "on_failure": "quarantine"})
    assert (project.run().rows.quarantined, project.column("id")) == (1, [1])


def test_a_file_with_new_rows_under_its_old_name_is_merged_again_and_no_rebuild_forgets(
    cpu_project,
):
    cpu_project.configure(export=MERGE)
    publish(cpu_project, "latest", (1, 0, "U"), (2, 0, "U"))
    assert "merged again" in publish(cpu_project, "latest", (2, 1, "U")).warnings[0]
    cpu_project.run(force=True)
    assert values(cpu_project, "id", "t") == [(1, 0), (2, 1)]
    with pytest.raises(InputError, match="would be lost"):
        cpu_project.run(refit=True)


def test_a_merge_can_take_over_an_append_and_not_the_reverse(cpu_project):
    cpu_project.configure(export={"mode": "append"})
    publish(cpu_project, "1", (1, 0, "U"), (1, 1, "U"), (2, 0, "U"))
    cpu_project.configure(export=MERGE)
    publish(cpu_project, "2", (1, 2, "U"))
    assert values(cpu_project, "id", "t") == [(1, 2), (2, 0)]
    for export in ({"mode": "append", "keys": []}, {**MERGE, "keys": ["t"]}):
        with pytest.raises(ConfigError, match="The published output has"):
            publish(cpu_project.configure(export=export), "3", (3, 0, "U"))


def test_a_merge_that_brings_no_rows_keeps_those_that_there_are(cpu_project):
    cpu_project.configure(export=RANKED, transform=[{"op": "filter", "where": "t > 0"}])
    publish(cpu_project, "0", (1, 0, "U"))
    assert cpu_project.table().column_names == ["id", "t", "op"]
    publish(cpu_project, "1", (1, 1, "U"), (2, 1, "D"))
    publish(cpu_project, "2", (1, 0, "U"))
    cpu_project.configure(transform=[])
    publish(cpu_project, "3", (2, 0, "U"))
    assert values(cpu_project, "id", "t") == [(1, 1)]


@pytest.mark.parametrize(
    ("export", "problem"),
    [
        ({"mode": "merge"}, "needs `keys`"),
        ({"keys": ["id"]}, "need `mode: merge`"),
        ({**MERGE, "mode": "history"}, "needs `order_by`"),
        ({**MERGE, "format": "csv"}, "needs `format: parquet`"),
        ({**MERGE, "keys": ["idd"]}, "export.keys: .* Did you mean `id`"),
        ({**MERGE, "keys": ["x"]}, "float64, which cannot be compared exactly"),
        ({**MERGE, "delete_when": "nope"}, "export.delete_when"),
        ({**MERGE, "mode": "history", "order_by": "x"}, "adds the column `valid_to`"),
    ],
)
def test_what_cannot_be_merged_is_refused_before_the_run(cpu_project, export, problem):
    cpu_project.add("a", id=[1], x=[0.5], valid_to=[1])
    with pytest.raises(ConfigError, match=problem):
        cpu_project.configure(export=export).plan().check()
