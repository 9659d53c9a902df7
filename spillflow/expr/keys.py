"""Lists and structs as text that is equal exactly if they are, for grouping and joining by them."""

import pyarrow as pa

from spillflow.backend import Column
from spillflow.core.errors import ConfigError
from spillflow.core.types import type_name
from spillflow.expr.calendar import to_ticks
from spillflow.expr.casts import convert

_TEXT = pa.string()


def flat_key(column: Column) -> Column:
    """A flat column as it is, and another as text, in no useful order. Null stays null."""
    return _as_text(column) if pa.types.is_nested(column.type) else column


def _as_text(column: Column) -> Column:
    kind, text = column.type, column.backend.text
    if pa.types.is_struct(kind):
        fields = [_delimited(column.field(index)) for index in range(kind.num_fields)]
        return text.concat([column.backend.full("", len(column), _TEXT), *fields]).with_nulls_of(
            column
        )
    if pa.types.is_list(kind):
        return text.join(column.with_elements(_delimited(column.elements())), "")
    if pa.types.is_nested(kind) or pa.types.is_binary(kind):
        raise ConfigError(f"Values that hold {type_name(kind)} cannot be compared.")
    if pa.types.is_floating(kind):
        numbers = column.cast(pa.float64()).arithmetic("+", 0.0)
        bits = column.backend.numbers.reinterpret(numbers, pa.int64()).integers_to_text()
        return bits.where(numbers.compare("==", numbers).fill_null(True), "NaN")
    if pa.types.is_temporal(kind):
        column = (
            to_ticks(column)
            if kind.bit_width == 64
            else column.backend.numbers.reinterpret(column, pa.int32())
        )
    return convert(column, _TEXT)


def _delimited(column: Column) -> Column:
    """Each value after its length, so that no two sequences of them read the same."""
    backend, values = column.backend, _as_text(column)
    colon = backend.full(":", len(values), _TEXT)
    return backend.text.concat(
        [backend.text.length(values).integers_to_text(), colon, values]
    ).fill_null("-")
