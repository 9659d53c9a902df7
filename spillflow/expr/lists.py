"""Functions of lists."""

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column, Frame
from spillflow.backend.rows import POSITION, exact_keys, repeat_rows, run_starts
from spillflow.core.errors import ConfigError, InputError, suggest
from spillflow.core.types import is_number, type_name
from spillflow.expr import host, integers, intervals, maps
from spillflow.expr.casts import convert, try_convert
from spillflow.expr.comparisons import (
    element_type,
    facing_elements,
    list_argument,
    list_contains,
    not_distinct,
)
from spillflow.expr.elements import Lists, joined, listed
from spillflow.expr.evaluator import (
    PARAMETER,
    Evaluator,
    Node,
    arguments,
    evaluates,
    function_name,
    refuse_arguments,
    to_sql,
    wrong_type,
)
from spillflow.expr.macros import defined_as
from spillflow.expr.structs import field_of
from spillflow.expr.substrings import lengths, substring
from spillflow.expr.types import MOST_DIGITS, common_type, digits

_is = pa.types
_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()
_STATISTICS = ["sum", "avg", "min", "max", "count", "bool_and", "bool_or"]


def _lists(scope: Evaluator, node: Node) -> Lists:
    return Lists(list_argument(scope, node))


def _in_one_type(scope: Evaluator, nodes: list[Node]) -> list[Column]:
    columns, kind = [list_argument(scope, node) for node in nodes], pa.null()
    for node, column in zip(nodes, columns, strict=True):
        if (wider := common_type(kind, column.type)) is None:
            raise wrong_type(node, column, type_name(kind))
        kind = wider
    return [convert(column, kind) for column in columns]


def _keys(node: Node, lists: Lists) -> list[Column]:
    if _is.is_nested(lists.elements.type):
        raise ConfigError(
            f"{to_sql(node)} needs lists of plain values, and not of lists or structs."
        )
    return exact_keys(lists.elements)


@evaluates(exp.Array)
def _literal(scope: Evaluator, node: Node) -> Column:
    """`[a, b]`, `list_value(a, b)`: A list."""
    if not node.expressions:
        return scope.backend.lists(scope.full(0, POSITION), scope.backend.full(None, 0, pa.null()))
    return listed(scope.unified(node.expressions))


@evaluates(exp.Bracket, "list_extract", "list_element", "array_extract")
def _index(scope: Evaluator, node: Node) -> Column:
    """`list[n]`, `list_extract(list, n)`: From 1, or from the end if negative. Null past either
    end. Text gives a character."""
    subject, index = arguments(node, 2)
    if isinstance(index, exp.Slice):
        refuse_arguments(index, "step")
        return _sliced(scope, subject, index.this, index.expression)
    if maps.is_map(scope, subject):
        return maps.value_at(scope, subject, index)
    (kind,) = scope.types([subject])
    if _is.is_struct(kind) or (_is.is_null(kind) and index.is_string):
        return field_of(node, scope.value(subject), [scope.constant(index, _TEXT)])
    if _is.is_string(kind):
        return _sliced(scope, subject, index, index)
    return _lists(scope, subject).element(scope.typed(index, _INT))


@evaluates(exp.ArraySlice)
def _slice(scope: Evaluator, node: Node) -> Column:
    """`list[first:last]`, `list_slice(list, first, last)`: Both ends count. Also of text."""
    return _sliced(scope, *arguments(node, 3))


def _sliced(scope: Evaluator, subject: Node, first: Node, last: Node) -> Column:
    is_text = _is.is_string(scope.types([subject])[0])
    column = scope.value(subject) if is_text else list_argument(scope, subject)
    size = lengths(column) if is_text else column.lengths().cast(_INT)

    def stop_after(node: Node, default: int, less: int) -> Column:
        number = scope.typed(node, _INT) if node else scope.full(default, _INT)
        from_end = number.arithmetic("+", size).arithmetic("+", 1)
        place = (
            from_end.where(number.compare("<", 0), number).clip(less, None).arithmetic("-", less)
        )
        return size.where(place.compare(">", size), place).with_nulls_of(size)

    start, stop = stop_after(first, 1, 1), stop_after(last, -1, 0)
    if is_text:
        return substring(column, start, stop)
    return Lists(column).between(start.cast_unchecked(POSITION), stop.cast_unchecked(POSITION))


