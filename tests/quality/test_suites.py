"""Where suites come from, custom expectations, and what is refused."""

import json
from pathlib import Path

import pyarrow as pa
import pytest

from spillflow.core.errors import ConfigError, QualityError, SpillflowError
from spillflow.pipeline.describe import describe_plan
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.plan import make_plan
from spillflow.quality.reference import render
from tests.quality.support import expect, rules_for

MODULES = [str(Path(__file__).with_name("custom_expectations.py"))]
ROWS = {"n": [2, 3, None, 8, 2**60 + 1], "m": [1, -1, 1, None, 1], "s": list("abcde")}


@pytest.fixture
def rows(cpu_project):
    cpu_project.add("a", ROWS)
    return cpu_project


def write_suite(project, *expectations, **more):
    suite = {"name": "s", "expectations": expectations, **more}
    (project.folder / "suite.json").write_text(json.dumps(suite))


def test_a_suite_by_name_from_a_real_project(rows):
    import great_expectations as gx
    import great_expectations.expectations as gxe
    from great_expectations.expectations.row_conditions import Column

    context = gx.get_context(mode="file", project_root_dir=rows.folder)
    small = gxe.ExpectColumnValuesToBeBetween(
        column="n", max_value=5, row_condition=Column("m") > 0
    )
    filled = gxe.ExpectColumnValuesToNotBeNull(column="m", severity="warning")
    suite = context.suites.add(gx.ExpectationSuite("team.trips", [small, filled]))
    validate = {"project": ".", "suite_name": "team.trips", "on_failure": "quarantine"}
    summary = rows.run(validate)
    assert (summary.expectations_failed, rows.quarantined()["s"].to_pylist()) == (2, ["e"])
    assert rows.run(validate).status == "up to date"

    suite.add_expectation(gxe.ExpectTableRowCountToEqual(value=1))
    with pytest.raises(QualityError, match="expect_table_row_count_to_equal: observed 5"):
        rows.run(validate)
    with pytest.raises(ConfigError, match=r"no suite `team\.trip`\. Did you mean `team\.trips`"):
        rows.run(validate | {"suite_name": "team.trip"})


def test_suite_parameters(rows):
    most = expect("table_row_count_to_be_between", max_value={"$PARAMETER": "most"})
    write_suite(rows, most, suite_parameters={"most": 4})
    with pytest.raises(QualityError):
        rows.run({"suite": "suite.json"})
    assert rows.run({"suite": "suite.json", "parameters": {"most": 5}}).rows.written == 5


def test_a_column_that_a_stored_suite_misses_fails_it(rows):
    write_suite(rows, expect("column_values_to_not_be_null", "gone"))
    plan = rows.plan({"suite": "suite.json"})
    assert "(gone): will fail" in describe_plan(plan)
    with pytest.raises(QualityError, match="No column is named `gone`"):
        rows.run({"suite": "suite.json", "on_failure": "quarantine"})
    assert rows.run({"suite": "suite.json", "on_failure": "warn"}).expectations_failed == 1


def test_globs_expand_and_repeats_are_told_apart():
    cases = [expect("column_values_to_be_between", "[nm]", min_value=low) for low in (0, 1)]
    assert [rule.label.partition("(")[2] for rule in rules_for(cases, ROWS)] == [
        *("n)", "m)", "n) #2", "m) #2")
    ]


@pytest.mark.parametrize(
    ("expectation", "taken", "on_host"),
    [
        (expect("multiples", "n", factor=2), "be", True),
        (expect("multiples", "n", factor=2, row_condition="m > 0"), "e", True),
        (expect("same_sign", column_A="n", column_B="m"), "b", True),
        (expect("few_passengers"), "de", False),
    ],
)
def test_custom_expectations(project, expectation, taken, on_host):
    project.executor.part_size = 50
    project.add("a", ROWS, row_group_size=2)
    validate = {"modules": MODULES, "expectations": [expectation], "on_failure": "quarantine"}
    summary = project.run(validate)
    assert project.quarantined()["s"].to_pylist() == list(taken)
    assert any("ran on the host" in warning for warning in summary.warnings) == on_host


def test_a_custom_expectation_that_raises_fails_the_run(rows):
    with pytest.raises(SpillflowError, match="`expect_multiples` raised ZeroDivisionError"):
        rows.run({"modules": MODULES, "expectations": [expect("multiples", "n", factor=0)]})
    rows.executor.notes()


