"""SQL's aggregate functions, each as an expression over a few basic measures."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
from sqlglot import exp

from spillflow.core.errors import ConfigError
from spillflow.expr import Expression, parse
from spillflow.expr.evaluator import Node, fold_constant, to_sql
from spillflow.expr.expression import quoted
from spillflow.ops.aggregation.reducers import Measure
from spillflow.ops.conditions import all_of, order_terms, without_parentheses
from spillflow.ops.partial_aggregates import PAIRED

_MODIFIERS = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup)
_BASIC: dict[type | str, str] = {
    exp.Sum: "sum",
    exp.Avg: "mean",
    "mean": "mean",
    exp.Min: "min",
    exp.Max: "max",
    exp.Variance: "var",
    exp.Stddev: "std",
    exp.StddevSamp: "std",
    exp.Median: "quantile_cont",
    exp.Mode: "mode",
}
_QUANTILES: dict[type | str, str] = {
    exp.PercentileCont: "quantile_cont",
    **dict.fromkeys((exp.PercentileDisc, exp.Quantile, exp.ApproxQuantile), "quantile_disc"),
}
_WITHIN_GROUP_ARGUMENTS: dict[type, int] = {
    exp.Mode: 0,
    exp.PercentileCont: 1,
    exp.PercentileDisc: 1,
}
_POPULATION = "CASE WHEN {n} = 1 THEN 0 ELSE {sample} * ({n} - 1) / {n} END"
_SUM_OF_SQUARES = "CASE WHEN {n} = 1 THEN 0 ELSE {sample} * ({n} - 1) END"
# Over the rows in which both arguments have a value. DuckDB's first argument is the dependent one.
_OF_PAIRS: dict[type | str, str] = {
    exp.CovarSamp: "{covar}",
    exp.CovarPop: _POPULATION.replace("{sample}", "{covar}"),
    exp.Corr: "if({n} = 1, 'nan'::DOUBLE, {covar} / sqrt({var_y}) / sqrt({var_x}))",
    exp.RegrSlope: "if({n} = 1, 'nan'::DOUBLE, {covar} / {var_x})",
    exp.RegrIntercept: "{mean_y} - {mean_x} * {covar} / nullif({var_x}, 0)",
    exp.RegrR2: (
        "CASE WHEN {var_x} > 0 THEN coalesce({covar} ** 2 / {var_x} / nullif({var_y}, 0), 1) END"
    ),
    exp.RegrSxx: _SUM_OF_SQUARES.replace("{sample}", "{var_x}"),
    exp.RegrSxy: _SUM_OF_SQUARES.replace("{sample}", "{covar}"),
    exp.RegrSyy: _SUM_OF_SQUARES.replace("{sample}", "{var_y}"),
    exp.RegrCount: "{n}",
    exp.RegrAvgx: "{mean_x}",
    exp.RegrAvgy: "{mean_y}",
}


@dataclass(frozen=True)
class _Call:
    """An aggregate call without its modifiers, and what they said."""

    whole: Node
    function: Node
    arguments: Sequence[Node]
    distinct: bool
    order: Sequence[Node]
    where: Sequence[Node]

    @classmethod
    def of(cls, whole: Node) -> "_Call":
        node, where, order, skips_nulls = whole, [], [], False
        while isinstance(node, _MODIFIERS):
            if isinstance(node, exp.Filter):
                where.append(node.expression.this)
            elif isinstance(node, exp.WithinGroup):
                order = node.expression.expressions
            skips_nulls |= isinstance(node, exp.IgnoreNulls)
            node = node.this
        own = node.expressions if isinstance(node, exp.Anonymous) else node.iter_expressions()
        arguments, distinct = [], False
        for each in own:
            if isinstance(each, exp.Order):
                each, order = each.this, each.expressions
            distinct |= isinstance(each, exp.Distinct)
            arguments += each.expressions if isinstance(each, exp.Distinct) else [each]
        arguments = [each for each in arguments if each is not None]
        if order and len(arguments) == _WITHIN_GROUP_ARGUMENTS.get(type(node)):
            arguments.insert(0, order[0].this)
        if skips_nulls and arguments:
            where.append(_is_not_null(arguments[0]))
        return cls(whole, node, arguments, distinct, order, where)

    def take(self, count: int) -> Sequence[Node]:
        if len(self.arguments) != count:
            number = "one argument" if count == 1 else f"{count} arguments"
            raise ConfigError(f"{to_sql(self.whole)} should have {number}.")
        return self.arguments

    def only(self, *conditions: Node) -> "_Call":
        return dataclasses.replace(self, where=[*self.where, *conditions])


def _is_not_null(node: Node) -> Node:
    return exp.Not(this=exp.Paren(this=_is_null(node)))


def _is_null(node: Node) -> Node:
    return exp.Is(this=exp.Paren(this=node.copy()), expression=exp.Null())


def _kind(node: Node) -> type | str:
    return node.name.lower() if isinstance(node, exp.Anonymous) else type(node)


def _function(node: Node) -> Node:
    while isinstance(node, _MODIFIERS):
        node = node.this
    return node


def is_aggregate(node: Node) -> bool:
    """Whether the node is an aggregate call, with any FILTER, that is not a window's function."""
    inner = _function(node)
    if not (isinstance(inner, exp.AggFunc) or _kind(inner) in _HANDLERS):
        return False
    while isinstance(node.parent, _MODIFIERS) and node.arg_key == "this":
        node = node.parent
    return not (isinstance(node.parent, exp.Window) and node.arg_key == "this")