@evaluates(exp.ArrayContains)
def _contains(scope: Evaluator, node: Node) -> Column:
    """`list_contains(list, a)`"""
    return list_contains(scope, node.this, node.expression)


@evaluates(exp.ArrayPosition, "list_position", "list_indexof")
def _position(scope: Evaluator, node: Node) -> Column:
    """`list_position(list, a)`: From 1, and null if it is absent."""
    lists, elements, values = facing_elements(scope, *arguments(node, 2))
    return lists.first(lists.places, not_distinct(elements, values)).arithmetic("+", 1)


@evaluates(exp.ArrayConcat, "list_cat")
def _concat(scope: Evaluator, node: Node) -> Column:
    """`list_concat(a, b, ...)`: A null list adds nothing."""
    return joined(_in_one_type(scope, list(filter(None, arguments(node, 1, 999)))))


@evaluates(exp.ArrayAppend, exp.ArrayPrepend)
def _append(scope: Evaluator, node: Node) -> Column:
    """`list_append(list, a)`, `list_prepend(a, list)`"""
    lists = list_argument(scope, node.this)
    kind = element_type(scope, lists, node.expression)
    parts = [convert(lists, pa.list_(kind)), listed([scope.converted(node.expression, kind)])]
    return joined(parts if isinstance(node, exp.ArrayAppend) else parts[::-1])


def _order(node: Node, lists: Lists, descending: bool = False, nulls_first: bool = False) -> Column:
    keys, is_null = _keys(node, lists), lists.elements.is_null().cast(pa.int8())
    directions = [False, nulls_first, *[descending] * len(keys)]
    return lists.backend.sort_order([lists.owners, is_null, *keys], directions)


@evaluates(exp.ArraySort)
def _sort(scope: Evaluator, node: Node) -> Column:
    """`list_sort(list[, 'DESC'[, 'NULLS FIRST']])`, `list_reverse_sort(list)`"""
    refuse_arguments(node, "expression")
    lists, given = _lists(scope, node.this), node.args
    flags = [given.get("asc") == exp.false(), given.get("nulls_first") == exp.true()]
    return lists.column.with_elements(lists.elements.take(_order(node, lists, *flags)))


@evaluates(exp.ArrayReverse, "list_reverse")
def _reverse(scope: Evaluator, node: Node) -> Column:
    """`list_reverse(list)`"""
    lists = _lists(scope, arguments(node, 1)[0])
    lasts = lists.starts.arithmetic("+", lists.sizes).arithmetic("-", 1).take(lists.owners)
    return lists.column.with_elements(lists.elements.take(lasts.arithmetic("-", lists.places)))


def _is_first(node: Node, lists: Lists) -> Column:
    """For each element, whether it is not null, and no earlier one of its list equals it."""
    order = _order(node, lists)
    begins = run_starts([lists.owners, *(key.take(order) for key in _keys(node, lists))])
    return begins.take(lists.backend.numbers.inverse(order)) & lists.elements.is_valid()


@evaluates(exp.ArrayDistinct, "list_unique")
def _distinct(scope: Evaluator, node: Node) -> Column:
    """`list_distinct(list)`, `list_unique(list)`: The distinct values but null, in the order of
    their first places; and how many they are."""
    lists = _lists(scope, arguments(node, 1)[0])
    distinct = lists.only(_is_first(node, lists))
    return distinct if isinstance(node, exp.ArrayDistinct) else distinct.lengths().cast(_INT)


def _is_among(node: Node, lists: Lists, others: Lists) -> Column:
    """For each element, whether its row's other list has it. Null is in none."""
    known = Lists(others.only(_is_first(node, others)))
    if not len(known.elements) or not len(lists.elements):
        return lists.backend.full(False, len(lists.elements), pa.bool_())
    index = lists.backend.lookup([known.owners, *_keys(node, known)])
    return index.find([lists.owners, *_keys(node, lists)]).compare(">=", 0)


