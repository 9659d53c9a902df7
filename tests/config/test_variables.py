"""Variables in paths, options and SQL."""

import datetime as dt

import pytest

from spillflow.config.parameters import parse_variables, with_variables
from spillflow.core.errors import ConfigError
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.overridable import RunParameters, check_deployment_run
from spillflow.pipeline.plan import Idle


def given(**variables):
    return {"overrides": with_variables(None, variables)}


def derive(**expressions):
    return [{"op": "derive", "expressions": expressions}]


def test_a_run_wins_over_a_profile_and_that_over_the_file(cpu_project, monkeypatch):
    monkeypatch.setenv("LAKE", "/lake")
    (profile := cpu_project.root / "p.yaml").write_text("vars: {b: profile, c: profile}")
    variables = {"a": "{{ env.LAKE }}", "b": "{{ env.UNSET }}", "c": "file", "n": 3}
    path = "{{ var.a }}/{{var.b}}/{{ var.c }}/{{ date }}"
    cpu_project.configure(
        vars=variables, source={"path": path}, export={"keep_versions": "{{ var.n }}"}
    )
    date = dt.datetime(2025, 3, 1)
    loaded = load_pipeline(
        cpu_project.file, profile=str(profile), date=date, **given(c="run", typo=1)
    )
    assert loaded.config.source.path == "/lake/profile/run/2025-03-01"
    assert (loaded.config.export.keep_versions, loaded.unused_variables) == (3, {"typo"})


@pytest.mark.parametrize(
    ("sections", "said"),
    [
        (
            {"source": {"path": "{{ var.regio }}"}},
            r"yaml:\d+: source.path: .*`regio` is not set. Did you mean `region`",
        ),
        ({"source": {"path": "{{ env.NOT_SET }}/x"}}, "NOT_SET is not set"),
        ({"source": {"path": "{{ var.empty }}"}}, "--var empty=VALUE"),
        ({"transform": derive(y="$nope")}, r"transform.0.expressions.y: .*`nope` is not set"),
        ({"transform": derive(y="'{{ var.region }}'")}, r"Write `\$region`"),
        ({"transform": [{"op": "python", "function": "{{ var.region }}:f"}]}, "no code"),
        ({"vars": {"a-b": 1}}, "letters, digits"),
        ({"vars": {"a": {"env": "HOME"}}}, "one value"),
    ],
)
def test_a_mistake_is_named(cpu_project, sections, said):
    cpu_project.configure(vars={"region": "eu", "empty": None}).configure(**sections)
    with pytest.raises(ConfigError, match=said):
        load_pipeline(cpu_project.file)


@pytest.mark.parametrize("dialect", ["duckdb", "spark", "snowflake", "bigquery"])
def test_in_sql_a_value_stays_a_value(cpu_project, dialect):
    text = "a' OR 1=1 --\\' \"$n\" /*\n"
    query = (
        "SELECT $text AS t, '$n' AS kept, 1-$n AS n, $date AS d FROM input WHERE x IN $xs -- $no"
    )
    (cpu_project.root / "q.sql").write_text(query)
    cpu_project.add("a", x=[1, 2, 3])
    cpu_project.configure(transform=[{"op": "sql", "file": "q.sql", "dialect": dialect}])
    cpu_project.run(date=dt.datetime(2025, 3, 1), **given(text=text, n=-2.5, xs=[2, 9]))
    assert cpu_project.table().to_pylist() == [
        {"t": text, "kept": "$n", "n": 3.5, "d": dt.date(2025, 3, 1)}
    ]


def test_the_present_is_the_run_s_date(cpu_project):
    cpu_project.add("a", now=[1])
    cpu_project.configure(transform=derive(d="current_date - now", t="NOW()"))
    moment = dt.datetime(2025, 3, 1, 6, tzinfo=dt.UTC)
    cpu_project.run(date=moment)
    assert cpu_project.table().to_pylist() == [{"now": 1, "d": dt.date(2025, 2, 28), "t": moment}]


def test_only_a_variable_that_affects_the_rows_makes_the_output_stale(cpu_project):
    cpu_project.add("a", x=[1, 2])
    steps, run = [{"op": "filter", "where": "x >= $least"}], {"retries": "{{ var.retries }}"}
    cpu_project.configure(vars={"least": 1, "retries": 0}, transform=steps, run=run).run()
    assert isinstance(cpu_project.plan(**given(retries=2)), Idle)
    cpu_project.run(**given(least=2))
    assert cpu_project.column("x") == [2]


def test_a_run_s_values_cannot_read_the_environment(cpu_project, monkeypatch):
    monkeypatch.setenv("TOKEN", "hidden")
    cpu_project.add("a", x=[1])
    template = "{{ env.TOKEN }}"
    cpu_project.configure(name="{{ var.v }}", transform=derive(y="$v"))
    cpu_project.run(**given(v=template))
    assert cpu_project.column("y") == [cpu_project.manifest()["name"]] == [template]
    assert (
        load_pipeline(
            cpu_project.file, overrides={"vars.v": "a", "name": "{{ env.TOKEN }}"}
        ).config.name
        != "hidden"
    )


def test_a_deployment_s_run_cannot_redirect_a_credential_by_a_variable(cpu_project):
    options = {"key": {"env": "KEY"}, "endpoint_url": "http://127.0.0.1:{{ var.port }}"}
    export = {"path": "s3://b/{{ var.folder }}", "storage_options": options}
    cpu_project.configure(vars={"port": 1, "folder": "a"}, outputs={"o": {"export": export}})
    deployed = RunParameters(str(cpu_project.file))
    check_deployment_run(RunParameters(deployed.config, None, {"vars.folder": "b"}), deployed)
    with pytest.raises(ConfigError, match="where one is sent"):
        check_deployment_run(RunParameters(deployed.config, None, {"vars.port": 2}), deployed)


def test_a_value_on_the_command_line_keeps_its_spelling():
    texts = [
        "n=7",
        "f=2.50",
        "zip=007",
        "on=true",
        "day=2025-03-01",
        "xs=[1, a]",
        "s=a: b",
        "q='7'",
    ]
    assert list(parse_variables(texts).values()) == [
        7,
        2.5,
        "007",
        True,
        dt.date(2025, 3, 1),
        [1, "a"],
        "a: b",
        "7",
    ]