def test_modules_count_in_the_recipe_and_cannot_come_from_an_override(rows):
    module = rows.folder / "mine.py"
    module.write_text("")
    before = rows.plan({"modules": ["mine.py"]}).recipe
    module.write_text("1 / 0")
    assert rows.plan({"modules": ["mine.py"]}).recipe != before
    with pytest.raises(ConfigError, match=r"mine\.py raised ZeroDivisionError"):
        rows.run({"modules": ["mine.py"]})
    for overrides in ({"validate.modules.0": "other.py"}, {"validate": {"modules": MODULES}}):
        with pytest.raises(ConfigError, match="Only the pipeline file can name code"):
            make_plan(load_pipeline(rows.folder / "checked.yaml", overrides=overrides))


@pytest.mark.parametrize(
    ("validate", "message"),
    [
        ({"suite": "absent.json"}, "validate.suite: .*does not exist"),
        ({"suite": "checked.yaml"}, "is not a Great Expectations 1.x suite"),
        ({"output": {"suite": "absent.json"}}, "validate.output.suite: .*does not exist"),
        ({"project": "in", "suite_name": "s"}, "validate.project: There is no great_expectations"),
        ({"suite_name": "s"}, "Needs both `project` and `suite_name`"),
        ({"modules": ["absent.py"]}, "validate.modules: .*does not exist"),
        (
            {"modules": MODULES, "expectations": [expect("no_repeats", "n")]},
            "depends on other rows",
        ),
        ({"modules": MODULES, "expectations": [expect("own_verdict", "n")]}, "leave `_validate`"),
        (
            {"output": {"expectations": [expect("column_values_to_be_null", "z")]}},
            "validate.output.expectations.0.kwargs.column: No column",
        ),
    ],
)
def test_refused_sections(rows, validate, message):
    with pytest.raises(ConfigError, match=message):
        rows.run(validate)
    assert not rows.output.exists()


def quantiles(shares, ranges, **more):
    wanted = {"quantiles": shares, "value_ranges": ranges}
    return expect("column_quantile_values_to_be_between", "n", quantile_ranges=wanted, **more)


def divergence(expected):
    return expect(
        "column_kl_divergence_to_be_less_than", "n", partition_object=expected, threshold=1
    )


@pytest.mark.parametrize(
    ("expectation", "message"),
    [
        (
            expect("column_values_to_be_uniq", "n"),
            "Did you mean `expect_column_values_to_be_unique`",
        ),
        (expect("column_values_to_match_like_pattern", "s", like_pattern="a%"), "needs a SQL"),
        (expect("column_values_to_be_unique", "nn"), "Did you mean `n`"),
        (expect("compound_columns_to_be_unique", column_list=["n", "z"]), "No column is named `z`"),
        (expect("column_values_to_be_unique", "n", mostl=1), "Did you mean `mostly`"),
        (expect("column_values_to_be_unique", "n", mostly=2), "Great Expectations refuses"),
        (expect("column_values_to_be_unique", "tags"), "needs single values"),
        (expect("column_values_to_be_between", "s", min_value=1), "cannot be compared with string"),
        (expect("column_values_to_be_between", "n", min_value=2, max_value=1), "max_value"),
        (expect("column_values_to_be_between", "at", min_value="2024-01-01T00:00Z"), "time zone"),
        (expect("column_values_to_be_between", "n", min_value={"$PARAMETER": "p"}), "`p` has no"),
        (expect("column_mean_to_be_between", "s", min_value=1), "needs numbers"),
        (expect("column_values_to_match_regex", "s", regex="("), "is no regex"),
        (expect("column_values_to_be_json_parseable", "n"), "needs text"),
        (expect("column_values_to_match_json_schema", "s", json_schema={"type": 1}), "no JSON"),
        (expect("column_values_to_not_be_outliers", "n", method="mad"), "iqr"),
        (expect("column_type_to_be", "n", type_="whole"), "Unrecognized pandas type"),
        (
            expect("column_pair_values_a_to_be_greater_than_b", column_A="n", column_B="s"),
            "compared",
        ),
        (quantiles([0.5], [[0, 1]], allow_relative_error=True), "Quantiles are exact"),
        (quantiles([1.5], [[0, 1]]), "from 0 to 1"),
        (divergence(None), "compared with itself"),
        (divergence({"bins": [0, 1], "weights": [0.5]}), "Invalid partition object"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(expectation, message):
    data = ROWS | {"tags": [[1]] * 5, "at": pa.array(range(5), pa.timestamp("s"))}
    with pytest.raises(ConfigError, match=message) as caught:
        rules_for([expectation], data)
    assert caught.value.key[:3] == ("validate", "expectations", 0)


def test_the_support_table_is_current():
    page = Path(__file__).parents[2] / "docs" / "expectations.md"
    assert page.read_text() == render(), "run `make docs`"
