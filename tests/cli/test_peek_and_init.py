"""`spillflow peek` and `spillflow init`."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import spillflow
from spillflow.cli import main
from spillflow.core.errors import ConfigError
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.overridable import RunParameters, check_deployment_run
from spillflow.pipeline.plan import make_plan
from spillflow.quality.runner import CheckRunner
from spillflow.runtime import Execution
from spillflow.sources.text import source as text_source
from spillflow.starter import profile
from tests.sources.support import write, write_parquet

SALES = "Sales\n\nid;day;eur\n1;03/04/2025;1,5\n2;05/06/2025;\n"


def peek(capsys, *arguments):
    code = main(["peek", *map(str, arguments)])
    return code, *capsys.readouterr()


def test_peek_shows_the_schema_each_guess_and_the_first_rows(tmp_path, capsys):
    code, out, _ = peek(capsys, write(tmp_path / "a.csv", SALES), "--rows", 1)
    assert code == 0
    for words in ("provisional", "eur  float64", "`skip_lines`", "`decimal`", "`date_order`"):
        assert words in out
    assert out.splitlines()[-2:] == ["id  day         eur", "1   03/04/2025  1.5"]


def test_peek_prints_one_object_a_row_and_takes_options(tmp_path, capsys):
    options = ["date_order=dmy", "source.delimiter=;", "dtypes.id=string", "null_values=***,?"]
    sets = [word for option in options for word in ("--set", option)]
    _, out, err = peek(capsys, write(tmp_path / "a.csv", SALES), "--json", *sets)
    assert [json.loads(line) for line in out.splitlines()] == [
        {"id": "1", "day": "2025-04-03", "eur": 1.5},
        {"id": "2", "day": "2025-06-05", "eur": None},
    ]
    assert "Guesses" in err


def test_peek_all_confirms_the_types(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(text_source, "_SAMPLE_BYTES", 2)
    path = write(tmp_path / "a.csv", "n\n1\n2\n3\n007\n")
    assert peek(capsys, path, "--json")[1].splitlines() == ['{"n": 1}', '{"n": 2}']
    _, out, err = peek(capsys, path, "--json", "--all")
    assert [json.loads(line)["n"] for line in out.splitlines()] == ["1", "2", "3", "007"]
    assert "4 rows" in err
    assert "provisional" not in err


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("delimeter=;", "Did you mean `delimiter`"),
        ("dtypes.id=integer", "`integer` is not a type"),
        ("encoding=klingon", "should be an encoding"),
        ("header", "should look like"),
    ],
)
def test_peek_refuses_a_bad_option(tmp_path, capsys, option, words):
    code, _, err = peek(capsys, write(tmp_path / "a.csv", SALES), "--set", option)
    assert code == 2
    assert words in err


def test_peek_loads_no_server_or_cluster(tmp_path):
    script = (
        "import sys; from spillflow.cli import main; main(['peek', sys.argv[1]]);"
        "print({'prefect', 'distributed', 'great_expectations', 'cudf'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write(tmp_path / "a.csv", SALES)]
    done = subprocess.run(command, capture_output=True, cwd=Path(spillflow.__file__).parents[1])
    assert done.stdout.splitlines()[-1] == b"set()"


ORDERS = {
    "order_id": range(200),
    "user id": [n % 50 for n in range(200)],
    'odd: "name" [1]\n': [["no", "null", "é#"][n % 3] for n in range(200)],
    "price": [None if n % 10 == 0 else 1.1**n for n in range(200)],
    "clicked": [n % 2 for n in range(200)],
    "ratio": [float("inf"), float("nan"), *range(198)],
    "nothing": pa.nulls(200),
    "tags": [["a"]] * 200,
}


def run_pipeline(path, executor):
    """The verdicts and the output of a pipeline file, without a flow."""
    plan = make_plan(load_pipeline(path, overrides={"cluster.gpus": 0}))
    execution = Execution(plan.query, executor, plan.sources)
    execution.scan(plan.bind)
    gate = execution.plan.gate(of_output=False)
    measured = CheckRunner(execution.table(gate), executor).run(
        [r.check.evaluate() for r in gate.rules]
    )
    execution.fit()
    output, verdicts = execution.output.to_arrow(executor), zip(gate.rules, measured, strict=True)
    return {rule.label: verdict.success for rule, verdict in verdicts}, output


def test_init_writes_a_pipeline_that_holds_for_its_data(executor, tmp_path, monkeypatch):
    write_parquet(tmp_path / "data" / "orders.parquet", ORDERS)
    monkeypatch.chdir(tmp_path)
    assert main(["init", "data/orders.parquet"]) == 0
    assert "  path: data/orders.parquet\n" in Path("pipeline.yaml").read_text()
    verdicts, output = run_pipeline("pipeline.yaml", executor)
    assert all(verdicts.values())
    assert "expect_column_values_to_be_unique(order_id)" in verdicts
    assert 'expect_column_values_to_be_in_set(odd: "name" [1]\n)' in verdicts
    kinds = [pa.int64(), pa.int32(), pa.int32(), pa.float32(), pa.int64(), pa.float64()]
    assert output.schema.types[:6] == kinds
    assert output["price"].null_count == 0

    deployed = RunParameters("pipeline.yaml")
    check_deployment_run(RunParameters("pipeline.yaml", "cpu"), deployed)
    with pytest.raises(ConfigError, match=r"export\.path: Is not in `run\.overridable`"):
        check_deployment_run(RunParameters("pipeline.yaml", None, {"export.path": "x"}), deployed)

    assert main(["init", "data/orders.parquet"]) == 2
    assert main(["init", "data/orders.parquet", "--force"]) == 0


def test_init_names_a_database_without_its_password(database, executor, tmp_path, monkeypatch):
    database.execute("CREATE TABLE orders (id BIGINT)", "INSERT INTO orders VALUES (1), (2)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATABASE_URL", database.url)
    assert main(["init", database.url, "--set", "table=orders"]) == 0
    text = Path("pipeline.yaml").read_text()
    url = '"sqlite:///shop.db"' if database.kind == "sqlite" else "{env: DATABASE_URL}"
    assert f"  database: {url}\n" in text
    assert "  path: out/orders\n" in text
    assert run_pipeline("pipeline.yaml", executor)[1]["id"].to_pylist() == [1, 2]


def test_init_inside_the_data_folder_keeps_the_options(executor, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "data" / "a.csv", SALES).parent)
    assert main(["init", ".", "--set", "date_order=dmy"]) == 0
    verdicts, output = run_pipeline("pipeline.yaml", executor)
    assert all(verdicts.values())
    assert output["day"].type == pa.date32()


def test_init_only_warns_when_it_has_seen_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(profile, "_MOST_BYTES_READ", 100)
    data = write_parquet(tmp_path / "a.parquet", {"n": range(5000)})
    assert main(["init", str(data), "-o", str(tmp_path / "p.yaml")]) == 0
    assert "the first 1,000 rows" in (tmp_path / "p.yaml").read_text()
    assert load_pipeline(tmp_path / "p.yaml").config.validation.on_failure == "warn"
