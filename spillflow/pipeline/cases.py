"""Tests of a pipeline's steps: rows in, and the rows that should come out."""

import datetime as dt
import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import Field, ValidationError

from spillflow.backend import get_backend
from spillflow.config.base import StrictModel
from spillflow.config.layers import Layers
from spillflow.config.load import Pipeline
from spillflow.config.parameters import with_variables
from spillflow.config.problems import explain
from spillflow.config.source import SourceConfig
from spillflow.config.yaml_file import read_yaml
from spillflow.core.errors import ConfigError, InputError, suggest
from spillflow.expr.casts import convert
from spillflow.pipeline.differences import differences
from spillflow.pipeline.load import load_pipeline
from spillflow.pipeline.project import pipeline_files
from spillflow.pipeline.trial import run_on, tables_config
from spillflow.plan.nodes import MAIN, side
from spillflow.plan.steps import Steps
from spillflow.sources import open_source
from spillflow.sources.frames.convert import is_frame, to_table
from spillflow.sources.schema import declared_types

Rows = list[dict[str, Any]]


class CaseConfig(StrictModel):
    """One case in a file under `tests/`."""

    name: str | None = None
    pipeline: str
    output: str | None = None
    vars: dict[str, Any] = Field(default_factory=dict)
    date: dt.datetime | dt.date | None = None
    given: dict[str, Rows]
    expect: Rows


class _CasesConfig(StrictModel):
    cases: list[CaseConfig]


@dataclass(frozen=True)
class Case:
    """A case, where it is written, and the file of its pipeline."""

    config: CaseConfig
    label: str
    file: Path

    def differences(self, profile: str | None, overrides: Mapping[str, Any]) -> list[str]:
        """None if it passes. A step that fails on the rows is one too."""
        case, date = self.config, self.config.date
        if date is not None and not isinstance(date, dt.datetime):
            date = dt.datetime.combine(date, dt.time())
        overrides = with_variables(overrides, case.vars)
        loaded = load_pipeline(
            self.file, profile=profile, overrides=overrides, date=date, credentials=False
        )
        try:
            return check_rows(loaded, case.given, case.expect, case.output)
        except (ConfigError, InputError) as error:
            return str(error).splitlines()


def cases_in(folder: Path) -> list[Case]:
    """Those of `tests/*.yaml`. A file has one, or a list of them under `cases`."""
    files = {str(read_yaml(f).values.get("name") or f.stem): f for f in pipeline_files(folder)}
    files = {f.stem: f for f in files.values()} | files
    cases = []
    for path in sorted(each for each in (folder / "tests").glob("*.y*ml")):
        file = read_yaml(path)
        layers, is_list = Layers([file], {}, file.values), "cases" in file.values
        model = _CasesConfig if is_list else CaseConfig
        try:
            found = model.model_validate(file.values)
        except ValidationError as error:
            raise layers.locate(*explain(error, model, file.values)) from None
        for index, case in enumerate(found.cases if isinstance(found, _CasesConfig) else [found]):
            if case.pipeline not in files:
                problem = f"No pipeline is named `{case.pipeline}`. {suggest(case.pipeline, files)}"
                raise layers.locate(ConfigError(problem, (*("cases", index) * is_list, "pipeline")))
            name = case.name or (f"case {index + 1}" if is_list else case.pipeline)
            cases.append(Case(case, f"{path.relative_to(folder)}: {name}", files[case.pipeline]))
    if not cases:
        raise ConfigError(f"There are no cases in {folder / 'tests' / '*.yaml'}.")
    return cases


def check_rows(
    pipeline: Pipeline, given: Mapping[str, Any], expect: Any, output: str | None
) -> list[str]:
    """How the steps' rows differ from `expect`. A side source that is not given is read."""
    if output is None and len(pipeline.outputs) > 1 and pipeline.output_name != "export":
        names = ", ".join(str(each.output_name) for each in pipeline.outputs)
        raise ConfigError(f"The pipeline has several outputs. Name one as `output`: {names}.")
    chosen = pipeline.output(output) if output else pipeline.outputs[0]
    config = tables_config(chosen)
    known: dict[str, SourceConfig] = dict(config.sources)
    main = pipeline.stand_in_for_source or MAIN
    known.setdefault(main, config.source)
    for name in given.keys() - known.keys():
        raise ConfigError(f"`given` has `{name}`, which is no source. {suggest(name, known)}")
    tables = {name: _table(name, given.get(name), each) for name, each in known.items()}
    inputs = {MAIN: tables[main], **{side(name): tables[name] for name in config.sources}}
    found, plan = run_on(chosen, Steps.of(config), inputs)
    wanted = to_table(expect).to_pylist() if is_frame(expect) else expect
    return differences(found, wanted, plan.is_ordered)


def _table(name: str, rows: Any, source: SourceConfig) -> pa.Table:
    """Without rows to tell them, the columns are those of the real source."""
    if rows is None or (isinstance(rows, Sequence) and not rows):
        opened = open_source(source)
        return opened.head(2**62 if rows is None else 0)
    if is_frame(rows):
        return to_table(rows)
    names, host = list(dict.fromkeys(key for row in rows for key in row)), get_backend("cpu")
    columns = {}
    for column in names:
        try:
            columns[column] = pa.array([row.get(column) for row in rows])
        except (pa.ArrowException, OverflowError):
            raise ConfigError(
                f"In `given`, the values of `{name}.{column}` have no one type."
            ) from None
    if isinstance(source.dtypes, dict):
        present = {k: v for k, v in source.dtypes.items() if fnmatch.filter(names, k) or k in names}
        source = source.model_copy(update={"dtypes": present})
    for column, kind in declared_types(source, names).items():
        columns[column] = convert(host.column(columns[column]), kind).to_arrow()
    return pa.table(columns)
