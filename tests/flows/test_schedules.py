"""Schedules mean to a pipeline or a folder what they mean to Prefect."""

import pytest

from spillflow.cli import main
from spillflow.pipeline.dag import load_dag
from spillflow.pipeline.load import load_pipeline
from tests.folders import Folder


@pytest.mark.parametrize(
    ("cron", "code"), [("30 2 * * *", 0), ("@daily", 0), ("every day", 2), ("H 2 * * *", 2)]
)
def test_cron_is_checked_by_prefects_parser(cpu_project, capsys, cron, code):
    cpu_project.configure(schedule={"cron": cron}).add("a", x=[1])
    assert main(["plan", str(cpu_project.file)]) == code
    assert (f"schedule.cron: `{cron}` is no cron" in capsys.readouterr().err) == bool(code)


def test_each_schedule_of_a_folder_runs_its_own_pipelines_and_those_without_one(tmp_path):
    from spillflow.flows.deployments import describe

    def schedules():
        dag = load_dag(folder.root, lambda file, more: load_pipeline(file, overrides=more))
        ((_, deployment),) = describe(dag, "shop", {})
        return {each.schedule.cron: each.parameters for each in deployment.schedules}

    folder = Folder(tmp_path / "shop").chain(schedule={"cron": "0 * * * *"})
    assert schedules() == {"0 * * * *": {}}
    folder.pipeline("mart", "out/clean", schedule={"cron": "0 0 1 * *"})
    assert schedules() == {
        "0 * * * *": {"select": ["raw", "other", "clean"]},
        "0 0 1 * *": {"select": ["raw", "other", "mart"]},
    }
