"""Answering requests and single frames with a fitted workflow, in this process."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spillflow.api.dataset import Dataset
from spillflow.api.serving.program import NeedsAllRowsError, Program
from spillflow.api.serving.values import (
    holds_rows,
    in_fitted_types,
    is_sequence,
    reader,
    wider_type,
)
from spillflow.api.state import HostState
from spillflow.api.transformed import Transformed, as_one_frame, describe, for_sources
from spillflow.backend import get_backend
from spillflow.core.errors import ConfigError, InputError, suggest
from spillflow.core.types import leaves
from spillflow.engine import Executor
from spillflow.engine.state import State, Tables
from spillflow.ops.schema import Schema
from spillflow.plan.nodes import MAIN, SourceInfo
from spillflow.plan.plan import Plan
from spillflow.plan.rewrites.prune_columns import prune_columns
from spillflow.runtime import Execution
from spillflow.sources.frames.arrow import ArrowSource

_FEW_ROWS = 1000
"""Up to here, a frame is quicker as Python values than through the engine."""
_KINDS_OF_REQUEST = 64

_Columns = dict[str, list[Any]]
_Shape = tuple[tuple[str, ...], tuple[tuple[str, pa.DataType], ...]]
"""The fitted columns that a request lacks, and those that it has in other types."""


@dataclass(frozen=True)
class _Compiled:
    run: Callable[[_Columns, int], _Columns]
    schema: pa.Schema
    takes_frames: bool


class Server:
    """Plans once for each set of columns and types that requests have. Safe from any thread."""

    def __init__(self, fitted: Plan, state: HostState, sides: Mapping[str, Dataset]) -> None:
        self._fitted, self._state, self._sides = fitted, state, sides
        host = get_backend("cpu")
        plan = for_sources(fitted, state, {**fitted.sources, **describe(sides, {})})
        self._schema = plan.input_schema.select_by_name(plan.source_columns).to_arrow()
        self._kinds = {field.name: field.type for field in self._schema}
        self._readers = {name: reader(kind) for name, kind in self._kinds.items()}
        self._states = {
            key: State(
                params, Tables({n: host.frame(t) for n, t in state.tables.get(key, {}).items()})
            )
            for key, params in state.params.items()
        }
        self._lock = threading.Lock()
        self._compile_once = functools.lru_cache(_KINDS_OF_REQUEST)(self._compile)
        self._compiled = functools.lru_cache(_KINDS_OF_REQUEST)(self._compile_alone)

    def answer(self, request: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Any:
        """A row for a row, columns for columns, and a list of rows for a list of them."""
        if not isinstance(request, Mapping):
            columns = (
                self._run(self._columns_of(request), len(request), request[0]) if request else {}
            )
            return [dict(zip(columns, r, strict=True)) for r in zip(*columns.values(), strict=True)]
        if self._is_columns(request):
            given = {name: request[name] for name in self._kinds if name in request}
            return self._run(given, _common_length(given), request)
        columns = self._run({n: (request[n],) for n in self._kinds if n in request}, 1, request)
        if (count := len(next(iter(columns.values())))) != 1:
            raise InputError(
                f"The steps make {count} rows of this one. Send it in a list, to get a list."
            )
        return {name: column[0] for name, column in columns.items()}

    def transform_table(self, table: pa.Table) -> pa.Table:
        """The rows that the steps make of these."""
        table = in_fitted_types(table, self._schema)
        if len(table) > _FEW_ROWS or self._was_fitted_on(table):
            return self._through_engine(table)
        found = {field.name: field.type for field in table.schema}
        absent = tuple(name for name in self._kinds if name not in found)
        retyped = tuple((n, found[n]) for n, k in self._kinds.items() if found.get(n, k) != k)
        compiled = self._for((absent, retyped), found)
        if not compiled.takes_frames:
            return self._through_engine(table)
        try:
            columns = {name: table[name].to_pylist() for name in self._kinds if name in found}
            columns = compiled.run(columns, len(table))
        except OverflowError:  # a year that Python's dates do not reach
            return self._through_engine(table)
        return pa.table(columns, compiled.schema)

    def _was_fitted_on(self, table: pa.Table) -> bool:
        known = self._state.fingerprint
        return known is not None and known == ArrowSource(table).fingerprint()

    def _is_columns(self, request: Mapping[str, Any]) -> bool:
        for name, kind in self._kinds.items():
            if name in request and (found := holds_rows(request[name], kind)) is not None:
                return found
        return False

    def _columns_of(self, rows: Sequence[Mapping[str, Any]]) -> _Columns:
        if not all(isinstance(row, Mapping) for row in rows):
            raise InputError("A list of requests should hold only dicts.")
        names = [name for name in self._kinds if any(name in row for row in rows)]
        for place, row in enumerate(rows):
            for name in names:
                if name not in row:
                    raise InputError(f"Row {place} has no `{name}`. {suggest(name, map(str, row))}")
        return {name: [row[name] for row in rows] for name in names}

    def _run(self, given: Mapping[str, Any], rows: int, sent: Iterable[Any]) -> _Columns:
        columns, retyped = {}, []
        for name, values in given.items():
            try:
                columns[name] = list(map(self._readers[name], values))
            except ValueError:
                retyped.append((name, wider_type(name, values, self._kinds[name])))
                columns[name] = list(map(reader(retyped[-1][1]), values))
        absent: tuple[str, ...] = ()
        if len(columns) < len(self._kinds):
            absent = tuple(name for name in self._kinds if name not in columns)
        return self._for((absent, tuple(retyped)), sent).run(columns, rows)

    def _for(self, shape: _Shape, sent: Iterable[Any]) -> _Compiled:
        """`sent` are all the request's names, of which one may be a misspelling of one absent."""
        try:
            return self._compiled(shape)
        except ConfigError as error:
            problem = error
        named = Schema(pa.schema(dict.fromkeys(map(str, sent), pa.null())))
        for_sources(
            self._fitted, self._state, {MAIN: SourceInfo(named), **describe(self._sides, {})}
        )
        raise problem

    def _compile_alone(self, shape: _Shape) -> _Compiled:
        """Threads that bring the first requests at once wait for one plan, and make no more."""
        with self._lock:
            return self._compile_once(shape)

    def _compile(self, shape: _Shape) -> _Compiled:
        kinds = self._kinds | dict(shape[1])
        schema = pa.schema({name: kind for name, kind in kinds.items() if name not in shape[0]})
        inputs = {MAIN: Dataset(schema.empty_table()), **self._sides}

        def planned(final: Mapping[str, pa.Schema]) -> Plan:
            """The other rewrites could make the request the side table of a join."""
            whole = for_sources(self._fitted, self._state, describe(inputs, final))
            return dataclasses.replace(whole, rules=[prune_columns])

        sources = {name: each.source for name, each in inputs.items()}
        execution = Execution(planned({}), Executor("cpu", part_size=2**40), sources)
        execution.scan(planned)
        plan = execution.plan
        try:
            program = Program(execution, self._states)
        except NeedsAllRowsError:
            return _Compiled(functools.partial(self._run_on_engine, schema), plan.schema, False)
        kinds_in_and_out = (
            leaf for field in (*schema, *plan.schema) for leaf in leaves(field.type)
        )
        return _Compiled(program, plan.schema, all(map(_survives_python, kinds_in_and_out)))

    def _run_on_engine(self, schema: pa.Schema, columns: _Columns, _: int) -> _Columns:
        return dict(self._through_engine(pa.table(columns, schema)).to_pydict())

    def _through_engine(self, table: pa.Table) -> pa.Table:
        source = Transformed({MAIN: Dataset(table), **self._sides}, self._fitted, self._state)
        return as_one_frame(source, "cpu").to_arrow()


def _common_length(columns: Mapping[str, Any]) -> int:
    for name, values in columns.items():
        if not is_sequence(values):
            raise InputError(f"`{name}` is one value, where the request has columns of them.")
    lengths = {len(values): name for name, values in columns.items()}
    if len(lengths) > 1:
        sizes = ", ".join(f"`{name}` has {length}" for length, name in lengths.items())
        raise InputError(f"The request's columns differ in length: {sizes}.")
    return next(iter(lengths))


def _survives_python(kind: pa.DataType) -> bool:
    """Python's times of day have no nanoseconds."""
    return bool(kind != pa.time64("ns"))