@evaluates(exp.ArrayOverlaps, exp.ArrayContainsAll, exp.ArrayIntersect, "list_has_all")
def _of_sets(scope: Evaluator, node: Node) -> Column:
    """`list_has_any(a, b)`, `list_has_all(a, b)`, `list_intersect(a, b)`: Null elements are
    skipped."""
    one, other = map(Lists, _in_one_type(scope, arguments(node, 2)))
    if isinstance(node, exp.ArrayIntersect):
        return one.only(_is_among(node, one, other) & _is_first(node, one))
    found = other.count(_is_among(node, other, one))
    if isinstance(node, exp.ArrayOverlaps):
        holds = found.compare(">", 0)
    else:
        holds = found.compare("==", other.count(other.elements.is_valid()))
    return holds.with_nulls_of(one.column).with_nulls_of(other.column)


@evaluates(exp.ArrayMin, exp.ArrayMax, "list_aggregate")
@evaluates(*(f"list_{name}" for name in _STATISTICS if name not in ("min", "max")))
def _statistic(scope: Evaluator, node: Node) -> Column:
    """`list_sum(list)`, `list_avg(list)`, `list_min(list)`, `list_max(list)`, `list_count(list)`,
    `list_bool_and(list)`, `list_bool_or(list)`, `list_aggregate(list, 'sum')`: Nulls are
    skipped."""
    which = function_name(node).removeprefix("list_").removeprefix("array")
    subject, *name = arguments(node, 2 if which == "aggregate" else 1)
    which = scope.constant(name[0], _TEXT).lower() if name else which
    if which not in _STATISTICS:
        raise ConfigError(f"{to_sql(node)} has no such aggregate. {suggest(which, _STATISTICS)}")
    lists = _lists(scope, subject)
    values, kind = lists.elements, lists.elements.type
    if which in ("count", "avg"):
        counts = lists.count(values.is_valid()).cast(_INT).with_nulls_of(lists.column)
        if which == "count":
            return counts
    elif which != "sum":
        if which.startswith("bool") and common_type(kind, pa.bool_()) != pa.bool_():
            raise wrong_type(subject, lists.column, "a list of bool")
        ordered = values.take(_order(node, lists, descending=which in ("max", "bool_or")))
        return ordered.take(lists.starts.where(lists.sizes.compare(">", 0)))
    if not (is_number(kind) or _is.is_null(kind)):
        raise wrong_type(subject, lists.column, "a list of numbers")
    rough = lists.aggregate(convert(values, _FLOAT), "sum")
    if which == "avg":
        return rough.arithmetic("/", counts.cast(_FLOAT))
    if _is.is_floating(kind) or _is.is_null(kind):
        return rough
    scale = digits(kind)[1]
    exact = lists.aggregate(convert(values, pa.decimal128(MOST_DIGITS, scale)), "sum")
    exact = exact.where(rough.function("abs").compare("<", 10.0 ** (MOST_DIGITS - scale)))
    if _is.is_integer(kind):
        exact = try_convert(exact, pa.uint64() if _is.is_unsigned_integer(kind) else _INT)
    return integers.checked(node, exact, rough)


@evaluates(exp.ArrayToString)
def _to_string(scope: Evaluator, node: Node) -> Column:
    """`array_to_string(list, separator)`: Nulls are skipped, and nothing but nulls gives null."""
    subject, separator = arguments(node, 2)
    lists = Lists(convert(list_argument(scope, subject), pa.list_(_TEXT)))
    present = lists.only(lists.elements.is_valid())
    if scope.is_constant(separator):
        text = scope.text.join(present, scope.constant(separator, _TEXT))
    else:
        columns = [scope.typed(separator, _TEXT), present]
        text = host.for_each_row(str.join, _TEXT, columns, why="joins only with a constant")
    return text.where(present.lengths().compare(">", 0) | lists.sizes.compare("==", 0))


