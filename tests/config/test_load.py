import datetime as dt

import pytest

from spillflow.config.layers import bundled_path
from spillflow.config.parameters import parse_assignments
from spillflow.config.secrets import redact, without_secrets
from spillflow.core.errors import ConfigError, SpillflowError
from spillflow.pipeline.load import load_pipeline

MINIMAL = "source:\n  path: data\nexport:\n  path: out\n"


@pytest.fixture
def load(tmp_path):
    def load(text="", base=MINIMAL, **choices):
        (tmp_path / "daily.yaml").write_text(base + text)
        return load_pipeline(tmp_path / "daily.yaml", **choices).config

    return load


def test_only_source_and_export_are_needed_and_paths_start_at_the_file(load, tmp_path):
    config = load("transform:\nvalidate:\n")
    assert (config.name, config.source.path) == ("daily", str(tmp_path / "data"))
    assert (config.cluster.gpus, config.validation.on_failure) == ("auto", "fail")


def test_later_layers_win(load, tmp_path):
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles" / "big.yaml").write_text(
        "cluster: {gpus: 8, threads_per_worker: 2, memory_limit: 1GB}"
    )
    cluster = load(
        "cluster: {gpus: 4, threads_per_worker: 3}",
        profile="big",
        overrides=parse_assignments(["cluster.gpus=[0, 1]"]),
    ).cluster
    assert (cluster.gpus, cluster.threads_per_worker, cluster.memory_limit) == ([0, 1], 3, 10**9)


def test_an_override_reaches_into_a_list(load):
    step = "transform: [{op: clip, columns: x, min_value: 0}]"
    config = load(step, overrides={"transform.0.max_value": 5})
    assert (config.transform[0].operator.min_value, config.transform[0].operator.max_value) == (
        0,
        5,
    )


@pytest.mark.parametrize(
    "path", sorted(bundled_path("profiles").iterdir()), ids=lambda path: path.stem
)
def test_bundled_profiles_load(load, path):
    assert "gpus" in load(profile=path.stem).cluster.model_fields_set


@pytest.mark.parametrize(("text", "value"), [("0.5", 0.5), ("1", 1.0), ("2GiB", 2**31), ("99", 99)])
def test_sizes_and_fractions(load, text, value):
    size = load(f"cluster: {{device_memory_limit: {text}}}").cluster.device_memory_limit
    assert (size, type(size)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tranform: []", "daily.yaml:5: tranform: There is no such key. Did you mean `transform`?"),
        ("cluster:\n  gpu: 1", ":6: cluster.gpu: There is no such key. Did you mean `gpus`?"),
        ("cluster: {gpus: two}", ":5: cluster.gpus: Should be `auto`, a count, or a list"),
        ("cluster: {memory_limit: lots}", "cluster.memory_limit: Should be a size such as 20GB"),
        ("cluster: {memory_limit: 1.5}", "or a fraction above 0 and up to 1"),
        ("cluster: {rmm_async: yes}", "cluster.rmm_async: Is 'yes', but should be a valid boolean"),
        ("cluster: {rmm_async: true, rmm_pool_size: 1GB}", "`rmm_async` has no pool to size"),
        ("cluster: {enable_nvlink: true}", "need `protocol: ucx`"),
        (
            "cluster: {protocol: ucx, enable_nvlink: true, rmm_managed_memory: true}",
            "NVLink cannot carry managed memory",
        ),
        ("validate: {on_failure: skip}", "should be 'fail', 'quarantine' or 'warn'"),
        ("validate: {expectations: [{type: x, kwarg: {}}]}", "0.kwarg: There is no such key. Did"),
        ("transform:\n- {op: normalise, columns: x}", ":6: transform.0: There is no operator"),
        ("transform:\n- op: clip\n  columns: x\n  min_val: 0", ":8: transform.0.min_val: There"),
        ("transform: [{op: log, colums: x}]", "Did you mean `columns`?"),
        ("transform: [{op: log}]", "transform.0.columns: Is required"),
        ("transform: {op: log}", "transform: Should be a list"),
        ("schedule: {timezone: Paris}", "`Paris` is no time zone"),
        ("cluster: [", "This is not valid YAML"),
        ("export: {path: again}", "duplicate key"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_a_fix(load, text, message):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert message in str(raised.value)
    assert len(str(raised.value).splitlines()) == 1


def test_a_misspelt_required_key_gives_one_message(load):
    with pytest.raises(ConfigError) as raised:
        load(base=MINIMAL.replace("source", "sorce"))
    assert str(raised.value).endswith(":1: sorce: There is no such key. Did you mean `source`?")
    assert "required" not in str(raised.value).rpartition("daily.yaml")[2]


def test_all_mistakes_are_listed_together(load):
    with pytest.raises(ConfigError, match=r"(?s)validate\.x: .*\n.*override: cluster\.gpus: "):
        load("validate: {x: 1}", overrides={"cluster.gpus": -1})


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"profile": "one_gpu"}, "Did you mean `one-gpu`"),
        ({"overrides": {"source.path.x": 1}}, "goes into `source.path`, which has no keys"),
    ],
)
def test_bad_choices(load, choices, message):
    with pytest.raises(ConfigError, match=message):
        load(**choices)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ date }}", "2025-03-30"),
        ("{{date - 1d}}", "2025-03-29"),
        ("{{ date - 1mo | %Y/%m/%d }}", "2025/02/28"),
        ("{{ date + 1w | %Y%m%d }}", "20250406"),
        ("{{ date + 3h | %H }}", "04"),  # the clocks go forward that night
    ],
)
def test_dates_are_in_the_schedule_s_zone(load, tmp_path, template, expected):
    config = load(
        "schedule: {timezone: Europe/Paris}",
        overrides={"source.path": template},
        date=dt.datetime(2025, 3, 29, 23, 30, tzinfo=dt.UTC),
    )
    assert config.source.path == str(tmp_path / expected)


def test_a_bad_date_template_is_explained(load):
    with pytest.raises(ConfigError, match=r"source\.path: `\{\{ ds \}\}` should look like"):
        load(overrides={"source.path": "data/{{ ds }}"})


def test_credentials_come_by_reference_and_stay_out_of_dumps_and_errors(load, monkeypatch):
    monkeypatch.setenv("MY_KEY", "key-0123456789")
    options = {"key": {"env": "MY_KEY"}, "secret": {"secret": "lake"}, "anon": False}
    config = load(
        overrides={"export.storage_options": options}, read_secret={"lake": "s3cr3t-value"}.get
    )
    assert config.export.storage_options == {
        "key": "key-0123456789",
        "secret": "s3cr3t-value",
        "anon": False,
    }
    assert "s3cr3t" not in repr(config) + config.model_dump_json()
    assert redact("key-0123456789 s3cr3t-value") == "*** ***"
    with pytest.raises(SpillflowError, match=r"^denied for \*\*\*$"), without_secrets():
        raise OSError("denied for s3cr3t-value")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("hunter2hunter2", "cannot be written in place"),
        ({"env": "NOT_SET_ANYWHERE"}, "NOT_SET_ANYWHERE is not set"),
        ({"secret": "absent"}, "no Secret block named `absent`"),
    ],
)
def test_bad_credentials(load, value, message):
    with pytest.raises(ConfigError, match=message) as raised:
        load(overrides={"source.storage_options.secret": value})
    assert "hunter2" not in str(raised.value)
