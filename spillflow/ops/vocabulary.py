"""Vocabularies: frames of distinct keys, in the order of their ids."""

import functools
from collections.abc import Sequence
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from spillflow.backend import Backend, Column, Frame
from spillflow.core.errors import InputError
from spillflow.core.types import integer_range, type_name
from spillflow.engine.ordering import sort_order
from spillflow.engine.shards import Shards, sort_shards
from spillflow.engine.state import Tables
from spillflow.engine.statistics import COUNT
from spillflow.memory.spillable import make_spillable, nested_pin_scope, unspill

VOCABULARY = "vocabulary"
STORAGE_ARGUMENTS = ("out_path", "split_out", "split_every", "tree_width", "on_host", "cat_cache")
"""How NVTabular was told where to keep its tables."""


def as_key(column: Column) -> Column:
    """`Column.as_key`, for a column that may have no type yet."""
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column.as_key()


def key_frame(keys: Sequence[Column]) -> Frame:
    """Key columns under the names that they have in a vocabulary."""
    names = ["value"] if len(keys) == 1 else [f"value_{i}" for i in range(len(keys))]
    return Frame(keys[0].backend, dict(zip(names, keys, strict=True)))


def keys_of(vocabulary: Frame) -> list[Column]:
    """The key columns of a vocabulary."""
    return [column for name, column in vocabulary.columns.items() if name != COUNT]


def any_valid(keys: Sequence[Column]) -> Column:
    """True where some part of the key is not null."""
    return functools.reduce(lambda left, right: left | right, (key.is_valid() for key in keys))


