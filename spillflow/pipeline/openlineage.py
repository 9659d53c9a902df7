"""A run's OpenLineage events, sent through the official client. Each output is one job."""

import datetime as dt
import os
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import (
    column_lineage_dataset,
    data_quality_assertions_dataset,
    error_message_run,
    input_statistics_input_dataset,
    nominal_time_run,
    output_statistics_output_dataset,
    schema_dataset,
)
from openlineage.client.uuid import generate_new_uuid

from spillflow.config.load import Pipeline
from spillflow.config.matrix import MatrixConfig
from spillflow.core.database import SQLITE, is_database_url
from spillflow.core.types import type_name
from spillflow.core.urls import display_path, is_url
from spillflow.core.version import __version__
from spillflow.pipeline.column_lineage import Origin, column_lineage
from spillflow.pipeline.plan import AnyPlan, TableRunPlan
from spillflow.plan.nodes import MAIN, side
from spillflow.quality.gate import ExpectationOutcome, GateReport
from spillflow.report.summary import RunSummary
from spillflow.sources.files import root_of

_PRODUCER = f"pkg:pypi/spillflow@{__version__}"
_STATES = {"failed": RunState.FAIL, "interrupted": RunState.ABORT}


def dataset_name(path: str) -> tuple[str, str]:
    """The namespace and name that OpenLineage's conventions give a path, a glob or a table."""
    if is_database_url(path):
        place, _, table = path.rpartition("#")
        if place.startswith(SQLITE):
            return f"sqlite://{place.removeprefix(SQLITE)}", unquote(table)
        host, _, database = place.removeprefix("postgresql://").partition("/")
        host += "" if host.rpartition(":")[2].isdecimal() else ":5432"
        return f"postgres://{host}", f"{database}.{'public.' * ('.' not in table)}{unquote(table)}"
    root = root_of(path)
    if not is_url(root):
        return "file", os.path.realpath(root)
    url = urlsplit(display_path(root))
    return f"{url.scheme}://{url.netloc}", url.path.strip("/") or "/"


def _client() -> OpenLineageClient:
    """Without the client's own retries, which would hold a run up while the collector is down."""
    transport: dict[str, Any] = {
        "type": "http",
        "url": os.environ["OPENLINEAGE_URL"],
        "endpoint": os.environ.get("OPENLINEAGE_ENDPOINT", "api/v1/lineage"),
        "retry": {"total": 0},
    }
    if key := os.environ.get("OPENLINEAGE_API_KEY"):
        transport["auth"] = {"type": "api_key", "apiKey": key}
    return OpenLineageClient(config={"transport": transport})


