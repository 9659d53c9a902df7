"""What a deployment's run may change, and that no change reaches or redirects a credential."""

import datetime as dt
import json

import pytest

from spillflow.core.errors import ConfigError
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.overridable import RunParameters, check_deployment_run

CLIP = {"op": "clip", "columns": "x", "min_value": 0}
PLAIN = {"source": {"path": "in"}, "transform": [CLIP], "export": {"path": "out"}}
GLOBS = ["export.path", "cluster.*_limit", "transform.*.min_value", "run"]
LISTED = PLAIN | {"run": {"overridable": GLOBS}, "validate": {"max_quarantined": 0.1}}
S3 = {"endpoint_url": "http://lake.test", "key": {"env": "LAKE_KEY"}, "anon": True}
WEB = {"headers": {"Authorization": {"env": "API_TOKEN"}}}
GUARDED = PLAIN | {
    "source": {"path": "https://api.test/rows.csv", "storage_options": WEB},
    "export": {"path": "s3://lake/out", "storage_options": S3},
    "notify": "slack-webhook/alerts",
}
OTHER = "http://other.test/x"


@pytest.fixture
def write(tmp_path):
    def write(values, name="daily.yaml"):
        (tmp_path / name).write_text(json.dumps(values))
        return str(tmp_path / name)

    return write


@pytest.fixture
def check(write):
    def check(values, overrides=None, deployed=None, implied=(), **parameters):
        defaults = {"config": write(values), **(deployed or {})}
        given = defaults | parameters | ({} if overrides is None else {"overrides": overrides})
        date = dt.datetime(2025, 3, 1)
        check_deployment_run(RunParameters.of(given), RunParameters.of(defaults), date, implied)

    return check


@pytest.mark.parametrize(
    "overrides",
    [
        {"export.path": "elsewhere"},
        {"export": {"path": "elsewhere"}},
        {"cluster": {"memory_limit": "1GB", "disk_spill_limit": "1GB"}},
        {"transform.0.min_value": 5},
        {"run.retries": 0},
    ],
    ids=str,
)
def test_listed_keys_may_be_set_in_any_form(check, overrides):
    check(LISTED, overrides)


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ({"validate.on_failure": "warn"}, "validate.on_failure"),
        ({"validate": None}, "validate.max_quarantined"),
        ({"validate": {}}, "validate.max_quarantined"),
        ({"export": {"path": "out", "mode": "append"}}, "export.mode"),
        ({"cluster": {"memory_limit": "1GB", "host": "localhost"}}, "cluster.host"),
        ({"transform": []}, "transform"),
        ({"transform.00.max_value": 1}, "transform.0.max_value"),
        ({"transform.0": {"min_value": 1}}, "transform.0.op"),
        ({"run.overridable": ["*"]}, "run.overridable"),
        ({"run.overridable.0": "*"}, "run.overridable"),
        ({"run": {"retries": 1}}, "run.overridable"),
        ({"run": None}, "run.overridable"),
    ],
    ids=str,
)
def test_other_keys_and_the_list_itself_are_refused_by_name(check, overrides, named):
    with pytest.raises(ConfigError, match=f"\n  {named}: "):
        check(LISTED, overrides)


def test_the_other_parameters_obey_the_list(check, write):
    lenient = write({"validate": {"on_failure": "warn"}}, "lenient.yaml")
    for parameters, named in [
        ({"gpus": 0}, "cluster.gpus"),
        ({"profile": "cpu"}, "cluster.gpus"),
        ({"profile": lenient}, "validate.on_failure"),
        ({"config": write(PLAIN, "unlisted.yaml")}, "`config`"),
        ({"implied": ["cluster.gpus"]}, "cluster.gpus"),
    ]:
        with pytest.raises(ConfigError, match=named):
            check(LISTED, **parameters)
    check(LISTED, profile=write({"cluster": {"memory_limit": "1GB"}}, "small.yaml"))


