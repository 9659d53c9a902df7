"""The scaling study's flows."""

import functools
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from spillflow.config.parameters import merge_overrides, parse_date, with_variables
from spillflow.flows.loading import config_loader
from spillflow.flows.runner import on_cluster, task_runner
from spillflow.flows.stages import run_stages
from spillflow.pipeline.overridable import RunParameters
from spillflow.report.progress import Reporter
from spillflow.report.summary import RunSummary
from spillflow.scaling import table
from spillflow.scaling.analysis import MIN_EFFICIENCY, analyse, check_efficiency
from spillflow.scaling.design import design_study
from spillflow.scaling.measure import Load, check_repeats, measure, require_same_rows
from spillflow.scaling.projection import parse_link_speed
from spillflow.scaling.results import write_results
from spillflow.scaling.study import Study, Trial
from spillflow.tasks.artifacts import show_facts
from spillflow.tasks.reporting import flow_reporter

# The keys that a study's own parameters amount to setting.
_IMPLIED_KEYS = {
    "counts": ["cluster.gpus"],
    "spill_limits": ["cluster.device_memory_limit", "cluster.memory_limit"],
    "folder": ["export.path"],
    "scratch": ["export.path"],
}


def _loader(parameters: RunParameters, date: str, reporter: Reporter) -> Load:
    load = config_loader(parameters, reporter, _IMPLIED_KEYS)
    return functools.partial(load, date=parse_date(date))


@flow(name="spillflow-scale-trial", task_runner=task_runner(), persist_result=False)
def trial(
    config: str,
    profile: str | None,
    overrides: dict[str, Any],
    date: str,
    count: int,
    limit: str | None,
    scratch: str,
    warmup: int,
    repeats: int,
) -> Trial:
    """Times a pipeline on one cluster. Each cluster needs a task runner, and so a flow run."""
    with flow_reporter() as reporter, ExitStack() as stack:
        load = _loader(RunParameters(config, profile, overrides), date, reporter)
        runtime = stack.enter_context(on_cluster(load({}), reporter))
        shares = iter(range(runs := warmup + repeats))

        def run(plan: Any, label: str) -> RunSummary:
            index = next(shares)
            reporter.span(index / runs, (index + 1) / runs)
            return run_stages(plan, runtime, reporter, suffix=f" {label}")

        assert runtime.executor.client is not None
        measured = measure(
            load,
            run,
            runtime.executor.client,
            reporter,
            count=count,
            limit=limit,
            scratch=Path(scratch),
            warmup=warmup,
            repeats=repeats,
        )
        return measured.model_copy(update={"cluster": runtime.cluster.describe()})


@flow(name="spillflow-scale", persist_result=False)
def scale(
    config: str,
    counts: list[int] | None = None,
    spill_limits: list[str] | None = None,
    warmup: int = 1,
    repeats: int = 3,
    min_efficiency: float = MIN_EFFICIENCY,
    folder: str | None = None,
    scratch: str | None = None,
    profile: str | None = None,
    overrides: dict[str, Any] | None = None,
    date: str | None = None,
    vars: dict[str, Any] | None = None,
    link_speed: str | None = None,
) -> Study:
    """Times a pipeline on each count of GPUs, and recommends one. Its output is never touched.

    Args:
        config: The pipeline's YAML file.
        counts: How many GPUs to try, or CPU workers where there is none. By default 1, 2, 4...
            up to all that there are.
        spill_limits: Thresholds to try with each count, such as 20GB or 0.5.
        warmup: Runs on each cluster that are not timed.
        repeats: Timed runs on each cluster.
        min_efficiency: The least efficiency that a recommended count has.
        folder: Where the JSON, the plot and the profile go.
        scratch: Where the runs write. By default, in `folder`.
        profile: Settings that go under the file's own, such as cpu.
        overrides: Settings for this study alone, by dotted key.
        date: The day or time that dated paths use. By default, the run's scheduled time.
        vars: Values for the pipeline's variables, such as {"region": "us"}.
        link_speed: The bytes a second that a worker can send to the others, such as 3GB.
    """
    with flow_reporter() as reporter:
        speed = parse_link_speed(link_speed)
        check_repeats(warmup, repeats)
        check_efficiency(min_efficiency)
        date = date or flow_run.scheduled_start_time.isoformat()
        overrides = with_variables(overrides, vars)
        load = _loader(RunParameters(config, profile, overrides), date, reporter)
        design = design_study(load, counts, spill_limits or (), folder, scratch)
        reporter.say(design.remark)
        trials: list[Trial] = []
        for setup in design.setups:
            label = design.label(setup)
            reporter.say(f"Trial {len(trials) + 1} of {len(design.setups)}: {label}")
            measured = trial.with_options(flow_run_name=label)(
                config=config,
                profile=profile,
                overrides=merge_overrides(overrides, setup.overrides),
                date=date,
                count=setup.count,
                limit=setup.limit,
                scratch=str(design.scratch),
                warmup=warmup,
                repeats=repeats,
            )
            trials.append(measured)
            require_same_rows([each.rows or 0 for each in trials])
            reporter.done = len(trials) / len(design.setups)
        study = analyse(design.name, design.backend, trials, min_efficiency, design.warnings, speed)
        write_results(study, design.folder)
        headings, *rows = table.rows(study)
        figures = [
            (design.label(setup), ", ".join(map(" ".join, zip(headings, row, strict=True))))
            for setup, row in zip(design.setups, rows, strict=True)
        ]
        show_facts(study.name, "scaling", [*figures, *table.facts(study)])
        return study
