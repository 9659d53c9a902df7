"""NVTabular's operators that are not simply Spillflow's."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa
from pydantic import Field

from spillflow import ops
from spillflow.api.nvtabular.schema import arrow_type, listed, standard_tags
from spillflow.backend import Column, Frame
from spillflow.core.errors import InputError
from spillflow.core.formats import schema_from_json
from spillflow.core.types import with_leaf_type
from spillflow.ops.base import Group, Selection, flatten_selection, split_extra
from spillflow.ops.graph import Node
from spillflow.ops.schema import PROVISIONAL, ColumnSchema
from spillflow.ops.udf import call_udf, numpy_backed, to_udf_frame, udf_result_column


class Categorify(ops.Categorify):
    """Spillflow's, whose vocabularies `fit` also writes to `<out_path>/categories/`."""

    ignored: ClassVar[Any] = tuple(name for name in ops.Categorify.ignored if name != "out_path")
    positional: ClassVar[Any] = ("freq_threshold", "out_path")

    out_path: str | None = Field(None, exclude=True)
    """By default the working directory."""

    def vocabulary_file(self, name: str, kind: str = "unique") -> str:
        """Where the vocabulary of that column or group is written."""
        file = f"{kind}.{name}.parquet".replace("/", "%2F")
        return os.path.join(self.out_path or "./", "categories", file)

    def refine(self, output: ColumnSchema, params: Mapping[str, Any]) -> ColumnSchema:
        name, properties = params["name"], {}
        for option in ("num_buckets", "freq_threshold", "max_size"):
            value = getattr(self, option)
            properties[option] = value.get(name) if isinstance(value, dict) else value
        refined = super().refine(output, params)
        return refined.with_properties({**properties, "cat_path": self.vocabulary_file(name)})


@dataclass(frozen=True)
class Selector:
    """The columns that an `Operator` was applied to."""

    names: list[str]

    @property
    def grouped_names(self) -> list[str]:
        """The same."""
        return self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


class Operator:
    """Subclass it with `transform`, which is called on each partition and must keep its rows."""

    def transform(self, col_selector: Any, df: Any) -> Any:
        """A frame with the output columns, given one with the selected ones and `dependencies`."""
        raise NotImplementedError(f"{type(self).__name__} should have a method `transform`.")

    def column_mapping(self, col_selector: Any) -> Mapping[str, Sequence[str]]:
        """Each output's name, and the columns whose tags it takes. By default the names stay."""
        named = self.output_column_names(col_selector)
        names = list(getattr(named, "names", named))
        return {name: [name] if name in col_selector.names else [] for name in names}

    def output_column_names(self, col_selector: Any) -> Any:
        """The outputs' names, as NVTabular's early releases asked for them."""
        return col_selector

    dependencies: Any = None
    """More columns for `transform` to see: names, or a node."""
    output_dtype: Any = None
    """The outputs' type. Without it, a pass over the data finds out."""
    output_tags: Any = ()
    """Tags for the outputs."""
    output_properties: Any = None
    """Properties for the outputs."""

    def __rrshift__(self, columns: Any) -> Node:
        return Node.of(columns) >> self

    def applied_to(self, columns: Node) -> Node:
        """The node for `columns >> self`."""
        needed: Any = self.dependencies() if callable(self.dependencies) else self.dependencies
        needed = needed if isinstance(needed, Node) else listed(needed)
        step = _Subclassed(
            f=self.transform,
            dependency=needed,
            tags=standard_tags(self.output_tags),
            properties=self.output_properties,
        )
        return step.applied_to(columns)


class _Subclassed(ops.LambdaOp):
    """The step for an `Operator`, whose bound `transform` is `f`."""

    overwrites = True

    @property
    def _own(self) -> Operator:
        method: Any = self.f
        operator: Operator = method.__self__
        return operator

    @property
    def title(self) -> str:
        """What a drawing calls it."""
        return type(self._own).__name__

    def groups(self, selection: Selection) -> list[Group]:
        return [tuple(flatten_selection(selection))]

    def _mapping(self, names: Sequence[str]) -> Mapping[str, Sequence[str]]:
        mapping: Callable[[Selector], Mapping[str, Sequence[str]]] = self._own.column_mapping
        return dict(call_udf(mapping, Selector(split_extra(names)[0])))

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        tags = {column.name: column.tags for column in columns}
        return [
            ColumnSchema(name, pa.null(), tags.get(next(iter(sources), ""), frozenset()))
            .tagged(*self.tags or ())
            .with_properties({PROVISIONAL: True})
            for name, sources in self._mapping(list(tags)).items()
        ]

    def _results(self, frame: Frame) -> dict[str, Column]:
        (own, extra), names = split_extra(frame.names), self._mapping(frame.names)
        backend = frame.backend
        if not frame.rows:
            return dict.fromkeys(names, backend.full(None, 0, pa.null()))
        visible = frame.select(own).columns | {n: frame[alias] for n, alias in extra.items()}
        lent = numpy_backed(to_udf_frame(Frame(backend, visible)))
        rows = lent[[]].copy()
        result = call_udf(self.f, Selector(own), lent)
        for name in names:
            if name not in getattr(result, "columns", ()):
                raise InputError(f"`{self.title}.transform` did not return the column `{name}`.")
        if not result.index.equals(rows.index) and result.index.sort_values().equals(rows.index):
            result = result.sort_index()
        return {name: udf_result_column(backend, self.f, result[name], rows) for name in names}

    def partial(self, frame: Frame) -> dict[str, pa.DataType]:
        if (dtype := self._own.output_dtype) is None:
            return super().partial(frame)
        found = super().partial(frame)
        return {name: with_leaf_type(kind, arrow_type(dtype)) for name, kind in found.items()}

    def apply(self, frame: Frame, state: ops.State) -> list[Column]:
        if self._own.output_dtype is None:
            return super().apply(frame, state)
        kinds = schema_from_json(state.params)
        return [c.cast(kinds.field(name).type) for name, c in self._results(frame).items()]
