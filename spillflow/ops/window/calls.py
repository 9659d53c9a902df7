"""Reading the SQL of a window call."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

from sqlglot import exp

from spillflow.backend import Frame, get_backend
from spillflow.backend.column import Comparison
from spillflow.core.errors import ConfigError
from spillflow.expr import Expression, parse
from spillflow.expr.evaluator import Node, abbreviated_sql, to_sql
from spillflow.ops.window import aggregates, functions
from spillflow.ops.window.frames import CURRENT, FIRST, LAST, Bound, WindowFrame
from spillflow.ops.window.functions import Function, Pick, Ranking
from spillflow.ops.window.rows import Ordering, SortKey

_WHOLE = WindowFrame("rows", FIRST, LAST)
_SYNONYMS = {
    "rank_dense": "dense_rank",
    "mean": "avg",
    "count_star": "count",
    "stddev": "stddev_samp",
    "variance": "var_samp",
    "variance_pop": "var_pop",
    "logical_and": "bool_and",
    "logical_or": "bool_or",
    "percentile_cont": "quantile_cont",
    "percentile_disc": "quantile_disc",
    "quantile": "quantile_disc",
    "arbitrary": "first",
    "array_agg": "list",
    "group_concat": "string_agg",
}
_RANKINGS = {
    each.__name__: each
    for each in (
        functions.row_number,
        functions.rank,
        functions.dense_rank,
        functions.percent_rank,
        functions.cume_dist,
    )
}


@dataclass(frozen=True)
class Call:
    """One window call. `inputs` are the row-wise expressions that it needs, by column name.

    `values` are those of them that it needs for more than PARTITION BY. With `any_order`, the
    result is the same however a partition is sorted.
    """

    text: str
    function: Function
    ordering: Ordering
    inputs: Mapping[str, Expression]
    values: Collection[str]
    any_order: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_call, (self.text,)


@functools.lru_cache(maxsize=1024)
def parse_call(text: str) -> Call:
    """Raises `ConfigError` unless `text` is one window call that can be computed."""
    tree = parse(text).tree.unnest()
    if not isinstance(tree, exp.Window):
        raise ConfigError(
            f"{abbreviated_sql(text)} should be one window call, such as `sum(x) OVER ()`."
        )
    try:
        reader = _Reader(tree)
        function = reader.function()
    except ConfigError as error:
        raise refusal(text, error) from None
    any_order = reader.frame.is_whole_partition and isinstance(
        function, aggregates.Additive | aggregates.Moment
    )
    return Call(
        text, function, reader.ordering, reader.keys | reader.inputs, list(reader.inputs), any_order
    )


def refusal(text: str, error: ConfigError) -> ConfigError:
    """`error`, with the call that it is about."""
    return ConfigError(f"{abbreviated_sql(text)} cannot be computed. {error.problem}")


def _constant(node: Node) -> Any:
    if node.find(exp.Column):
        raise ConfigError(f"{to_sql(node)} should be a constant.")
    (value,) = Expression(node.copy()).evaluate(Frame(get_backend("cpu"), {}, 1)).to_list()
    if value is None:
        raise ConfigError(f"{to_sql(node)} should not be null.")
    return value


def _whole_number(node: Node, least: int | None = None) -> int:
    value = _constant(node)
    if type(value) is not int or (least is not None and value < least):
        limit = "" if least is None else f" of at least {least}"
        raise ConfigError(f"{to_sql(node)} should be a whole number{limit}.")
    return value


class _Reader:
    """Takes a call apart, and collects the expressions that its parts need."""

    def __init__(self, window: Node) -> None:
        if window.args.get("alias"):
            raise ConfigError("Write out the named window.")
        if any(each is not window for each in window.find_all(exp.Window)):
            raise ConfigError("A window call may not be inside another.")
        self.inputs: dict[str, Expression] = {}
        self._filter: Node | None = None
        self._ignores_nulls = self._distinct = self._reversed = False
        self._name, self._arguments = self._unwrap(window.this)
        partition = sorted({self._input(key) for key in window.args.get("partition_by") or ()})
        self.keys, self.inputs = self.inputs, {}
        terms = window.args["order"].expressions if window.args.get("order") else ()
        order = (
            SortKey(self._input(t.this), bool(t.args.get("desc")), bool(t.args.get("nulls_first")))
            for t in terms
        )
        self.ordering = Ordering(tuple(partition), tuple(order))
        self.frame = self._frame(window.args.get("spec"))

    def _input(self, node: Node) -> str:
        expression = Expression(node.unnest().copy())
        self.inputs[name := f"`{expression.text}`"] = expression
        return name

    def _unwrap(self, node: Node) -> tuple[str, list[Node]]:
        leading = []
        while isinstance(node, exp.Filter | exp.IgnoreNulls | exp.RespectNulls | exp.WithinGroup):
            if isinstance(node, exp.Filter):
                self._filter = node.expression.this
            elif isinstance(node, exp.WithinGroup):
                leading = [term.this for term in node.expression.expressions]
                self._reversed = bool(node.expression.expressions[0].args.get("desc"))
            self._ignores_nulls |= isinstance(node, exp.IgnoreNulls)
            node = node.this
        if not isinstance(node, exp.Func):
            raise ConfigError(f"{to_sql(node)} is not a function.")
        name = (node.name if isinstance(node, exp.Anonymous) else node.sql_name()).lower()
        name += "_null" if node.args.get("include_nulls") else ""
        given = [part for key in node.arg_types for part in _nodes(node.args.get(key))]
        given = list(node.expressions) if isinstance(node, exp.Anonymous) else given
        if given and isinstance(given[0], exp.Distinct):
            self._distinct, given = True, [*given[0].expressions, *given[1:]]
        if any(isinstance(each, exp.Order) for each in given):
            raise ConfigError("Put the ORDER BY in the OVER clause, and not among the arguments.")
        return _SYNONYMS.get(name, name), [*leading, *given]

    def _frame(self, spec: Node) -> WindowFrame:
        frame = WindowFrame()
        if spec is not None:
            unit: Any = spec.args["kind"].lower()
            exclude: Any = spec.text("exclude").lower() or "no others"
            start, end = (self._bound(spec, unit, which) for which in ("start", "end"))
            if start == LAST or end == FIRST or start.side > end.side:
                raise ConfigError("Its frame ends before it starts.")
            frame = WindowFrame(unit, start, end, exclude)
        if not self.ordering.order and frame.unit != "rows":
            start = FIRST if frame.start == CURRENT else frame.start
            return replace(frame, start=start, end=LAST if frame.end == CURRENT else frame.end)
        return frame

    def _bound(self, spec: Node, unit: str, which: str) -> Bound:
        offset, side = spec.args.get(which), spec.text(f"{which}_side").lower()
        if not side:
            if isinstance(offset, exp.Expr) or (offset or "").upper() == "UNBOUNDED":
                raise ConfigError("A frame's bound needs PRECEDING or FOLLOWING.")
            return CURRENT
        sign = -1 if side == "preceding" else 1
        if isinstance(offset, str):
            return Bound(sign)
        if unit != "range":
            return Bound(sign, _whole_number(offset, 0))
        if len(self.ordering.order) != 1:
            raise ConfigError("A RANGE with a distance needs exactly one term in ORDER BY.")
        offset = offset.unnest()
        if offset.is_string:
            offset = parse(f"INTERVAL {offset.sql(dialect='duckdb')}").tree
        is_interval = isinstance(offset, exp.Interval)
        if str(_constant(offset.this if is_interval else offset)).lstrip().startswith("-"):
            raise ConfigError(f"{to_sql(offset)} should not be negative.")
        return Bound(sign, offset if is_interval else exp.paren(offset))

    def function(self) -> Function:
        """What computes the call. It may set another order, in place of one that has no effect."""
        name = self._name
        if name not in _BUILDERS:
            raise ConfigError(f"The window functions are {', '.join(sorted(_BUILDERS))}.")
        build, fewest, most = _BUILDERS[name]
        if not fewest <= len(self._arguments) <= most:
            count = fewest if fewest == most else f"{fewest} to {most}"
            raise ConfigError(f"`{name}` takes {count} argument{'s' * (count != 1)}.")
        if self._distinct and name not in ("count", "min", "max", "bool_and", "bool_or"):
            raise ConfigError(f"`{name}` does not take DISTINCT in a window.")
        return build(self)

    def _filtered(self, node: Node) -> str:
        """An aggregate's argument, which is null in the rows that FILTER leaves out."""
        if self._filter is not None:
            node = exp.Case(ifs=[exp.If(this=self._filter.copy(), true=node.copy())])
        return self._input(node)

    def _order_by(self, value: str, descending: bool = False, nulls_first: bool = False) -> None:
        self.ordering = replace(self.ordering, order=(SortKey(value, descending, nulls_first),))

    def _of_values(self, statistic: str, value: str, fraction: float = 0.5) -> Function:
        """Each row gets a list of its frame's values, so a frame that grows would cost too much."""
        if self.frame.start.is_unbounded != self.frame.end.is_unbounded:
            raise ConfigError(
                "Its frame must be the whole partition, or bounded at both ends: leave out ORDER "
                "BY, or add a frame such as `ROWS 30 PRECEDING`."
            )
        if self._reversed or self.frame.start.is_unbounded:
            raise ConfigError("It takes neither DESC over a moving frame, nor EXCLUDE without one.")
        known = self._input(exp.paren(self.inputs[value].tree).is_(exp.null()).not_())
        return aggregates.OfValues(self.frame, value, known, None, statistic, fraction)

    def ranking(self) -> Function:
        if self._filter is not None or self._ignores_nulls:
            raise ConfigError(f"`{self._name}` takes neither FILTER nor IGNORE NULLS.")
        if self._name == "ntile":
            return Ranking(partial(functions.ntile, _whole_number(self._arguments[0], 1)))
        return Ranking(_RANKINGS[self._name])

    def _pick(self, frame: WindowFrame, number: int, default: Node | None = None) -> Function:
        value = self._arguments[0]
        tests = [] if self._filter is None else [self._filter]
        if self._ignores_nulls or self._name == "any_value":
            tests.append(exp.paren(value).is_(exp.null()).not_())
        eligible = self._input(exp.and_(*tests)) if tests else None
        fallback = None if default is None else self._input(default)
        return Pick(frame, number, self._input(value), eligible, fallback)

    def neighbour(self) -> Function:
        if self._filter is not None:
            raise ConfigError(f"`{self._name}` takes no FILTER.")
        _, offset, default = [*self._arguments, None, None][:3]
        ahead = (1 if offset is None else _whole_number(offset)) * (
            -1 if self._name == "lag" else 1
        )
        if not ahead:
            self._ignores_nulls = False
            return self._pick(WindowFrame("rows", CURRENT, CURRENT), 1)
        ends = (Bound(1, 1), LAST) if ahead > 0 else (FIRST, Bound(-1, 1))
        return self._pick(WindowFrame("rows", *ends), ahead, default)

    def framed_value(self) -> Function:
        if self._name == "nth_value":
            return self._pick(self.frame, _whole_number(self._arguments[1], 1))
        return self._pick(self.frame, -1 if self._name.startswith("last") else 1)

    def count(self) -> Function:
        counts_rows = not self._arguments or isinstance(self._arguments[0], exp.Star)
        value = self._filtered(exp.true() if counts_rows else self._arguments[0])
        if not self._distinct:
            return aggregates.Count(self.frame, value)
        if not self.frame.is_whole_partition:
            return self._of_values("count", value)
        self._order_by(value, nulls_first=True)
        return Ranking(functions.distinct_values)

    def total(self) -> Function:
        kind = aggregates.Mean if self._name == "avg" else aggregates.Sum
        value = self._arguments[0]
        value = exp.cast(value, "BOOLEAN") if self._name == "count_if" else value
        return kind(self.frame, self._filtered(value))

    def truth(self) -> Function:
        value = self._filtered(self._arguments[0])
        return aggregates.Truth(self.frame, value, self._name == "bool_or")

    def extreme(self) -> Function:
        value, key = self._filtered(self._arguments[0]), self._filtered(self._arguments[-1])
        better: Comparison = ">" if "max" in self._name else "<"
        return aggregates.Extreme(self.frame, value, key, better, self._name.endswith("null"))

    def moment(self) -> Function:
        value, other = [*map(self._filtered, self._arguments), None][:2]
        assert value is not None
        return aggregates.Moment(self.frame, value, other, self._name)

    def collection(self) -> Function:
        value, separator = self._arguments[0], None
        tests = [] if self._filter is None else [self._filter]
        if self._name == "string_agg":
            separator = str(_constant(self._arguments[1])) if self._arguments[1:] else ","
            value = exp.cast(value, "TEXT")
        if self._name == "string_agg" or self._ignores_nulls:
            tests.append(exp.paren(value).is_(exp.null()).not_())
        eligible = self._input(exp.and_(*tests) if tests else exp.true())
        return aggregates.Collect(self.frame, self._input(value), eligible, separator)

    def quantile(self) -> Function:
        value = self._filtered(self._arguments[0])
        fraction = 0.5 if self._name == "median" else _constant(self._arguments[1])
        if isinstance(fraction, str | list | bool) or not 0 <= fraction <= 1:
            raise ConfigError(f"{to_sql(self._arguments[1])} should be a number from 0 to 1.")
        if not self.frame.is_whole_partition:
            statistic = "quantile_cont" if self._name == "median" else self._name
            return self._of_values(statistic, value, float(fraction))
        self._order_by(value, descending=self._reversed)
        exact = Fraction(str(fraction)).limit_denominator(10**9)
        return aggregates.Quantile(_WHOLE, value, exact, self._name != "quantile_disc")