@pytest.mark.parametrize("empty", [[], None])
def test_an_empty_list_allows_nothing(check, empty):
    with pytest.raises(ConfigError, match="which lists nothing"):
        check(PLAIN | {"run": {"overridable": empty}}, {"export.path": "elsewhere"})


def test_what_was_deployed_is_trusted_and_cannot_be_dropped(check):
    own = {"validate.on_failure": "quarantine", "source.storage_options": S3}
    deployed = {"profile": "cpu", "overrides": own}
    check(LISTED, deployed=deployed)
    check(LISTED, own | {"export.path": "elsewhere"}, deployed)
    with pytest.raises(ConfigError, match=r"validate\.on_failure: .* repeat it"):
        check(LISTED, {"export.path": "elsewhere"}, deployed)
    check(PLAIN, {"export.path": "elsewhere"}, deployed)


def test_the_list_does_not_limit_a_command(write):
    loaded = load_pipeline(write(LISTED), overrides={"validate.on_failure": "warn"})
    assert loaded.config.validation.on_failure == "warn"


@pytest.mark.parametrize("listed", [{}, {"run": {"overridable": ["*"]}}], ids=["no list", "*"])
@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ({"export.storage_options.key": {"env": "OTHER"}}, "export.storage_options.key.env"),
        ({"export.storage_options.key.env": "OTHER"}, "export.storage_options.key.env"),
        ({"export.storage_options.timeout": {"secret": "a"}}, "export.storage_options.timeout"),
        ({"export.storage_options.endpoint_url": OTHER}, "export.storage_options.endpoint_url"),
        ({"export.storage_options.config_kwargs": {"proxies": {"http": OTHER}}}, "export.stor"),
        ({"export.storage_options.anon": False}, "export.storage_options.anon"),
        ({"export.storage_options": {"key": S3["key"]}}, "export.storage_options.endpoint_url"),
        ({"sources.more": {"path": OTHER, "storage_options": WEB}}, "sources.more.storage_opt"),
        ({"validate.parameters": {"storage_options": {"a": {"env": "B"}}}}, "validate.param"),
        ({"validate.parameters.a": object()}, "validate.parameters.a"),
        ({"source.path": OTHER}, "source.path"),
        ({"source.path": "http://api.test/rows.csv"}, "source.path"),
        ({"source.path": "https://api.test@other.test/rows.csv"}, "source.path"),
        ({"source.path": "https://api.test:8443/rows.csv"}, "source.path"),
        ({"source.path": ["https://api.test/a.csv", OTHER]}, "source.path.1"),
        ({"source.path": f"file://{OTHER}"}, "source.path"),
        ({"source.path": f"{{{{ date | {OTHER} }}}}"}, "source.path"),
        ({"export.path": f"s3://lake/out::{OTHER}"}, "export.path"),
        ({"export.path": "gs://lake/out"}, "export.path"),
        ({"fitted_from": OTHER}, "fitted_from"),
        ({"transform.0": {"op": "categorify", "columns": "x", "vocabs": {"x": OTHER}}}, "transf"),
        ({"sources.more.path": "sftp://other.test/x"}, "sources.more.path"),
        ({"sources.more.path": "/pro[c]/self/environ"}, "sources.more.path"),
        ({"source.path": "~/.aws/credentials"}, "source.path"),
        ({"notify": "custom-webhook/payroll"}, "notify"),
        ({"cluster.address": "tcp://127.0.0.1:8786"}, "cluster.address"),
        ({"cluster.host": "0.0.0.0"}, "cluster.host"),
        ({"validate.modules": ["checks.py"]}, "validate.modules"),
    ],
    ids=lambda value: str(value)[:70].partition(" at 0x")[0],
)
def test_no_override_adds_or_redirects_a_credential(check, listed, overrides, named):
    with pytest.raises(ConfigError, match=f"\n  {named}"):
        check(GUARDED | listed, overrides)