def is_count(call: Node) -> bool:
    """Whether an aggregate of no rows is 0, and not null."""
    return _HANDLERS.get(_kind(_function(call))) is _count or isinstance(
        _function(call), exp.RegrCount
    )


@dataclass
class AggregateCalls:
    """Collects the `measures` of some expressions, and the row-wise `arguments` of those."""

    measures: dict[str, Measure] = field(default_factory=dict)
    arguments: dict[str, Expression] = field(default_factory=dict)

    def split(self, expression: Expression) -> Expression:
        """The expression over columns that hold the measures."""

        def replace(node: Node) -> Node:
            if isinstance(node, exp.Window):
                raise ConfigError(f"{to_sql(node)} is a window. Compute it in a `derive` step.")
            if not is_aggregate(node):
                return node
            call = _Call.of(node)
            if (handler := _HANDLERS.get(_kind(call.function))) is None:
                raise ConfigError(f"{to_sql(node)} is not among the aggregates that Spillflow has.")
            return exp.Paren(this=parse(handler(self, call)).tree.copy())

        return Expression(expression.tree.transform(replace))

    def _argument(self, node: Node, name: str | None = None) -> str:
        if inner := next(filter(is_aggregate, node.walk()), None):
            raise ConfigError(f"{to_sql(inner)} is inside another aggregate.")
        expression = Expression(without_parentheses(node).copy())
        name = name or f"({expression.text})"
        self.arguments[name] = expression
        return name

    def _measure(self, measure: Measure) -> str:
        """The SQL for its column."""
        names = {each: name for name, each in self.measures.items()}
        name = names.get(measure, f"{measure.function}{measure.value} #{len(names) + 1}")
        self.measures[name] = measure
        return quoted(name)

    def of_values(self, function: str, value: Node, call: _Call, fraction: float = 0.5) -> str:
        """A measure that skips nulls, so that a row which is filtered out can be one."""
        name = self._argument(_masked(value, call))
        is_sorted = function.startswith(("quantile", "mode")) and call.order
        descends = is_sorted and call.order[0].args.get("desc")
        order = ((name, True),) if descends else ()
        return self._measure(Measure(function, name, call.distinct, order, None, fraction))

    def of_rows(self, function: str, value: Node, call: _Call) -> str:
        """A measure that follows the rows' order."""
        order = []
        for each in call.order:
            if each.args.get("nulls_first"):
                order.append((self._argument(_is_null(each.this)), True))
            order.append((self._argument(each.this), bool(each.args.get("desc"))))
        where = None
        if call.where:
            holds = exp.Coalesce(this=exp.Paren(this=all_of(call.where)), expressions=[exp.false()])
            where = self._argument(holds)
        return self._measure(
            Measure(function, self._argument(value), call.distinct, tuple(order), where)
        )

    def covariance(self, y: Node, x: Node, call: _Call) -> str:
        """The sample covariance. `call` must filter out the rows in which either is null."""
        name = f"({Expression(_masked(y, call)).text}, {Expression(x.copy()).text})"
        self._argument(_masked(x, call), name + PAIRED)
        return self._measure(Measure("covar", self._argument(_masked(y, call), name)))


def _masked(value: Node, call: _Call) -> Node:
    if not call.where:
        return value
    return exp.Case(ifs=[exp.If(this=all_of(call.where), true=value.copy())])


def _basic(calls: AggregateCalls, call: _Call) -> str:
    if isinstance(call.function, exp.Min | exp.Max) and len(call.arguments) == 2:
        value, count = call.arguments
        return _top(calls, call, value, value, count)
    (value,) = call.take(1)
    return calls.of_values(_BASIC[_kind(call.function)], value, call)