def _nodes(argument: Any) -> list[Node]:
    listed = argument if isinstance(argument, list) else [argument]
    return [each for each in listed if isinstance(each, exp.Expr)]


_BUILDERS: dict[str, tuple[Callable[[_Reader], Function], int, int]] = {
    name: (build, fewest, most)
    for names, build, fewest, most in [
        (" ".join(_RANKINGS), _Reader.ranking, 0, 0),
        ("ntile", _Reader.ranking, 1, 1),
        ("lag lead", _Reader.neighbour, 1, 3),
        ("first_value last_value first last any_value", _Reader.framed_value, 1, 1),
        ("nth_value", _Reader.framed_value, 2, 2),
        ("count", _Reader.count, 0, 1),
        ("sum avg count_if", _Reader.total, 1, 1),
        ("bool_and bool_or", _Reader.truth, 1, 1),
        ("min max", _Reader.extreme, 1, 1),
        ("arg_min arg_max arg_min_null arg_max_null", _Reader.extreme, 2, 2),
        ("var_samp var_pop stddev_samp stddev_pop", _Reader.moment, 1, 1),
        ("covar_samp covar_pop corr", _Reader.moment, 2, 2),
        ("list", _Reader.collection, 1, 1),
        ("string_agg", _Reader.collection, 1, 2),
        ("median", _Reader.quantile, 1, 1),
        ("quantile_cont quantile_disc", _Reader.quantile, 2, 2),
    ]
    for name in names.split()
}
"""By name: what builds the function, and the fewest and most arguments that it takes."""