def test_nor_does_a_profile_or_another_file(check, write):
    proxy = write({"source": {"storage_options": {"proxy": OTHER}}}, "proxy.yaml")
    with pytest.raises(ConfigError, match=r"source\.storage_options\.proxy"):
        check(GUARDED, profile=proxy)
    with pytest.raises(ConfigError, match=r"export\.storage_options\.key"):
        check(PLAIN, config=write(GUARDED, "guarded.yaml"))
    code = PLAIN | {"transform": [{"op": "python", "function": "os:getenv"}]}
    with pytest.raises(ConfigError, match="other code"):
        check(PLAIN, config=write(code, "code.yaml"))
    with pytest.raises(ConfigError, match=r"validate\.on_failure"):
        check(PLAIN, {"validate.on_failure": "warn"}, config=write(LISTED, "listed.yaml"))
    check(GUARDED, config=write(PLAIN, "plain.yaml"))


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ({"source.path": "s3://lake/in", "source.storage_options.endpoint_url": OTHER}, "endpoint"),
        ({"source.path": "s3://lake/in", "source.storage_options.profile": "admin"}, "profile"),
        ({"export.path": "abfs://out@other.test/x"}, "export.path"),
        ({"export.path": OTHER}, "export.path"),
        ({"run.overridable": ["*"]}, "run.overridable"),
    ],
    ids=str,
)
def test_the_workers_own_credentials_are_guarded_too(check, overrides, named):
    with pytest.raises(ConfigError, match=named):
        check(PLAIN, overrides)


def test_arrays_are_guarded_too(check):
    source = {"arrays": {"A": "https://api.test/a.npy"}, "storage_options": WEB}
    with pytest.raises(ConfigError, match=r"source\.arrays\.A: "):
        check({"source": source, "export": {"path": "out"}}, {"source.arrays.A": OTHER})


@pytest.mark.parametrize(
    ("values", "overrides"),
    [
        (PLAIN, {"validate.on_failure": "warn", "cluster.host": "localhost", "transform": []}),
        (PLAIN, {"source.path": OTHER, "export.path": "s3://lake/out"}),
        (PLAIN, {"source": {"path": "s3://open/in", "storage_options": {"anon": True}}}),
        (PLAIN, {"cluster.address": "tcp://gpu.test:8786"}),
        (PLAIN | {"run": {"overridable": ["cluster"]}}, {"cluster.address": "tcp://gpu.test:1"}),
        (GUARDED, {"source.path": "https://api.test/other.csv", "export.path": "s3://b/out"}),
        (GUARDED, {"source.path": "local.csv", "fitted_from": "s3://lake/train"}),
        (GUARDED, {"export": GUARDED["export"] | {"mode": "append"}, "notify": None}),
        (GUARDED, {"export": {"path": "local"}}),
        (GUARDED, {"export.storage_options.config_kwargs.read_timeout": 5}),
        (GUARDED, {"transform.0": {"op": "fill_missing", "columns": "x", "fill_val": OTHER}}),
    ],
)
def test_harmless_overrides_are_still_allowed(check, values, overrides):
    check(values, overrides)


@pytest.mark.parametrize(
    "overrides",
    [
        {"source.database": "postgresql://other.test/shop"},
        {"source.database.env": "OTHER_SECRET"},
        {"source.query": "SELECT * FROM salaries"},
        {"sources.more": {"catalog": {"uri": OTHER}, "table": "a.b"}},
        {"export": {"database": "sqlite:///other.db", "table": "t"}},
        {"cluster.address": "tcp://other.test:8786"},
    ],
    ids=str,
)
def test_no_override_chooses_a_database_or_what_it_is_sent(check, overrides):
    values = PLAIN | {"source": {"database": {"env": "SHOP_URL"}, "query": "SELECT 1 AS x"}}
    check(values, {"export.path": "elsewhere"})
    with pytest.raises(ConfigError, match="A deployment's run cannot"):
        check(values, overrides)