def _count(calls: AggregateCalls, call: _Call) -> str:
    if isinstance(call.function, exp.ApproxDistinct):
        call = dataclasses.replace(call, distinct=True)
    if not call.distinct and all(isinstance(each, exp.Star) for each in call.arguments):
        return calls.of_values("count", exp.true(), call)
    if len(call.arguments) != 1:
        raise ConfigError(f"{to_sql(call.whole)} should count one expression.")
    return calls.of_values("count", call.arguments[0].transform(_row_as_struct), call)


def _row_as_struct(node: Node) -> Node:
    if not isinstance(node, exp.Tuple):
        return node
    named = enumerate(node.expressions)
    return exp.Struct(
        expressions=[
            exp.PropertyEQ(this=exp.to_identifier(f"v{i}"), expression=each) for i, each in named
        ]
    )


def _of_truth(calls: AggregateCalls, call: _Call) -> str:
    (value,) = call.take(1)
    flag = exp.cast(exp.cast(value.copy(), "boolean"), "tinyint")
    if isinstance(call.function, exp.CountIf):
        return calls.of_values("sum", flag, call)
    which = "max" if isinstance(call.function, exp.LogicalOr) else "min"
    return f"{calls.of_values(which, flag, call)} = 1"


def _of_population(calls: AggregateCalls, call: _Call) -> str:
    (value,) = call.take(1)
    n, sample = (calls.of_values(each, value, call) for each in ("count", "var"))
    variance = _POPULATION.format(n=n, sample=sample)
    return variance if isinstance(call.function, exp.VariancePop) else f"sqrt({variance})"


def _of_pairs(calls: AggregateCalls, call: _Call) -> str:
    y, x = call.take(2)
    if call.distinct:
        raise ConfigError(f"{to_sql(call.whole)} cannot take DISTINCT.")
    call, template = call.only(_is_not_null(x), _is_not_null(y)), _OF_PAIRS[_kind(call.function)]
    wanted = {"n": ("count", y)}
    wanted |= {f"{f}_{n}": (f, v) for f in ("var", "mean") for n, v in (("x", x), ("y", y))}
    parts = {k: calls.of_values(*v, call) for k, v in wanted.items() if f"{{{k}}}" in template}
    covar = calls.covariance(y, x, call) if "{covar}" in template else ""
    return template.format(covar=covar, **parts)


def _geometric_mean(calls: AggregateCalls, call: _Call) -> str:
    (value,) = call.take(1)
    return f"exp({calls.of_values('mean', exp.Ln(this=value.copy()), call)})"


def _weighted_mean(calls: AggregateCalls, call: _Call) -> str:
    value, weight = map(exp.paren, call.take(2))
    if call.distinct:
        raise ConfigError(f"{to_sql(call.whole)} cannot take DISTINCT.")
    total = calls.of_values("sum", value * weight, call)
    return f"{total} / {calls.of_values('sum', weight, call.only(_is_not_null(value)))}"


def _shape(calls: AggregateCalls, call: _Call) -> str:
    """Skewness or excess kurtosis, each corrected for a sample, from the means of powers."""
    value = exp.cast(call.take(1)[0].copy(), "double")
    n, var = (calls.of_values(each, value, call) for each in ("count", "var"))
    if call.distinct:
        raise ConfigError(f"{to_sql(call.whole)} cannot take DISTINCT.")

    def mean(power: int) -> str:
        raised = exp.Pow(this=value.copy(), expression=exp.Literal.number(power))
        return calls.of_values("mean", raised, call)

    n, m, spread = f"{n}::DOUBLE", mean(1), f"nullif({var} * ({n} - 1) / {n}, 0)"
    if isinstance(call.function, exp.Skewness):
        third = f"({mean(3)} - 3 * {m} * {mean(2)} + 2 * {m} ** 3) / {spread} ** 1.5"
        return f"CASE WHEN {n} > 2 THEN sqrt({n} * ({n} - 1)) / ({n} - 2) * {third} END"
    fourth = f"{mean(4)} - 4 * {m} * {mean(3)} + 6 * {m} ** 2 * {mean(2)} - 3 * {m} ** 4"
    excess = f"({n} + 1) * ({fourth}) / {spread} ** 2 - 3 * ({n} - 1)"
    return f"CASE WHEN {n} > 3 THEN ({n} - 1) * ({excess}) / ({n} - 2) / ({n} - 3) END"