class LineageRun:
    """The events of one output's run. `plan` is `None` if planning failed."""

    def __init__(self, pipeline: Pipeline, plan: AnyPlan | None) -> None:
        self._pipeline, self._id = pipeline, str(generate_new_uuid())
        self._plan = plan if isinstance(plan, TableRunPlan) else None
        config = pipeline.config
        if isinstance(config, MatrixConfig):
            paths = {name: array.paths for name, array in config.source.arrays.items()}
        else:
            paths = {MAIN: config.source.paths}
            paths |= {side(name): source.paths for name, source in config.sources.items()}
        self._sources = {
            name: list(dict.fromkeys(map(dataset_name, each))) for name, each in paths.items()
        }

    def start(self) -> None:
        """Sends START, with all that the plan knows."""
        self._send(RunState.START, None, GateReport())

    def end(self, summary: RunSummary, gate: GateReport) -> None:
        """Sends COMPLETE, FAIL or ABORT, with the counts and the gates' results too."""
        self._send(_STATES.get(summary.status, RunState.COMPLETE), summary, gate)

    def _send(self, state: RunState, summary: RunSummary | None, gate: GateReport) -> None:
        date = self._pipeline.date.isoformat()
        facets: dict[str, Any] = {
            "nominalTime": nominal_time_run.NominalTimeRunFacet(date, producer=_PRODUCER)
        }
        if summary is not None and state != RunState.COMPLETE:
            facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(
                summary.reason, "python", producer=_PRODUCER
            )
        event = RunEvent(
            eventType=state,
            eventTime=dt.datetime.now(dt.UTC).isoformat(),
            producer=_PRODUCER,
            run=Run(self._id, facets),
            job=Job(
                os.environ.get("OPENLINEAGE_NAMESPACE", "spillflow"), self._pipeline.config.name
            ),
            inputs=self._inputs(summary, gate),
            outputs=[self._output(summary, gate)],
        )
        _client().emit(event)

    def _inputs(self, summary: RunSummary | None, gate: GateReport) -> list[InputDataset]:
        outcomes: dict[str, list[ExpectationOutcome]] = {name: [] for name in self._sources}
        for each in (each for each in gate.outcomes if not each.of_output):
            owner = side(each.expectation.partition(": ")[0])
            outcomes[owner if owner in outcomes else next(iter(outcomes))].append(each)
        datasets: dict[tuple[str, str], InputDataset] = {}
        for source, names in self._sources.items():
            opened = self._plan.sources[source] if self._plan else None
            rows = opened.rows if opened and summary else None
            if source == MAIN and summary is not None:
                rows = summary.rows.read
            of_input = _assertions(outcomes[source])
            if rows is not None and len(names) == 1:
                kind = input_statistics_input_dataset.InputStatisticsInputDatasetFacet
                of_input["inputStatistics"] = kind(rowCount=rows, producer=_PRODUCER)
            facets = _schema(opened.schema) if opened else {}
            for name in names:
                datasets.setdefault(name, InputDataset(*name, facets=facets, inputFacets=of_input))
        return list(datasets.values())

    def _output(self, summary: RunSummary | None, gate: GateReport) -> OutputDataset:
        facets, of_output = _assertions([each for each in gate.outcomes if each.of_output]), {}
        if (plan := self._plan) is not None:
            found = column_lineage(plan.query)
            fields = {
                name: column_lineage_dataset.Fields(self._fields(origins, "DIRECT"))
                for name, origins in found.columns.items()
            }
            facets |= _schema(plan.stored_schema(plan.query.schema))
            facets["columnLineage"] = column_lineage_dataset.ColumnLineageDatasetFacet(
                fields, self._fields(found.of_rows, "INDIRECT"), producer=_PRODUCER
            )
        if summary is not None and summary.status == "published":
            kind = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet
            of_output["outputStatistics"] = kind(rowCount=summary.rows.written, producer=_PRODUCER)
        name = dataset_name(self._pipeline.config.export.path)
        return OutputDataset(*name, facets=facets, outputFacets=dict(of_output))

    def _fields(
        self, origins: Iterable[Origin], kind: str
    ) -> list[column_lineage_dataset.InputField]:
        ways: dict[tuple[str, str, str], list[column_lineage_dataset.Transformation]] = {}
        for origin in origins:
            for name in self._sources[origin.source]:
                way = column_lineage_dataset.Transformation(kind, origin.how)
                ways.setdefault((*name, origin.column), []).append(way)
        return [column_lineage_dataset.InputField(*field, each) for field, each in ways.items()]


def _schema(schema: pa.Schema) -> dict[str, Any]:
    fields = [schema_dataset.SchemaDatasetFacetFields(f.name, type_name(f.type)) for f in schema]
    return {"schema": schema_dataset.SchemaDatasetFacet(fields, producer=_PRODUCER)}


def _assertions(outcomes: Sequence[ExpectationOutcome]) -> dict[str, Any]:
    assertions = [
        data_quality_assertions_dataset.Assertion(
            assertion=each.expectation.partition("(")[0].rpartition(": ")[2],
            success=each.success,
            column=each.column,
            severity="error" if each.severity == "critical" else "warn",
            name=each.expectation,
            expected=each.expected or None,
        )
        for each in outcomes
    ]
    kind = data_quality_assertions_dataset.DataQualityAssertionsDatasetFacet
    return {"dataQualityAssertions": kind(assertions, producer=_PRODUCER)} if assertions else {}
