"""Which files of a folder are its pipelines."""

import pytest

from spillflow.core.errors import ConfigError
from spillflow.pipeline.overridable import RunParameters
from spillflow.pipeline.project import pipeline_files

PIPELINE = "source: {path: data}\nexport: {path: out}\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_only_pipelines_are_found(tmp_path):
    ignored = ["tests/a", "marts/tests/a", "profiles/a", ".git/a", "_old/a", "_draft", "out/a"]
    write(tmp_path, {f"{name}.yaml": PIPELINE for name in [*ignored, "venv/lib/a", "b"]})
    others = {
        "marts/a.yml": PIPELINE,
        "broken.yaml": "source: {path: [\n",
        "prefect.yaml": "name: x\ndeployments: []\n",
        "pods.yaml": "kind: a\n---\nkind: b\n",
        "list.yaml": "- 1\n",
        "empty.yaml": "",
        "out/_spillflow/manifest.json": "{}",
        "venv/pyvenv.cfg": "",
    }
    write(tmp_path, others)
    found = [path.relative_to(tmp_path).as_posix() for path in pipeline_files(tmp_path)]
    assert found == ["b.yaml", "broken.yaml", "marts/a.yml"]


def test_a_folder_without_pipelines_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="holds no pipeline"):
        pipeline_files(tmp_path)


def test_setting_one_variable_keeps_the_deployments_others():
    stored = {"config": "p.yaml", "vars": {"lake": "prod", "region": "eu"}}
    deployed = RunParameters.of(stored)
    assert deployed.over_variables(stored["vars"]) == deployed
    run = RunParameters.of({**stored, "vars": {"region": "us"}}).over_variables(stored["vars"])
    assert run.overrides == {"vars.lake": "prod", "vars.region": "us"}