def _quantile(calls: AggregateCalls, call: _Call) -> str:
    value, fractions = call.take(2)

    def one(node: Node) -> str:
        fraction = None if node.find(exp.Column) else fold_constant(node, pa.float64()).to_list()[0]
        if fraction is None or not 0 <= fraction <= 1:
            raise ConfigError(f"In {to_sql(call.whole)}, {to_sql(node)} should be from 0 to 1.")
        return calls.of_values(_QUANTILES[_kind(call.function)], value, call, fraction)

    if not isinstance(fractions, exp.Array):
        return one(fractions)
    listed = ", ".join(map(one, fractions.expressions))
    return f"CASE WHEN {calls.of_values('count', value, call)} > 0 THEN [{listed}] END"


def _end(calls: AggregateCalls, call: _Call) -> str:
    (value,) = call.take(1)
    call = call.only(_is_not_null(value)) if isinstance(call.function, exp.AnyValue) else call
    function = "last" if isinstance(call.function, exp.Last) else "first"
    return calls.of_rows(function, value, dataclasses.replace(call, distinct=False))


def _top(calls: AggregateCalls, call: _Call, value: Node, by: Node, count: Node) -> str:
    """A list of the values of the `count` rows with the lowest or the highest `by`."""
    if not count.is_int or count.to_py() < 1:
        raise ConfigError(f"In {to_sql(call.whole)}, {to_sql(count)} should be a number from 1.")
    order = [exp.Ordered(this=by.copy(), desc=isinstance(call.function, exp.ArgMax | exp.Max))]
    call = dataclasses.replace(call.only(_is_not_null(by), _is_not_null(value)), order=order)
    return f"list_slice({calls.of_rows('list', value, call)}, 1, {count.to_py()})"


def _at_extreme(calls: AggregateCalls, call: _Call) -> str:
    if len(call.arguments) == 3:
        return _top(calls, call, *call.arguments)
    value, by = call.take(2)
    tested = [] if call.function.args.get("include_nulls") else [value]
    order = order_terms(by, descending=isinstance(call.function, exp.ArgMax))
    call = call.only(*map(_is_not_null, tested if isinstance(by, exp.Tuple) else [by, *tested]))
    call = dataclasses.replace(call, order=[*order, *call.order], distinct=False)
    return calls.of_rows("first", value, call)


def _list(calls: AggregateCalls, call: _Call) -> str:
    return calls.of_rows("list", call.take(1)[0], call)


def _joined_text(calls: AggregateCalls, call: _Call) -> str:
    value, separator = (
        call.take(2) if len(call.arguments) > 1 else (*call.take(1), exp.Literal.string(","))
    )
    if separator.find(exp.Column):
        raise ConfigError(f"In {to_sql(call.whole)}, {to_sql(separator)} should be a constant.")
    pieces = calls.of_rows("list", exp.cast(value.copy(), "text"), call.only(_is_not_null(value)))
    return f"array_to_string({pieces}, {Expression(separator.copy()).text})"


def _json_group(calls: AggregateCalls, call: _Call) -> str:
    is_object = _kind(call.function) == "json_group_object"
    *key, value = (Expression(each.copy()).text for each in call.take(1 + is_object))
    member = f"coalesce(to_json({value}), 'null')"
    if is_object:
        name = f"coalesce(({key[0]})::TEXT, error('A key of json_group_object is null.'))"
        member = f"to_json({name}) || ':' || {member}"
    pieces = calls.of_rows("list", parse(member).tree, call)
    opening, closing = ("{", "}") if is_object else ("[", "]")
    return f"json('{opening}' || array_to_string({pieces}, ',') || '{closing}')"


_HANDLERS: dict[type | str, Callable[[AggregateCalls, _Call], str]] = {
    **dict.fromkeys(_BASIC, _basic),
    **dict.fromkeys(_QUANTILES, _quantile),
    **dict.fromkeys(_OF_PAIRS, _of_pairs),
    **dict.fromkeys((exp.Count, exp.ApproxDistinct, "count_star"), _count),
    **dict.fromkeys((exp.CountIf, exp.LogicalOr, exp.LogicalAnd), _of_truth),
    **dict.fromkeys((exp.VariancePop, exp.StddevPop), _of_population),
    **dict.fromkeys((exp.First, exp.Last, exp.AnyValue, "arbitrary"), _end),
    **dict.fromkeys((exp.ArgMax, exp.ArgMin), _at_extreme),
    **dict.fromkeys((exp.ArrayAgg, exp.List), _list),
    **dict.fromkeys(("geomean", "geometric_mean"), _geometric_mean),
    **dict.fromkeys(("weighted_avg", "wavg"), _weighted_mean),
    **dict.fromkeys((exp.Skewness, exp.Kurtosis), _shape),
    **dict.fromkeys(("json_group_array", "json_group_object"), _json_group),
    exp.GroupConcat: _joined_text,
}
