"""The package as users get it, installed outside the checkout."""

import shutil
import subprocess
import zipfile

import pyarrow.dataset as ds
import pytest

from tests.project import REPOSITORY, call
from tests.servers import prefect_environment


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, so that building leaves the checkout clean."""
    copy = tmp_path_factory.mktemp("source") / "spillflow"
    copy.mkdir()
    for name in ("spillflow", "flows", "tasks", "conf"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(REPOSITORY / name, copy / name, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
        subprocess.run(["git", *arguments], cwd=copy, check=True)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    built = call("build", "--wheel", "--no-isolation", "--outdir", folder, repository)
    assert built.returncode == 0, built.stdout
    return next(folder.glob("*.whl"))


def test_the_wheel_has_one_import_name_and_every_file(wheel, repository):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    expected = {
        ("" if folder == "spillflow" else "spillflow/") + str(path.relative_to(repository))
        for folder in ("spillflow", "flows", "tasks", "conf")
        for path in (repository / folder).rglob("*")
        if path.is_file()
    }
    assert names == expected


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_package_runs_the_demo_without_a_server(origin, wheel, repository, tmp_path):
    wanted = wheel if origin == "wheel" else f"git+{repository.as_uri()}"
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    installed = call("pip", "install", *offline, "--target", site, wanted, cwd=tmp_path)
    assert installed.returncode == 0, installed.stderr

    env = prefect_environment(tmp_path / "prefect", PYTHONPATH=str(site))
    done = subprocess.run(
        [site / "bin" / "spillflow", "demo"], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "27,004 in, 524 quarantined, 26,480 out" in done.stdout
    output = tmp_path / "spillflow-demo" / "flights"
    assert ds.dataset(output).count_rows() == 26_480
    assert str(site) in (output / "_spillflow" / "manifest.json").read_text()
