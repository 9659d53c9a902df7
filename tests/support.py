"""Helpers for tests of any part."""

import functools
import importlib.util
import itertools
import shutil

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from spillflow.engine import Part, Table
from spillflow.plan.parsing import StepConfig
from spillflow.workflow import compile_steps, fit


@functools.cache
def has_gpu():
    return bool(shutil.which("nvidia-smi") and importlib.util.find_spec("cudf"))


def _read(rows, backend, columns):
    return backend.frame(rows.select(columns))


def partitioned(data, parts=1):
    """An Arrow table, or a dict of columns, as an engine table of that many partitions."""
    data = pa.table(data)
    edges = np.linspace(0, len(data), parts + 1).astype(int).tolist()
    return Table(
        data.schema,
        [
            Part(functools.partial(_read, data[start:stop]), start, stop - start, data.nbytes)
            for start, stop in itertools.pairwise(edges)
        ],
    )


def assert_tables_equal(actual, expected, rtol=0.0):
    """Equal names, types, order and values. NaN equals NaN, and floats may differ by `rtol`."""
    expected = pa.table(expected)
    assert list(zip(actual.column_names, actual.schema.types, strict=True)) == list(
        zip(expected.column_names, expected.schema.types, strict=True)
    )
    for name in expected.column_names:
        _assert_values_equal(
            actual[name].combine_chunks(), expected[name].combine_chunks(), rtol, name
        )


def _assert_values_equal(actual, expected, rtol, name):
    assert actual.is_null().equals(expected.is_null()), f"nulls differ in {name}"
    if pa.types.is_list(expected.type):
        assert actual.value_lengths().equals(expected.value_lengths()), f"lengths differ in {name}"
        _assert_values_equal(actual.flatten(), expected.flatten(), rtol, name)
    elif pa.types.is_floating(expected.type):
        found, wanted = (values.to_numpy(zero_copy_only=False) for values in (actual, expected))
        np.testing.assert_allclose(found, wanted, rtol=rtol, atol=rtol, err_msg=name)
    elif not actual.equals(expected):
        assert actual.to_pylist() == expected.to_pylist(), name


def parse_steps(steps):
    return TypeAdapter(list[StepConfig]).validate_python(steps)


def fit_steps(executor, steps, train, parts=1, sources=None):
    table = partitioned(train, parts)
    further = {name: partitioned(rows, parts) for name, rows in (sources or {}).items()}
    schemas = {name: each.schema for name, each in further.items()}
    return fit(compile_steps(parse_steps(steps), table.schema, schemas), table, executor, further)


def run_steps(executor, steps, train, apply_to=None, parts=1, sources=None):
    """Fits YAML-style steps on `train`, and transforms it or `apply_to`."""
    fitted = fit_steps(executor, steps, train, parts, sources)
    fitted = fitted if apply_to is None else fitted.for_other_rows()
    table = partitioned(train if apply_to is None else apply_to, parts)
    result = fitted.transform(table, executor).to_arrow(executor)
    assert result.schema == fitted.program.schema
    return result
