"""A pipeline's steps on a few rows, in this process, with no gate and nothing written."""

import dataclasses
from collections.abc import Mapping

import pyarrow as pa

from spillflow.config.load import Pipeline
from spillflow.config.pipeline import PipelineConfig
from spillflow.config.source import SourceConfig
from spillflow.core.errors import ConfigError
from spillflow.engine import Executor
from spillflow.plan.nodes import MAIN, SourceInfo, side
from spillflow.plan.plan import Plan
from spillflow.plan.steps import Steps
from spillflow.runtime import Execution
from spillflow.sources import FileSource, open_source
from spillflow.sources.frames.arrow import ArrowSource
from spillflow.sources.opening import find_input

_SIDE_ROWS = 200_000
_FEW_FILES = 8


def tables_config(pipeline: Pipeline) -> PipelineConfig:
    """Its config. Raises if it is over arrays."""
    if not isinstance(pipeline.config, PipelineConfig):
        raise ConfigError(f"{pipeline.path} is over arrays, and has no rows to try its steps on.")
    return pipeline.config


def run_on(
    pipeline: Pipeline, steps: Steps, tables: Mapping[str, pa.Table]
) -> tuple[pa.Table, Plan]:
    """The rows that the steps make of these tables, by the plan's names for them, and the plan."""
    sources = {name: ArrowSource(rows) for name, rows in tables.items()}
    executor = Executor("cpu")
    with pipeline.located():
        plan = steps.plan({name: SourceInfo.of(each) for name, each in sources.items()}, {})
        execution = Execution(plan, executor, sources)
        execution.scan()
        execution.fit()
        return execution.output.to_arrow(executor), execution.plan


def preview(
    pipeline: Pipeline, rows: int, step: int | None, output: str | None
) -> tuple[pa.Table, list[str]]:
    """The first `step` steps' result on the source's first rows, and what to know of it."""
    chosen = pipeline.output(output) if output else pipeline.outputs[0]
    config, remarks = tables_config(chosen), []
    if not output and pipeline.parts:
        others = ", ".join(str(each.output_name) for each in pipeline.parts[1:])
        remarks += [f"This is the output `{chosen.output_name}`. --output takes {others}."] * bool(
            others
        )
    if rows < 1 or not 0 <= (step or 0) <= len(config.transform):
        raise ConfigError(
            f"--rows should be above 0, and --step from 0 to {len(config.transform)}."
        )
    steps = dataclasses.replace(Steps.of(config), steps=config.transform[:step])
    with chosen.located():
        tables = {MAIN: _first_rows(config.source, rows)}
        tables |= {side(n): _first_rows(each, _SIDE_ROWS) for n, each in config.sources.items()}
    result, plan = run_on(chosen, steps, tables)
    if tables[MAIN].num_rows == rows:
        remarks.append(f"Only the source's first {rows:,} rows were read; --rows takes more.")
    for name in (n for n in config.sources if tables[side(n)].num_rows == _SIDE_ROWS):
        remarks.append(f"Only the first {_SIDE_ROWS:,} rows of `{name}` were read.")
    wide = [call.key.op for call in plan.fitted_calls]
    wide += [node.operator.op for node in plan.relational if node.operator.reads_other_rows]
    if wide:
        names = ", ".join(f"`{name}`" for name in dict.fromkeys(wide))
        remarks.append(f"Fitted steps and aggregates saw only this sample: {names}.")
    return result, [*remarks, "No expectation was checked, and nothing was written."]


def _first_rows(source: SourceConfig, count: int) -> pa.Table:
    """Opening reads something of every file, so only as many are opened as it takes."""
    whole, _ = find_input(source)
    files = _FEW_FILES
    while True:
        enough = whole.open is not None or files >= len(whole.files)
        opened: FileSource = open_source(source, whole if enough else whole.files[:files])
        if (rows := opened.head(count)).num_rows >= count or enough:
            return rows
        files *= _FEW_FILES
