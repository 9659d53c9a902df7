"""From a frame to batches of a framework's arrays, in the Merlin dataloader's layout."""

import importlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import pyarrow as pa

from spillflow.backend import BackendName, Column, Frame
from spillflow.core.errors import ConfigError, InputError, suggest
from spillflow.core.types import integer_range, type_name
from spillflow.ops.schema import ColumnSchema, Schema

FrameworkName = Literal["torch", "jax", "numpy"]
Arrays = dict[str, Any]

_Cut = Callable[[int, int], Iterable[Any]]
"""Gives one array of each batch from the first number up to the second."""

_BATCHES_AT_A_TIME = 64


class Framework:
    """NumPy: arrays on the host. Its subclasses take arrays where they lie, by DLPack."""

    def __init__(self, backend: BackendName) -> None:
        self._backend = backend

    def whole(self, name: str, column: Column) -> Any:
        """A column without nulls as an array that batches are slices of."""
        return _on_host(column)

    def batch(self, array: Any) -> Any:
        """A slice of `whole`, as the model takes it."""
        return array

    def split(self, whole: Any, bounds: Sequence[int]) -> Iterable[Any]:
        """The batches between neighbouring `bounds`."""
        return (self.batch(whole[start:stop]) for start, stop in itertools.pairwise(bounds))

    def _in_place(self, column: Column) -> Any:
        if self._backend == "cpu":
            return _on_host(column)
        from spillflow.backend.gpu.dlpack import exported

        return exported(column)


def _on_host(column: Column) -> Any:
    """A copy, so that a training loop may write to its batches."""
    return column.to_arrow().chunk(0).to_numpy(zero_copy_only=False, writable=True)


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"`framework={name!r}` needs `{error.name}`, which is not installed. Install it, or "
            "pass `framework='numpy'`."
        ) from error


class _Torch(Framework):
    def __init__(self, backend: BackendName) -> None:
        super().__init__(backend)
        self._torch = _library("torch")

    def whole(self, name: str, column: Column) -> Any:
        return self._torch.from_dlpack(self._in_place(column))

    def split(self, whole: Any, bounds: Sequence[int]) -> Iterable[Any]:
        views: Sequence[Any] = whole.tensor_split(list(bounds))
        return views[1:-1]


class _Jax(Framework):
    """JAX compiles a slice for each shape and copies it, so arrays are handed over once cut."""

    def __init__(self, backend: BackendName) -> None:
        super().__init__(backend)
        self._jax = _library("jax")
        self._has_64_bits = self._jax.config.jax_enable_x64

    def whole(self, name: str, column: Column) -> Any:
        narrower = {pa.int64(): pa.int32(), pa.uint64(): pa.uint32(), pa.float64(): pa.float32()}
        kind = column.type if self._has_64_bits else narrower.get(column.type, column.type)
        if kind != column.type and pa.types.is_integer(kind):
            lowest, highest = integer_range(kind)
            for end in column.min_max():
                if end is not None and not lowest <= end <= highest:
                    raise InputError(
                        f"Column `{name}` holds {end}, which JAX would cut to 32 bits. Set "
                        "`jax_enable_x64`, or `Categorify` the column."
                    )
        return self._in_place(column if kind == column.type else column.cast_unchecked(kind))

    def batch(self, array: Any) -> Any:
        return self._jax.dlpack.from_dlpack(array)


def framework_named(name: str, backend: BackendName) -> Framework:
    """Imports the framework."""
    kinds = {"torch": _Torch, "jax": _Jax, "numpy": Framework}
    if name not in kinds:
        raise ConfigError(f"There is no framework `{name}`. {suggest(str(name), kinds)}")
    return kinds[name](backend)


def require_arrays(schema: Schema) -> None:
    """Raises unless each column holds numbers or booleans, or lists of them."""
    for column in schema:
        kind = column.type.value_type if column.is_list else column.type
        if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
            raise ConfigError(
                f"Column `{column.name}` is {type_name(column.type)}, and a batch holds integers, "
                "floats, booleans and lists of them. Encode it, or leave it out of `columns`."
            )


def _without_nulls(name: str, values: Column) -> Column:
    if not values.null_count:
        return values
    if not pa.types.is_floating(values.type):
        raise InputError(
            f"Column `{name}` has nulls, which an array of {type_name(values.type)} cannot hold. "
            "Fill them with `FillMissing`, or cast it to a float type, where they become NaN."
        )
    return values.fill_null(math.nan)


class Batches:
    """A frame's rows between neighbouring `bounds`. Making this does the work on the columns."""

    def __init__(
        self, frame: Frame, bounds: Sequence[int], schema: Schema, framework: Framework
    ) -> None:
        self._bounds, self._framework = bounds, framework
        self._cuts: dict[str, _Cut] = {}
        for column in schema:
            values = frame[column.name]
            if column.is_ragged:
                self._add_ragged(column.name, values)
            else:
                whole = self._rectangular(column, values)
                self._cuts[column.name] = self._between(whole, bounds)

    def _array(self, name: str, values: Column) -> Any:
        return self._framework.whole(name, _without_nulls(name, values))

    def _rectangular(self, column: ColumnSchema, values: Column) -> Any:
        if not column.is_list:
            return self._array(column.name, values)
        length = column.properties["value_count"]["max"]
        if values.null_count or values.lengths().min_max() != (length, length):
            raise InputError(
                f"By its schema, `{column.name}` has lists of {length}, but some are null or of "
                "another length. Pad them with `ListSlice`, and drop the null ones."
            )
        return self._array(column.name, values.elements()).reshape(len(values), length)

    def _add_ragged(self, name: str, lists: Column) -> None:
        backend, bounds, batch = lists.backend, self._bounds, self._framework.batch
        lengths = [backend.full(0, 1, pa.int32()), lists.lengths().fill_null(0)]
        offsets = backend.concat_columns(lengths).cumulative_sum()
        starts = offsets.take(backend.column(pa.array(bounds, pa.int32()))).to_list()
        whole = self._array(name, offsets)
        self._cuts[f"{name}__values"] = self._between(self._array(name, lists.elements()), starts)
        self._cuts[f"{name}__offsets"] = lambda first, last: (
            batch(whole[bounds[i] : bounds[i + 1] + 1] - starts[i]) for i in range(first, last)
        )

    def _between(self, whole: Any, bounds: Sequence[int]) -> _Cut:
        split = self._framework.split
        return lambda first, last: split(whole, bounds[first : last + 1])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __iter__(self) -> Iterator[Arrays]:
        for first in range(0, len(self), _BATCHES_AT_A_TIME):
            last = min(first + _BATCHES_AT_A_TIME, len(self))
            for arrays in zip(*(cut(first, last) for cut in self._cuts.values()), strict=True):
                yield dict(zip(self._cuts, arrays, strict=True))
