"""A join's condition, taken apart into what an index can answer and what is left to test."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column, Frame
from spillflow.backend.rows import exact_keys
from spillflow.core.errors import ConfigError
from spillflow.expr import Expression, decimals, parse
from spillflow.expr.casts import convert, try_convert
from spillflow.expr.evaluator import Node
from spillflow.expr.keys import flat_key
from spillflow.expr.types import common_type, is_exact
from spillflow.ops.conditions import all_of, conjuncts, without_parentheses
from spillflow.ops.vocabulary import as_key

Side = Literal["left", "right"]
Operator = Literal["=", "null-safe", "missing-safe", "<", "<=", ">", ">="]

_OPERATORS: dict[type, Operator] = {
    exp.EQ: "=",
    exp.NullSafeEQ: "null-safe",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_MIRRORED: dict[Operator, Operator] = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


@dataclass(frozen=True)
class Comparison:
    """`left op right` in `type`: two SQL expressions, each of one table's columns.

    Under `null-safe` null equals null, and under `missing-safe` null and NaN all equal each other.
    `exact` says that an integer is not rounded to meet a float.
    """

    left: str
    op: Operator
    right: str
    type: pa.DataType
    exact: bool = False

    @property
    def mirrored(self) -> Self:
        """The same comparison with the tables exchanged."""
        op = _MIRRORED.get(self.op, self.op)
        return dataclasses.replace(self, left=self.right, op=op, right=self.left)

    def values(self, side: Side, frame: Frame) -> Column:
        """One side of it."""
        return convert(parse(getattr(self, side)).evaluate(frame), self.type)

    def keys(self, side: Side, frame: Frame) -> list[Column]:
        """One side of an equality, as columns that a lookup takes."""
        if self.exact:
            columns = _exactly(parse(getattr(self, side)).evaluate(frame), self.type)
        else:
            columns = [flat_key(self.values(side, frame))]
        if self.op == "missing-safe":
            return [as_key(column) for column in columns]
        return [key for column in columns for key in exact_keys(column)]


def _exactly(key: Column, kind: pa.DataType) -> list[Column]:
    """A float comes with whether it is a rounded whole number, which no real float is equal to."""
    converted = convert(key, kind)
    if not pa.types.is_floating(kind):
        return [converted]
    if not is_exact(key.type):
        return [converted, key.backend.full(False, len(key), pa.bool_())]
    whole = decimals.rounded(key, 0, "trunc") if pa.types.is_decimal(key.type) else key
    is_whole = convert(whole, key.type).compare("==", key)
    converted = convert(whole, kind).where(is_whole, converted)
    large = converted.function("abs").compare(">=", 2**24 if kind == pa.float32() else 2**53)
    kept = is_whole & try_convert(converted, whole.type).compare("==", whole).fill_null(False)
    return [converted, (large & ~kept).fill_null(False)]


@dataclass(frozen=True)
class JoinCondition:
    """Two rows match if their `keys` are equal and `residual` holds. The tables' names differ.

    `inequalities` follow from the residual, and narrow the search. With `nearest`, a left row
    matches only the closest of the right rows that meet that comparison.
    """

    keys: Sequence[Comparison] = ()
    residual: str | None = None
    inequalities: Sequence[Comparison] = ()
    nearest: Comparison | None = None

    @classmethod
    @functools.lru_cache(256)  # a join asks once to begin on its right table, and once to run
    def of(cls, text: str | None, left: pa.Schema, right: pa.Schema, as_of: bool = False) -> Self:
        """From SQL over the columns of both tables."""
        keys, inequalities, rest = [], [], []
        for part in conjuncts(parse(text).tree) if text else ():
            found = list(_comparisons(part, left, right))
            if found and found[0].op not in _MIRRORED:
                keys += found
            else:
                inequalities += found
                rest.append(part)
        if not as_of:
            return cls(keys, Expression(all_of(rest)).text if rest else None, inequalities)
        if len(rest) != 1 or len(inequalities) != 1 or isinstance(rest[0], exp.Between):
            raise ConfigError(
                "An ASOF join's condition should be one `<`, `<=`, `>` or `>=` between the two "
                "tables, and any number of equalities between them."
            )
        return cls(keys, nearest=inequalities[0])

    @property
    def mirrored(self) -> Self:
        """The same condition with the tables exchanged."""
        assert self.nearest is None
        keys, others = ([c.mirrored for c in each] for each in (self.keys, self.inequalities))
        return dataclasses.replace(self, keys=keys, inequalities=others)

    @property
    def is_only_keys(self) -> bool:
        """Whether all rows with equal keys match."""
        return self.residual is None and self.nearest is None

    def columns(self, side: Side, both: Sequence[str], own: Sequence[str]) -> list[str]:
        """Those of one table's columns, `own`, that it reads. `both` has the other's too."""
        texts = [getattr(each, side) for each in (*self.keys, *filter(None, [self.nearest]))]
        read = {
            n for text in filter(None, [*texts, self.residual]) for n in parse(text).columns(both)
        }
        return [name for name in own if name in read]

    def key_columns(self, side: Side, frame: Frame) -> list[Column]:
        """What rows are grouped by. Without keys, all are in one group."""
        columns = [column for key in self.keys for column in key.keys(side, frame)]
        return columns or [frame.backend.full(0, frame.rows, pa.int32())]

    def matchable(self, side: Side, frame: Frame) -> Frame:
        """Without the rows that match nothing, since a key of theirs is null."""
        for key in self.keys:
            if key.op == "=" and (values := parse(getattr(key, side)).evaluate(frame)).null_count:
                frame = frame.filter(values.is_valid())
        return frame


def _comparisons(part: Node, left: pa.Schema, right: pa.Schema) -> Iterator[Comparison]:
    """Those between the two tables that a conjunct amounts to, or for BETWEEN implies."""
    sides: list[tuple[Node, Operator, Node]] = []
    if type(part) in _OPERATORS:
        sides = [(part.this, _OPERATORS[type(part)], part.expression)]
    elif isinstance(part, exp.Between) and not part.args.get("symmetric"):
        sides = [(part.this, ">=", part.args["low"]), (part.this, "<=", part.args["high"])]
    both, names = pa.schema([*left, *right]), (set(left.names), set(right.names))
    for first, op, second in sides:
        if isinstance(without_parentheses(first), exp.Tuple):
            continue
        one, other = Expression(first.copy()), Expression(second.copy())
        reads = [set(each.columns(both.names)) for each in (one, other)]
        kind = common_type(one.type(both), other.type(both))
        if not all(reads) or kind is None or (pa.types.is_nested(kind) and op in _MIRRORED):
            continue
        found = Comparison(one.text, op, other.text, kind)
        if reads[0] <= names[0] and reads[1] <= names[1]:
            yield found
        elif reads[1] <= names[0] and reads[0] <= names[1]:
            yield found.mirrored