def common_type(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    """A type in which keys of all these types can be matched exactly, if there is one."""
    distinct = set(kinds) - {pa.null()}
    if len(distinct) <= 1:
        return next(iter(distinct), pa.string())
    if all(map(pa.types.is_floating, distinct)):
        return pa.float64()
    if all(map(pa.types.is_integer, distinct)):
        if all(map(pa.types.is_unsigned_integer, distinct)):
            return pa.uint64()
        if all(integer_range(kind)[1] < 2**63 for kind in distinct):
            return pa.int64()
    return None


def rank(counts: Frame | Shards, least_count: int, most_kept: int | None) -> tuple[Tables, int]:
    """The keys that are not null, by falling count and then by rising value, and their number."""

    def wanted(frame: Frame) -> Frame:
        kept = any_valid(keys_of(frame))
        if least_count > 1:
            kept = kept & frame[COUNT].compare(">=", least_count)
        return frame.filter(kept)

    if isinstance(counts, Frame):
        counts = wanted(counts)
        order = sort_order(counts, _ranking(counts))
        ranked = counts.take(order if most_kept is None else order.slice(0, most_kept))
        return Tables({VOCABULARY: ranked}), ranked.rows
    pieces: list[Any] = []
    size = 0
    for piece in sort_shards(counts.held, wanted, _ranking(counts[0])):
        with nested_pin_scope():
            frame = unspill(piece)
            if most_kept is not None and size + frame.rows > most_kept:
                piece = make_spillable(frame := frame.slice(0, most_kept - size))
        pieces += [piece] * (bool(frame.rows) or not pieces)
        size += frame.rows
    return Tables.in_pieces(VOCABULARY, pieces), size


def _ranking(counts: Frame) -> dict[str, bool]:
    return {COUNT: True} | {name: False for name in counts.names if name != COUNT}


def load_vocabulary(
    backend: Backend, name: str, values: str | Sequence[Any], kind: pa.DataType
) -> Frame:
    """A vocabulary from a list, or from the first column of a Parquet file, less its nulls."""
    try:
        if isinstance(values, str):
            with fsspec.open(values) as file:
                array = pq.read_table(file).column(0).combine_chunks()
        else:
            array = pa.array(values, from_pandas=True)
        if pa.types.is_string(kind) and (
            pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
        ):
            raise TypeError("its values are numbers")
        array = array.cast(kind)
    except (pa.ArrowException, OSError, TypeError) as error:
        raise InputError(
            f"The vocabulary given for `{name}` cannot be read as {type_name(kind)}: {error}"
        ) from error
    keys = backend.column(array).as_key()
    keys = keys.filter(keys.is_valid())
    if len(array.drop_null().unique()) != len(array.drop_null()):
        raise InputError(f"The vocabulary given for `{name}` repeats a value. List each once.")
    return key_frame([keys])


def find(tables: Tables, name: str, keys: Sequence[Column]) -> Column:
    """Each key's row in the vocabulary, or -1. Keys may be wider or narrower than when fitted."""
    pieces = tables.pieces(VOCABULARY)
    if len(pieces) == 1:
        return _find_in(keys_of(tables[VOCABULARY]), tables, name, keys)
    found, start = keys[0].backend.full(-1, len(keys[0]), pa.int32()), 0
    for piece in pieces:
        with nested_pin_scope():
            rows = _find_in(keys_of(tables[piece]), tables.piece(piece), name, keys)
            found = rows.arithmetic("+", start).where(rows.compare(">=", 0), found)
            start += tables[piece].rows
    return found


def values_at(tables: Tables, rows: Column) -> list[Column]:
    """The keys in those int64 rows of the vocabulary; null for a row that it does not have."""
    return keys_of(tables.take(VOCABULARY, rows))


def extended(old: Tables, name: str, fresh: Tables, room: int | None) -> tuple[Tables, int]:
    """`old` and then up to `room` keys that only `fresh` has, in its order; and their number."""
    pieces, added = [old.by_name[each] for each in old.pieces(VOCABULARY)], 0
    for number, piece in enumerate(fresh.pieces(VOCABULARY)):
        with nested_pin_scope():
            new = fresh[piece]
            new = new.filter(find(old, name, keys_of(new)).compare("<", 0))
            new = new if room is None else new.slice(0, room - added)
            if new.rows:
                # The first joins the last piece, so that daily runs do not add one each.
                whole = new if number else _appended(unspill(pieces.pop()), new)
                pieces.append(make_spillable(whole))
                added += new.rows
    return Tables.in_pieces(VOCABULARY, pieces), added


def _appended(old: Frame, new: Frame) -> Frame:
    if not old.rows:
        return new
    kinds = {n: common_type([old[n].type, new[n].type]) or pa.float64() for n in old.names}
    both = [f.assign({n: f[n].cast(kind) for n, kind in kinds.items()}) for f in (old, new)]
    return old.backend.concat(both)


def _match_as_floats(keys: Column) -> bool:
    """pandas holds integers as floats once one is missing, and they are the same keys."""
    if pa.types.is_integer(keys.type):
        return all(abs(end or 0) <= 2**53 for end in keys.min_max())
    return bool(pa.types.is_floating(keys.type))


def _find_in(known: Sequence[Column], indexes: Tables, name: str, keys: Sequence[Column]) -> Column:
    kinds = []
    for key, fitted in zip(keys, known, strict=True):
        kind = common_type([key.type, fitted.type]) if len(fitted) else key.type
        if kind is None and _match_as_floats(key) and _match_as_floats(fitted):
            kind = pa.float64()
        if kind is None:
            raise InputError(
                f"`{name}` was fitted on {type_name(fitted.type)} values, and now holds "
                f"{type_name(key.type)}. Declare its type in `source.dtypes`, or fit again."
            )
        kinds.append(kind)
    backend = keys[0].backend
    if not len(known[0]):
        return backend.full(-1, len(keys[0]), pa.int32())

    def in_common_types(columns: Sequence[Column]) -> list[Column]:
        return [column.cast(kind) for column, kind in zip(columns, kinds, strict=True)]

    lookup = indexes.derived(tuple(kinds), lambda: backend.lookup(in_common_types(known)))
    return lookup.find(in_common_types(keys))
