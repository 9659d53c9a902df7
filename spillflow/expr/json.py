"""Functions of JSON text. A GPU finds the scalars at a path, and the host parses all else."""

import functools
import json
import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pydantic_core
import sqlglot
from sqlglot import exp

from spillflow.backend import Column
from spillflow.backend.rows import run_numbers
from spillflow.core.errors import ConfigError, InputError
from spillflow.expr import host
from spillflow.expr.casts import convert, try_convert
from spillflow.expr.evaluator import (
    Evaluator,
    Node,
    abbreviated_sql,
    arguments,
    evaluates,
    function_name,
    refuse_arguments,
    to_sql,
)
from spillflow.expr.types import named_type

_is = pa.types
_TEXT = pa.string()
_WHY = "does not read or write JSON as DuckDB does"

Step = str | int | slice | tuple[str, int]
"""A key; an index; `slice(None)` for all elements and `slice(0)` for all members; or, in a JSON
pointer, a key that is an index where it meets an array."""
_ELEMENTS, _MEMBERS = slice(None), slice(0)
_STEP = re.compile(r'\."([^"]*)"|\.([^.\["]+)|\[(\*|#?-\d+|\d+)\]')


def is_json(node: Node) -> bool:
    """Whether SQL has the type JSON here, which is held as text."""
    node = node.unnest()
    if isinstance(node, exp.Cast):
        return bool(node.to.is_type("json"))
    if isinstance(node, exp.JSONExtract):
        path = node.expression
        return not (path.find(exp.JSONPathWildcard) or (path.is_string and "*" in path.name))
    built = exp.ParseJSON, exp.JSONObject, exp.JSONArray
    return isinstance(node, built) or function_name(node) == "to_json"


def _load(text: str) -> Any:
    try:
        return pydantic_core.from_json(text)
    except ValueError as error:
        shown = repr(text) if len(text) <= 60 else f"{text[:60]!r}..."
        raise InputError(
            f"The text {shown} is not JSON: {error}. `json_valid` finds such values."
        ) from None


def _is_valid(text: str) -> bool:
    try:
        _load(text)
    except InputError:
        return False
    return True


def _dump(value: Any) -> str:
    """JSON without spaces, with DuckDB's spelling of floats."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_dump(key)}:{_dump(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_dump, value)) + "]"
    if isinstance(value, float | Decimal) and math.isfinite(value):
        digits, size = repr(float(value)), abs(float(value))
        if "e" in digits and 1e-6 <= size < 1e21:
            return f"{Decimal(digits):f}" + ".0" * (size > 1)
        return re.sub(r"e\+?(-?)0*", r"e\1", digits)
    return json.dumps(value, ensure_ascii=False)


def _unquoted(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else _dump(value)


@functools.lru_cache(maxsize=1024)
def _parse_path(path: str | int) -> tuple[Step, ...]:
    if isinstance(path, int) or path[:1] not in ("$", "/", ""):
        return (path,)
    if path.startswith("/"):
        keys = (key.replace("~1", "/").replace("~0", "~") for key in path.split("/")[1:])
        return tuple((key, int(key)) if re.fullmatch("0|[1-9][0-9]*", key) else key for key in keys)
    steps: list[Step] = []
    position = 1
    while position < len(path):
        if (found := _STEP.match(path, position)) is None or found[2] == "**":
            raise ConfigError(f"{abbreviated_sql(path)} is no JSON path, such as `$.items[0].id`.")
        if found[3]:
            steps.append(_ELEMENTS if found[3] == "*" else int(found[3].lstrip("#")))
        else:
            steps.append(_MEMBERS if found[2] == "*" else found[2] or found[1])
        position = found.end()
    return tuple(steps)


def _path(scope: Evaluator, node: Node | None) -> tuple[Step, ...]:
    if node is None:
        return ()
    if not isinstance(node, exp.JSONPath):
        is_text = _is.is_string(scope.types([node])[0])
        return _parse_path(scope.constant(node, _TEXT if is_text else pa.int64()))
    steps: list[Step] = []
    for part in node.expressions[1:]:
        is_key = isinstance(part, exp.JSONPathKey)
        if isinstance(part.this, exp.JSONPathWildcard):
            steps.append(_MEMBERS if is_key else _ELEMENTS)
        elif is_key or (isinstance(part, exp.JSONPathSubscript) and type(part.this) is int):
            steps.append(part.this)
        else:
            raise ConfigError("A JSON path takes keys, indexes and `*`, as in `$.items[0].id`.")
    return tuple(steps)


def _follow(document: Any, steps: Iterable[Step]) -> list[Any]:
    """The values that a path leads to."""
    found = [document]
    for step in steps:
        found = [inner for value in found for inner in _within(value, step)]
    return found


def _within(value: Any, step: Step) -> Iterable[Any]:
    if isinstance(step, tuple):
        step = step[1] if isinstance(value, list) else step[0]
    if isinstance(value, dict):
        if isinstance(step, str):
            return (value[step],) if step in value else ()
        return value.values() if step == _MEMBERS else ()
    if not isinstance(value, list):
        return ()
    if isinstance(step, int):
        return (value[step],) if -len(value) <= step < len(value) else ()
    return value if step == _ELEMENTS else ()


def _at_path(
    scope: Evaluator,
    node: Node,
    present: Callable[[Any], Any],
    kind: pa.DataType,
    absent: Any = None,
) -> Column:
    """`present` of the value at a call's path, or a list of those if the path has a `*`."""
    subject, path = arguments(node, 1, 1)
    if path is not None and not scope.is_constant(path):
        return _at_paths(scope, subject, path, present, kind, absent)
    steps = _path(scope, path)
    if any(isinstance(step, slice) for step in steps):
        text = scope.typed(subject, _TEXT)
        return host.for_each_value(
            lambda each: list(map(present, _follow(_load(each), steps))), pa.list_(kind), text, _WHY
        )
    # `a -> 'b' ->> 'c'` parses its text once.
    while isinstance(inner := subject.unnest(), exp.JSONExtract) and is_json(inner):
        if absent is not None or not scope.is_constant(inner.expression):
            break
        subject, steps = inner.this, _path(scope, inner.expression) + steps
    text = scope.typed(subject, _TEXT)

    def on_host(texts: Column) -> Column:
        return host.for_each_value(
            lambda each: next(map(present, _follow(_load(each), steps)), absent), kind, texts, _WHY
        )

    extracts = present in (_dump, _unquoted)
    found = scope.text.json_scalars(text, steps, present is _unquoted) if extracts else None
    if found is None:
        return on_host(text)
    values, undecided = found
    if not undecided.sum():
        return values
    return on_host(text.filter(undecided)).take(run_numbers(undecided)).where(undecided, values)


