"""Statistics for each key that can be computed in pieces and merged.

A summary is a frame of distinct keys, and columns named `<measure> of <value>`.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.base import Aggregation
from spillflow.core.errors import InputError
from spillflow.expr.casts import convert
from spillflow.expr.decimals import fits
from spillflow.expr.types import MOST_DIGITS

MERGEABLE = ("count", "sum", "mean", "var", "std", "min", "max", "covar")
SIZE = "size of all"
PAIRED = " paired"
"""Ends the name of the second value of `covar`, which has the same nulls and a `mean`."""

_is = pa.types
_FLOAT = pa.float64()


def summarize(keys: Frame, values: Mapping[str, tuple[Column, Collection[str]]]) -> Frame:
    """The summary that gives those statistics of each value. Key names have no ` of ` in them."""
    requests: dict[str, tuple[Column, Aggregation]] = {SIZE: (keys[keys.names[0]], "size")}
    spreads: dict[str, Column | None] = {}
    exact_sums = []
    for name, (column, statistics) in values.items():
        wanted = set(statistics)
        if _is.is_null(column.type):
            column = column.cast(_FLOAT)
        if column.null_count:
            requests[f"count of {name}"] = (column.is_valid().cast(pa.int8()), "sum")
        if wanted & {"sum", "mean", "var", "std", "covar"}:
            numbers = column.cast(pa.int8()) if _is.is_boolean(column.type) else column
            exact = "sum" in wanted and not _is.is_floating(numbers.type)
            if exact:
                requests[f"sum of {name}"] = (numbers, "sum")
                exact_sums.append(name)
                if _may_overflow(numbers):
                    requests[f"estimate of {name}"] = (convert(numbers, _FLOAT), "sum")
            if wanted & {"mean", "var", "std", "covar"} or not exact:
                requests[f"total of {name}"] = (convert(numbers, _FLOAT), "sum")
            if wanted & {"var", "std"}:
                spreads[f"spread of {name}"] = None
            if "covar" in wanted:
                spreads[f"cospread of {name}"] = None
        if wanted & {"min", "max"}:
            requests[f"min of {name}"] = (column.nan_to_null(), "min")
            requests[f"max of {name}"] = (column.nan_to_null(), "max")
            if _is.is_floating(column.type):
                is_nan = column.compare("!=", column).fill_null(False)
                requests[f"nans of {name}"] = (is_nan.cast(pa.int8()), "sum")
    found = keys.backend.aggregate(keys, requests).columns
    # Summaries are joined end to end, so their columns come in one order, with nulls or without.
    counts = {label: found.pop(label, found[SIZE]) for label in map("count of {}".format, values)}
    # An exact sum wraps, here or when summaries are merged. Its estimate in floats shows that.
    for name in exact_sums:
        estimate = found.pop(f"estimate of {name}", None)
        exact_sum = found[f"sum of {name}"]
        counts[f"estimate of {name}"] = convert(exact_sum, _FLOAT) if estimate is None else estimate
    summary = Frame(keys.backend, found | counts)
    return _with_spreads(
        keys, summary, spreads, lambda name: (None, requests[f"total of {name}"][0])
    )


def _may_overflow(numbers: Column) -> bool:
    """Whether a sum of these integers or decimals could leave 64 or 128 bits."""
    kind = numbers.type
    if _is.is_decimal(kind):
        largest, room = 10 ** (kind.precision - kind.scale), 10 ** (MOST_DIGITS - kind.scale)
    else:
        largest, room = 2**kind.bit_width, 2**63
    if largest * len(numbers) < room:
        return False
    return bool((max(abs(int(end or 0)) for end in numbers.min_max()) + 1) * len(numbers) >= room)


def merge(summaries: Sequence[Frame]) -> Frame:
    """One summary from several, or from one in which keys repeat."""
    rows = summaries[0].backend.concat(summaries)
    keys = rows.select(name for name in rows.names if " of " not in name)
    requests: dict[str, tuple[Column, Aggregation]] = {}
    spreads: dict[str, Column | None] = {}
    for label, column in rows.columns.items():
        measure = label.partition(" of ")[0]
        if measure in ("spread", "cospread"):
            spreads[label] = column
        elif label not in keys.columns:
            requests[label] = (
                column,
                "min" if measure == "min" else "max" if measure == "max" else "sum",
            )

    def piece(name: str) -> tuple[Column, Column]:
        return rows[f"count of {name}"].cast(_FLOAT), statistic(rows, name, "mean")

    return _with_spreads(keys, rows.backend.aggregate(keys, requests), spreads, piece)


def _with_spreads(
    keys: Frame,
    summary: Frame,
    spreads: Mapping[str, Column | None],
    piece: Callable[[str], tuple[Column | None, Column]],
) -> Frame:
    """Adds squared distances from each key's mean, which do not cancel as raw squares do.

    Each row is a piece: a count, a mean and a spread around that mean, or else one bare value.
    A `cospread` multiplies the distances of two values.
    """
    backend = keys.backend
    if not spreads or not summary.rows:
        return summary.assign({label: backend.full(0, 0, _FLOAT) for label in spreads})
    index = backend.lookup([summary[name] for name in keys.names])
    group = index.find(list(keys.columns.values()))
    requests: dict[str, tuple[Column, Aggregation]] = {}

    def gap(name: str) -> Column:
        return piece(name)[1].arithmetic("-", statistic(summary, name, "mean").take(group))

    for label, own in spreads.items():
        measure, _, name = label.partition(" of ")
        first = gap(name)
        spread = first.arithmetic("*", first if measure == "spread" else gap(name + PAIRED))
        if own is not None:
            spread = spread.arithmetic("*", piece(name)[0]).arithmetic("+", own)
        requests[label] = spread, "sum"
    found = backend.aggregate(Frame(backend, {"group": group}), requests)
    return summary.assign(found.select(requests).take(backend.sort_order([found["group"]])).columns)


def statistic(summary: Frame, name: str, which: str) -> Column:
    """One of `MERGEABLE` for each key, by SQL's rules: null without values, and NaN is highest."""
    counts = summary[f"count of {name}"]
    if which == "count":
        return counts
    if which in ("min", "max"):
        extreme = summary[f"{which} of {name}"]
        if f"nans of {name}" not in summary.columns:
            return extreme
        # Which of two zeros wins would depend on the order of the rows.
        extreme = extreme.arithmetic("+", 0.0)
        no_nans = summary[f"nans of {name}"].compare("==", 0)
        return extreme.where(no_nans if which == "max" else no_nans | extreme.is_valid(), math.nan)
    if which == "sum":
        return _sum(summary, name)
    if which == "mean":
        return summary[f"total of {name}"].arithmetic("/", counts.cast(_FLOAT))
    freedom = counts.where(counts.compare(">", 1)).arithmetic("-", 1).cast(_FLOAT)
    spread = summary[f"{'cospread' if which == 'covar' else 'spread'} of {name}"]
    variance = spread.arithmetic("/", freedom)
    return variance.function("sqrt") if which == "std" else variance


def _sum(summary: Frame, name: str) -> Column:
    exact = summary.columns.get(f"sum of {name}")
    if exact is None:
        return summary[f"total of {name}"]
    estimate, is_integer = summary[f"estimate of {name}"], _is.is_integer(exact.type)
    room = 2**63 if is_integer else 10 ** (MOST_DIGITS - exact.type.scale)
    if all(abs(end or 0) < room / 4 for end in estimate.min_max()):
        return exact
    gap = estimate.arithmetic("-", convert(exact, _FLOAT)).function("abs")
    if is_integer:
        if gap.compare(">", 2**62).sum():
            raise InputError(
                f"The sum of `{name}` overflows 64 bits. Cast it to DOUBLE or DECIMAL."
            )
    elif (gap.compare(">", 2**126 / 10**exact.type.scale) | ~fits(exact)).sum():
        raise InputError(
            f"The sum of `{name}` overflows the {MOST_DIGITS} digits of {exact.type}. Cast it to "
            "DOUBLE, or to a DECIMAL with fewer places."
        )
    return exact
