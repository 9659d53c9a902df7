"""Steps that call a user's function."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pyarrow as pa
from pydantic import Field, JsonValue, PrivateAttr

from spillflow.backend import Backend, Column, Frame
from spillflow.config.source_types import parse_type
from spillflow.core.errors import ConfigError, InputError, under_config_key
from spillflow.core.formats import schema_from_json, schema_to_json
from spillflow.core.types import type_name
from spillflow.engine.state import State
from spillflow.expr.casts import convert
from spillflow.ops.base import (
    FittedOperator,
    Group,
    Operator,
    Selection,
    flatten_selection,
    register,
    split_extra,
)
from spillflow.ops.modules import current_function, module_file
from spillflow.ops.options import Function, Names, TypeName
from spillflow.ops.schema import PROVISIONAL, ColumnSchema
from spillflow.ops.udf import call_udf, to_udf_frame, udf_result_column
from spillflow.sources.types import widen


def _as_type(name: str, column: Column, kind: pa.DataType) -> Column:
    try:
        return convert(column, kind)
    except (ConfigError, InputError) as error:
        problem = str(error).removesuffix(" TRY_CAST gives null for such values.")
        raise InputError(
            f"A function's result for `{name}` should be {type_name(kind)}. {problem}"
        ) from None


def _refuse_rounding(name: str, column: Column, fitted: pa.DataType) -> None:
    """pandas chooses a result's type by its values, so new rows may get fractions."""
    if pa.types.is_integer(fitted) and pa.types.is_floating(column.type):
        numbers = column.nan_to_null()
        if numbers.compare("!=", numbers.function("floor")).sum():
            raise InputError(
                f"A function gave integers for `{name}` when it was fitted, and now gives "
                "fractions. Set its `dtype` to a float type."
            )


@register
class LambdaOp(FittedOperator):
    """Calls `f(column)` or `f(column, frame)` for each column and partition; in Python only.

    They are cuDF objects on a GPU, and Arrow-backed pandas ones on a CPU. The function must treat
    each row on its own. `node >> function` is short for this operator.
    """

    op = "lambda"
    dependency_option = "dependency"
    applies_dependencies = True
    learns_from_values = False
    ignored = ("label",)
    positional = ("f", "dependency", "label", "dtype", "tags", "properties")

    f: Function
    """The function. Unless it can be imported, saving the workflow takes `allow_pickle`."""
    dependency: Names | None = None
    """More columns for `frame`, or a node. They are not output."""
    dtype: TypeName | None = None
    """The result's type. Without it, a pass over the data finds out."""
    tags: Names | None = None
    """Tags to add."""
    properties: dict[str, JsonValue] | None = None
    """Properties to add."""

    @property
    def is_fitted(self) -> bool:
        return self.dtype is None

    @property
    def _takes_frame(self) -> bool:
        try:
            parameters = inspect.signature(self.f).parameters.values()
        except ValueError:
            return False
        return (
            sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) > 1
        )

    def groups(self, selection: Selection) -> list[Group]:
        return (
            [tuple(flatten_selection(selection))]
            if self._takes_frame
            else super().groups(selection)
        )

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        own = set(split_extra([column.name for column in columns])[0])
        properties = {**(self.properties or {}), **({} if self.dtype else {PROVISIONAL: True})}
        return [
            ColumnSchema(c.name, parse_type(self.dtype) if self.dtype else pa.null(), c.tags)
            .tagged(*self.tags or ())
            .with_properties(properties)
            for c in columns
            if c.name in own
        ]

    def _results(self, frame: Frame) -> dict[str, Column]:
        own, extra = split_extra(frame.names)
        if not frame.rows:
            return dict.fromkeys(own, frame.backend.full(None, 0, pa.null()))
        visible = {name: frame[alias] for name, alias in extra.items()} | frame.select(own).columns
        results = {}
        for name in own:
            lent = to_udf_frame(Frame(frame.backend, visible))
            result = call_udf(self.f, lent[name], *[lent] * self._takes_frame)
            results[name] = udf_result_column(frame.backend, self.f, result, lent)
        return results

    def partial(self, frame: Frame) -> dict[str, pa.DataType]:
        results = self._results(frame).items()
        return {name: pa.null() if c.null_count == len(c) else c.type for name, c in results}

    def merge(self, partials: Sequence[dict[str, pa.DataType]]) -> dict[str, pa.DataType]:
        kinds = dict(partials[0])
        for name, kind in (item for each in partials[1:] for item in each.items()):
            if (wider := widen(kinds[name], kind)) is None:
                found = f"{type_name(kinds[name])} and {type_name(kind)}"
                raise InputError(f"The function gave both {found} for `{name}`. Set `dtype`.")
            kinds[name] = wider
        return kinds

    def finish(self, backend: Backend, columns: Sequence[ColumnSchema], merged: Any) -> State:
        return State(schema_to_json(pa.schema(merged)))

    def refine(self, output: ColumnSchema, params: Mapping[str, Any]) -> ColumnSchema:
        kind = schema_from_json(dict(params)).field(output.name).type
        return ColumnSchema(output.name, kind, output.tags, self.properties or {})

    def apply(self, frame: Frame, state: State) -> list[Column]:
        results = self._results(frame)
        if self.dtype:
            kinds = dict.fromkeys(results, parse_type(self.dtype))
        else:
            kinds = {field.name: field.type for field in schema_from_json(state.params)}
            for name, each in results.items():
                _refuse_rounding(name, each, kinds[name])
        return [_as_type(name, each, kinds[name]) for name, each in results.items()]


