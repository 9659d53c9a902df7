"""A shell's variable in a path is refused, and a name that only has a `$` is not."""

import json
import re

import pytest

from spillflow.core.errors import ConfigError
from spillflow.pipeline.load import load_pipeline


@pytest.fixture
def load(tmp_path):
    file = tmp_path / "daily.yaml"
    file.write_text(json.dumps({"source": {"path": "in"}, "export": {"path": "out"}}))
    return lambda key, value: load_pipeline(file, overrides={key: value}).config


@pytest.mark.parametrize(
    ("path", "variable"),
    [
        ("${OUT}/clicks", "${OUT}"),
        ("out/${DAY:-today}", "${DAY:-today}"),
        ("$OUT/clicks", "$OUT"),
        ("$out/clicks", "$out"),
        ("out/day=$DAY", "$DAY"),
        ("out/clicks_$REGION$DAY", "$REGION"),
        ("out/clicks$is_set", "$is_set"),
        ("$(pwd)/out", "$(pwd)"),
        ("%USERPROFILE%/out", "%USERPROFILE%"),
        ("s3://$BUCKET/out", "$BUCKET"),
        ("s3://lake/${prefix}/out", "${prefix}"),
    ],
)
def test_a_variable_is_named(load, monkeypatch, path, variable):
    monkeypatch.setenv("is_set", "1")
    with pytest.raises(ConfigError, match=rf"export\.path: .*`{re.escape(variable)}`"):
        load("export.path", path)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("source.path", "$OUT"),
        ("source.path", ["in", "$OUT"]),
        ("sources.more.path", "$OUT"),
        ("fitted_from", "$OUT"),
        ("export.work_directory", "$OUT"),
        ("cluster.spill_directory", "$OUT"),
        ("validate.suite", "$OUT"),
        ("validate.modules", ["$OUT"]),
        ("transform", [{"op": "categorify", "columns": "x", "vocabs": {"x": "$OUT"}}]),
        ("source", {"arrays": {"A": "$OUT/a.npy"}}),
    ],
    ids=str,
)
def test_in_every_path(load, key, value):
    with pytest.raises(ConfigError, match=r"variable `\$OUT`"):
        load(key, value)


@pytest.mark.parametrize(
    "path",
    [
        "s3://lake/year=2024_$folder$",
        "year=2024_$folder$",
        "price$usd.csv",
        "US$100/~$book.csv",
        "abfs://$web/site.csv",
        "https://api.test/caf%C3%A9?$filter=x",
        "$RECYCLE.BIN/*.csv",
        "*/$KEPT",
    ],
)
def test_real_names_are_kept(load, tmp_path, path):
    (tmp_path / "$RECYCLE.BIN" / "$KEPT").mkdir(parents=True)
    assert load("source.path", path).source.path.endswith(path)
