"""`query`: SQL over datasets, whose result is a dataset too."""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from spillflow.api.dataset import Dataset
from spillflow.api.transformed import describe
from spillflow.config.sql_values import with_values
from spillflow.core.hashing import digest
from spillflow.core.startup import gc_paused
from spillflow.engine import Executor
from spillflow.plan.nodes import side
from spillflow.plan.plan import Plan
from spillflow.plan.sql.recipe import Query
from spillflow.runtime import Execution
from spillflow.sources import OpenedSource, Predicate, Source


def query(sql: str, /, dialect: str = "duckdb", **tables: Any) -> Dataset:
    """The result of a query over these tables, each a `Dataset` or anything that makes one.

    Names and types are checked now, and rows are computed when they are asked for. The work runs
    where that of the tables would: on a client that one names, and off the GPU if one says so.
    """
    datasets = {side(name): Dataset.of(table) for name, table in tables.items()}
    source = QueryResult(
        Query(with_values(sql, dialect, dt.datetime.now(dt.UTC), None), dialect), datasets
    )
    given = list(datasets.values())
    devices = {each.cpu for each in given}
    return Dataset(
        source,
        part_size=min(filter(None, (each.part_size for each in given)), default=None),
        cpu=True if True in devices else False if False in devices else None,
        schema=source.plan.output_schema,
        client=next(filter(None, (each.client for each in given)), None),
    )


class QueryResult(Source):
    """The rows of a query over datasets."""

    def __init__(self, recipe: Query, datasets: Mapping[str, Dataset]) -> None:
        self._recipe, self._datasets = recipe, datasets
        with gc_paused(freeze=False):
            self.plan = recipe.plan(describe(datasets, {}), {})
            self.schema, self.decoded_bytes = self.plan.schema, self.plan.root.nbytes

    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        whole = self.plan

        def narrowed() -> Plan:
            names = set(columns or whole.schema.names)
            return whole if names.issuperset(whole.schema.names) else whole.selecting(names)

        def replan(final: Mapping[str, pa.Schema]) -> Plan:
            nonlocal whole
            whole = self._recipe.plan(describe(self._datasets, final), {})
            return narrowed()

        sources = {name: each.source for name, each in self._datasets.items()}
        execution = Execution(narrowed(), executor, sources)
        execution.scan(replan)
        return OpenedSource(execution.output, (), whole.schema)

    def describe(self) -> str:
        return "a query"

    def fingerprint(self) -> str:
        tables = {name: each.source.fingerprint() for name, each in self._datasets.items()}
        return digest(self._recipe.to_json(), tables)