def _at_paths(
    scope: Evaluator,
    subject: Node,
    path: Node,
    present: Callable[[Any], Any],
    kind: pa.DataType,
    absent: Any,
) -> Column:
    def one(text: str, own: str | int) -> Any:
        try:
            steps = _parse_path(own)
        except ConfigError as error:
            raise InputError(error.problem) from None
        if any(isinstance(step, slice) for step in steps):
            raise InputError(f"The JSON path `{own}` has a `*`, which only a constant may have.")
        return next(map(present, _follow(_load(text), steps)), absent)

    paths = scope.typed(path, _TEXT if _is.is_string(scope.types([path])[0]) else pa.int64())
    return host.for_each_row(one, kind, [scope.typed(subject, _TEXT), paths], _WHY)


@evaluates(exp.JSONExtract)
def _extract(scope: Evaluator, node: Node) -> Column:
    """`j -> path`, `json_extract(j, path)`: The JSON at a key, an index from 0, a path such as
    `'$.items[0].id'` or a pointer such as `'/items/0'`; null if there is none. A path with `[*]` or
    `.*` gives a list."""
    return _at_path(scope, node, _dump, _TEXT)


@evaluates(exp.JSONExtractScalar)
def _extract_text(scope: Evaluator, node: Node) -> Column:
    """`j ->> path`, `json_extract_string(j, path)`: The same, but a string loses its quotes, and
    JSON's null is null."""
    return _at_path(scope, node, _unquoted, _TEXT)


@evaluates("json_value")
def _scalar(scope: Evaluator, node: Node) -> Column:
    """`json_value(j, path)`: The JSON of a string, number or boolean, and otherwise null."""

    def present(value: Any) -> str | None:
        return _dump(value) if isinstance(value, str | int | float) else None

    return _at_path(scope, node, present, _TEXT)


@evaluates("json_exists")
def _exists(scope: Evaluator, node: Node) -> Column:
    """`json_exists(j, path)`"""
    return _at_path(scope, node, lambda _: True, pa.bool_(), absent=False)


@evaluates("json_array_length")
def _length(scope: Evaluator, node: Node) -> Column:
    """`json_array_length(j[, path])`: 0 for what is no array."""
    return _at_path(scope, node, lambda v: len(v) if isinstance(v, list) else 0, pa.int64())


@evaluates(exp.JSONKeys)
def _keys(scope: Evaluator, node: Node) -> Column:
    """`json_keys(j[, path])`: A list of an object's keys."""
    return _at_path(scope, node, lambda v: list(v) if isinstance(v, dict) else [], pa.list_(_TEXT))


@evaluates(exp.JSONType)
def _type(scope: Evaluator, node: Node) -> Column:
    """`json_type(j[, path])`: `OBJECT`, `ARRAY`, `VARCHAR`, `UBIGINT`, `BIGINT`, `DOUBLE`,
    `BOOLEAN` or `NULL`."""
    names = {dict: "OBJECT", list: "ARRAY", str: "VARCHAR", bool: "BOOLEAN", type(None): "NULL"}

    def name(value: Any) -> str:
        if type(value) is int and -(2**63) <= value < 2**64:
            return "BIGINT" if value < 0 else "UBIGINT"
        return names.get(type(value), "DOUBLE")

    return _at_path(scope, node, name, _TEXT)


@evaluates("json_valid")
def _valid(scope: Evaluator, node: Node) -> Column:
    """`json_valid(s)`: The other functions fail on text for which this is false."""
    return host.for_each_value(
        _is_valid, pa.bool_(), scope.typed(arguments(node, 1)[0], _TEXT), _WHY
    )