@evaluates(exp.Flatten)
def _flatten(scope: Evaluator, node: Node) -> Column:
    """`flatten(list)`: The elements of a list's lists."""
    outer = _lists(scope, node.this)
    if _is.is_null(outer.elements.type):
        return outer.only(outer.elements.is_valid())
    if not _is.is_list(outer.elements.type):
        raise wrong_type(node.this, outer.column, "a list of lists")
    inner = Lists(outer.elements)
    sizes = outer.aggregate(inner.sizes, "sum").fill_null(0).cast_unchecked(POSITION)
    return scope.backend.lists(sizes.with_nulls_of(outer.column), inner.elements)


@evaluates(exp.Transform, exp.ArrayFilter)
def _with_lambda(scope: Evaluator, node: Node) -> Column:
    """`list_transform(list, lambda x: x + 1)`, `list_filter(list, lambda x, i: x > i)`: The second
    parameter is the element's place, from 1. The body may read the row's columns.
    `[x + 1 FOR x IN list IF x > 0]` is short for both."""
    function = node.expression
    if not isinstance(function, exp.Lambda) or not 1 <= len(function.expressions) <= 2:
        raise ConfigError(f"{to_sql(node)} needs a lambda of one or two parameters.")
    lists, body = _lists(scope, node.this), function.this
    frame: Frame = scope.frame.select(scope.inputs(body)).take(lists.owners)
    names = [PARAMETER + each.name for each in function.expressions]
    frame = frame.assign({names[0]: lists.elements})
    if len(names) > 1:
        frame = frame.assign({names[1]: lists.places.cast(_INT).arithmetic("+", 1)})
    inner = Evaluator(frame, body)
    if isinstance(node, exp.Transform):
        return lists.column.with_elements(inner.value(body))
    return lists.only(inner.typed(body, pa.bool_()).fill_null(False))


@evaluates(exp.Identifier)
def _parameter(scope: Evaluator, node: Node) -> Column:
    """`x`: Within a lambda, its parameter."""
    if PARAMETER + node.name not in scope.frame.columns:
        raise ConfigError(f"{to_sql(node)} is no parameter of a lambda around it.")
    return scope.frame[PARAMETER + node.name]


@evaluates(exp.GenerateSeries)
def _series(scope: Evaluator, node: Node) -> Column:
    """`generate_series(first, last[, step])`, `range(first, stop[, step])`: A list of integers, or
    with an interval as the step, of timestamps. `range` leaves out its end."""
    first, last, step = arguments(node, 2, 1)
    is_open = bool(node.args.get("is_end_exclusive"))
    if step is not None and intervals.is_interval(step):
        start, stop, size, restore = intervals.as_steps(scope, first, last, step)
    else:
        start, stop, size = scope.values([first, last, step or exp.Literal.number(1)], _INT)
        restore = None
    distance = integers.checked(node, integers.combine(stop, "-", start), stop, start)
    rises, falls = size.compare(">", 0), size.compare("<", 0)
    heads_there = (rises & distance.compare(">=", 0)) | (falls & distance.compare("<=", 0))
    divisor = size.where(heads_there & distance.compare("!=", -(2**63)), 1)
    ends_early = distance.arithmetic("%", divisor).compare("!=", 0)
    extra = ends_early.cast(_INT) if is_open else 1
    counts = distance.arithmetic("//", divisor).clip(None, 2**31).arithmetic("+", extra)
    counts = counts.where(heads_there, 0).with_nulls_of(distance).with_nulls_of(size)
    if not 0 <= (counts.min_max()[0] or 0) <= counts.sum() < 2**31:
        raise InputError(f"{to_sql(node)} gives more values than a partition holds.")
    owners, steps = repeat_rows(counts.fill_null(0).cast_unchecked(POSITION))
    values = steps.cast(_INT).arithmetic("*", size.take(owners)).arithmetic("+", start.take(owners))
    values = values if restore is None else restore(values, owners)
    return scope.backend.lists(counts.cast_unchecked(POSITION), values)


defined_as("list_first(list)", "list_extract(list, 1)")
defined_as("list_last(list)", "list_extract(list, -1)")
defined_as("array_pop_front(list)", "list_slice(list, 2, -1)")
defined_as("array_pop_back(list)", "list_slice(list, 1, len(list) - 1)")