@register
class Python(Operator):
    """Calls an importable function on each partition. Only the pipeline file can have this step.

    The function is given the columns as a cuDF frame on a GPU, and an Arrow-backed pandas frame
    on a CPU. It returns a frame of the same rows, or one column if there is one output, and must
    treat each row on its own. Only the workers import it.
    """

    op = "python"
    takes_columns = "optional"
    extends = True
    overwrites = True

    function: Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")]
    """`module:function`. The module lies beside the pipeline file, or is installed."""
    outputs: dict[str, TypeName] | None = None
    """The columns that it returns, with their types; by default, those that it is given."""
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """More arguments for it."""

    _folder: str | None = PrivateAttr(None)

    def model_post_init(self, context: Any) -> None:
        self._folder = (context or {}).get("base")

    def files(self) -> list[str]:
        try:
            return list(filter(None, [module_file(self.function, self._folder)]))
        except ConfigError:
            return []

    def groups(self, selection: Selection) -> list[Group]:
        with under_config_key("function"):
            module_file(self.function, self._folder)
        return [tuple(flatten_selection(selection))]

    def output_columns(self, columns: Sequence[ColumnSchema]) -> list[ColumnSchema]:
        if self.outputs is None:
            return [column.holding(column.leaf_type) for column in columns]
        return [ColumnSchema(name, parse_type(kind)) for name, kind in self.outputs.items()]

    def apply(self, frame: Frame, state: State) -> list[Column]:
        outputs = self.output_columns([ColumnSchema(f.name, f.type) for f in frame.schema])
        if not frame.rows:
            return [frame.backend.full(None, 0, output.type) for output in outputs]
        function, lent = current_function(self.function, self._folder), to_udf_frame(frame)
        result = call_udf(function, lent, **self.kwargs)
        is_frame = hasattr(result, "columns")
        columns = []
        for output in outputs:
            if output.name not in (result.columns if is_frame else [outputs[0].name]):
                raise InputError(f"`{self.function}` did not return the column `{output.name}`.")
            values = result[output.name] if is_frame else result
            column = udf_result_column(frame.backend, function, values, lent)
            columns.append(_as_type(output.name, column, output.type))
        return columns