@evaluates(exp.ParseJSON)
def _minified(scope: Evaluator, node: Node) -> Column:
    """`json(s)`: The same JSON without spaces."""
    return _at_path(scope, node, _dump, _TEXT)


@evaluates("to_json")
def _to_json(scope: Evaluator, node: Node) -> Column:
    """`to_json(a)`: Any value as JSON. A struct is an object."""
    return _as_written(scope, arguments(node, 1)[0])


def _as_written(scope: Evaluator, node: Node) -> Column:
    return scope.value(node) if is_json(node) else _written(node, scope.value(node))


def _written(node: Node, values: Column) -> Column:
    def spelled(kind: pa.DataType) -> pa.DataType:
        if _is.is_nested(kind) or _is.is_binary(kind):
            raise ConfigError(f"{to_sql(node)} holds a map or a blob, which has no JSON.")
        return _TEXT if _is.is_temporal(kind) else kind

    return host.for_each_row(
        _dump, _TEXT, [convert(values, _with_leaves(values.type, spelled))], _WHY
    )


def as_json(scope: Evaluator, node: Node, tolerant: bool) -> Column:
    """A cast to JSON, which checks text and writes any other value."""
    values = scope.value(node)
    if not _is.is_string(values.type):
        return _written(node, values)
    checked = values.where(host.for_each_value(_is_valid, pa.bool_(), values, _WHY))
    if not tolerant and checked.null_count > values.null_count:
        _load(values.filter(checked.is_null() & values.is_valid()).slice(0, 1).to_list()[0])
    return checked


@evaluates(exp.JSONObject, exp.JSONArray)
def _built(scope: Evaluator, node: Node) -> Column:
    """`json_object('a', x, 'b', y)`, `json_array(x, y)`: The keys are constants."""
    refuse_arguments(node, "null_handling", "unique_keys", "return_type", "encoding")
    is_object = isinstance(node, exp.JSONObject)
    pieces = [scope.full("{" if is_object else "[", _TEXT)]
    for index, part in enumerate(node.expressions):
        if is_object and not isinstance(part, exp.JSONKeyValue):
            raise ConfigError(f"{to_sql(node)} needs a value for each key.")
        key = f"{_dump(scope.constant(part.this, _TEXT))}:" if is_object else ""
        value = _as_written(scope, part.expression if is_object else part)
        pieces += [scope.full("," * bool(index) + key, _TEXT), value.fill_null("null")]
    return scope.text.concat([*pieces, scope.full("}" if is_object else "]", _TEXT)])


@evaluates(exp.FromJson, "json_transform")
def _from_json(scope: Evaluator, node: Node) -> Column:
    """`from_json(j, '[{"id": "INT"}]')`: The lists and structs of that shape. What is absent or
    does not fit is null."""
    subject, shape = arguments(node, 2)
    try:
        to = _sql_type(_load(scope.constant(shape, _TEXT)))
    except (InputError, ValueError, sqlglot.errors.SqlglotError):
        problem = "should be JSON that has the names of types in place of values"
        raise ConfigError(f"In {to_sql(node)}, {to_sql(shape)} {problem}.") from None
    return try_convert(unpacked(scope.typed(subject, _TEXT), to, tolerant=True), named_type(to))


def _sql_type(shape: Any) -> Node:
    if isinstance(shape, list):
        (inner,) = shape
        return exp.DataType(this=exp.DType.ARRAY, expressions=[_sql_type(inner)])
    if not isinstance(shape, dict):
        return exp.DataType.build(str(shape), dialect="duckdb")
    fields = [exp.ColumnDef(this=exp.to_identifier(k), kind=_sql_type(v)) for k, v in shape.items()]
    return exp.DataType(this=exp.DType.STRUCT, expressions=fields)


def unpacked(text: Column, to: Node, tolerant: bool) -> Column:
    """JSON as the text, in lists and structs, from which a cast to the SQL type `to` starts."""

    def unpack(value: Any, kind: Node) -> Any:
        if value is None or not kind.is_type("array", "struct"):
            return _dump(value) if value is not None and kind.is_type("json") else _unquoted(value)
        if isinstance(value, list) and kind.is_type("array"):
            return [unpack(each, kind.expressions[0]) for each in value]
        if isinstance(value, dict) and kind.is_type("struct"):
            return {f.name: unpack(value.get(f.name), f.args["kind"]) for f in kind.expressions}
        if tolerant:
            return unpack({}, kind) if kind.is_type("struct") else None
        wanted = "array" if kind.is_type("array") else "object"
        raise InputError(f"The JSON {abbreviated_sql(_dump(value))} is no {wanted}.")

    kind = _with_leaves(named_type(to), lambda _: _TEXT)
    return host.for_each_value(lambda each: unpack(_load(each), to), kind, text, _WHY)


def _with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    if _is.is_list(kind):
        return pa.list_(_with_leaves(kind.value_type, change))
    if _is.is_struct(kind):
        return pa.struct([(each.name, _with_leaves(each.type, change)) for each in kind])
    return change(kind)
