"""Estimating how large the rows of columnar files are once they are decoded."""

import math
from collections.abc import Mapping, Sequence

import pyarrow as pa

from spillflow.core.threads import thread_map_if_slow
from spillflow.sources.columnar.cache import cached
from spillflow.sources.columnar.columns import stored_names
from spillflow.sources.columnar.format import ColumnarFormat, FileLayout, Footer, Fragment, RowGroup
from spillflow.sources.files import SourceFile, evenly_spaced, wrap_read_errors
from spillflow.sources.schema import Types
from spillflow.sources.types import fixed_width

_SAMPLED_GROUPS = 8
_SAMPLED_ROWS = 1024
_FOLDER_VALUE_BYTES = 16


def sample_widths(
    format: ColumnarFormat,
    schema: pa.Schema,
    files: Sequence[tuple[SourceFile, Footer]],
    stored_types: Mapping[FileLayout, Types],
) -> dict[str, float]:
    """The bytes a row of each variable-width column, which dictionary encoding hides."""
    variable = [field.name for field in schema if fixed_width(field.type) is None]
    groups = [
        (file, footer.layout, number, group.rows)
        for file, footer in (files if variable else ())
        for number, group in enumerate(footer.groups or ())
        if group.rows
    ]

    def measure(place: tuple[SourceFile, FileLayout, int, int]) -> dict[str, float]:
        file, layout, number, rows = place
        types, names = stored_types[layout], stored_names(layout)
        present = [name for name in variable if name in types]
        stored = pa.schema([(names[name], types[name]) for name in present])
        piece = Fragment(file, range(number, number + 1), 0, 0, min(rows, _SAMPLED_ROWS), False, {})

        def read() -> list[float]:
            return [each.nbytes / piece.rows for each in format.on_host(piece, stored).columns]

        key = format.name, "widths", number, *stored.names, *stored.types
        with wrap_read_errors(file.path, format.title):
            return dict(zip(present, cached(file, key, read), strict=True)) if present else {}

    samples = thread_map_if_slow(measure, evenly_spaced(groups, _SAMPLED_GROUPS))
    found = {name: [each[name] for each in samples if name in each] for name in variable}
    return {name: sum(widths) / len(widths) for name, widths in found.items() if widths}


class SizeEstimator:
    """Estimates the decoded bytes of a group's share of the columns of `schema`."""

    def __init__(self, schema: pa.Schema, sampled: Mapping[str, float]) -> None:
        widths = {field.name: fixed_width(field.type) for field in schema}
        self._fixed = sum(width or 0 for width in widths.values())
        self._variable = {
            name: sampled.get(name, 0) for name, width in widths.items() if width is None
        }

    def __call__(self, group: RowGroup) -> int:
        variable = 0.0
        for name, width in self._variable.items():
            stored = group.sizes.get(name, group.rows * _FOLDER_VALUE_BYTES)
            variable += max(stored, group.rows * width)
        return max(group.rows, math.ceil(group.rows * self._fixed + variable))
