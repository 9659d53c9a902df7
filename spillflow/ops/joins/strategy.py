"""Which rows move where for a join, chosen from the tables' real sizes.

The left table's rows stay where they are. The right table goes to every worker, or, if it is too
large for that, each left partition fetches the right rows that it matches.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from spillflow.backend import Backend, Frame
from spillflow.backend.rows import POSITION, distinct_rows
from spillflow.engine import Executor, Table, Task
from spillflow.engine.concat import concatenated
from spillflow.engine.derived import (
    MappedTable,
    PersistedTable,
    as_tables,
    broadcast,
    by_partition,
    materialize,
    measured,
    on_frame,
    renamed,
    start_tables,
    total_bytes,
    unchanged,
)
from spillflow.engine.exchange import TARGET, exchange, hash_targets
from spillflow.engine.ordering import ORIGIN, homeward, origin_positions, with_origins
from spillflow.engine.state import Tables
from spillflow.engine.table import Estimate, row_width
from spillflow.ops.joins.condition import JoinCondition, Side
from spillflow.ops.joins.matching import JoinSpec, Matcher

_ASKER = "__spillflow_asker__"
_INDEX_BYTES_A_ROW = 24
_SHARE_OF_CACHE = 1 / 3  # a broadcast table is there twice while its pieces are put together
_MUCH_LARGER = 2
_WIDE_SHARE = 1 / 4
_PARTS_WORTH_REDUCING = 1 / 32
_LARGEST_BROADCAST = {"cpu": 2**31 - 1, "gpu": 2**34}  # an Arrow array's text; 2^31 rows


def start_build_side(executor: Executor, right: Table, spec: JoinSpec) -> PersistedTable:
    """Begins to read the right table's rows that can match."""
    names = right.schema.names
    chosen = right.map(executor, "read", partial(_matchable, spec), names)
    return start_tables(executor, [(right.schema, chosen)], shared=len(chosen) == 1)[0]


def _matchable(spec: JoinSpec, frame: Frame) -> Frame:
    frame = spec.condition.matchable("right", frame)
    return _distinct(frame) if spec.only_tests and spec.condition.is_only_keys else frame


def _distinct(frame: Frame) -> Frame:
    if not frame.columns:
        return frame.slice(0, 1)
    nested = any(pa.types.is_nested(column.type) for column in frame.columns.values())
    return frame if nested else distinct_rows(frame, frame.names)


@dataclass(frozen=True)
class Joiner:
    """Joins tables whose columns' names differ. Unless `ordered`, rows may come in any order.

    `broadcast_limit` stands in for what the workers' memory allows.
    """

    executor: Executor
    ordered: bool
    broadcast_limit: int | None = None

    def join(
        self,
        left: Table,
        right: Table,
        spec: JoinSpec,
        schema: pa.Schema,
        begun: PersistedTable | None = None,
    ) -> Table:
        """The columns of `schema`. `begun` is what `start_build_side` has given, if it has."""
        if spec.how in ("right", "full"):
            return self._outer(left, right, spec, schema)
        before = right.estimate
        if begun is not None:
            right = measured(begun.table("Reading the other table"), before)
        if self._is_much_larger(right, left) and self._fits(left.estimate.rows, left.schema):
            left = materialize(self.executor, left, "Joining", with_rows=self.ordered)
            if self._is_much_larger(right, left) and self._fits(left.rows, left.schema):
                if spec.how == "inner" and self._may_exchange(spec):
                    return self._exchanged(left, right, spec, schema)
                if spec.condition.keys:
                    right, begun = self._having_keys_of(left, right, spec.condition), None
        if begun is None:
            begun = start_build_side(self.executor, right, spec)
            right = measured(begun.table("Reading the other table"), before)
        is_large = right.nbytes > self.executor.part_size
        if is_large and self._is_much_larger(right, left) and self._may_exchange(spec):
            return self._exchanged(left, right, spec, schema)
        return self._probing(left, right, spec, schema)

    def _is_much_larger(self, one: Table, other: Table) -> bool:
        nbytes = one.estimate.rows * (row_width(one.schema.types) + _INDEX_BYTES_A_ROW)
        is_small = nbytes < self.executor.part_size * _PARTS_WORTH_REDUCING
        return not is_small and one.estimate.rows > _MUCH_LARGER * other.estimate.rows

    def _fits(self, rows: float, schema: pa.Schema) -> bool:
        return rows * (row_width(schema.types) + _INDEX_BYTES_A_ROW) <= self._room

    @property
    def _room(self) -> float:
        executor = self.executor
        room = max(executor.part_size, executor.smallest_cache * _SHARE_OF_CACHE)
        return min(room, _LARGEST_BROADCAST[executor.backend])

    def _broadcasts(self, left: Table, right: Table) -> bool:
        if self.broadcast_limit is not None:
            return right.nbytes <= self.broadcast_limit
        # A copy for each worker must cost less than sending the left keys and their matches.
        copies = right.nbytes * (self.executor.workers - 1)
        pays = copies <= 2 * right.nbytes + left.estimate.rows * row_width(left.schema.types)
        needed = right.nbytes + right.rows * _INDEX_BYTES_A_ROW + left.estimate.resident
        return right.nbytes <= self.executor.part_size or (pays and needed <= self._room)

    def _may_exchange(self, spec: JoinSpec) -> bool:
        asymmetric = spec.only_tests or spec.too_many or spec.condition.nearest
        return not (self.ordered or asymmetric)

    def _exchanged(self, left: Table, right: Table, spec: JoinSpec, schema: pa.Schema) -> Table:
        """The larger table's rows stay where they are, however many of them have one key."""
        mirrored = JoinSpec("inner", spec.condition.mirrored)
        if spec.how == "left":
            return self._outer(right, left, dataclasses.replace(mirrored, how="right"), schema)
        build = start_build_side(self.executor, left, mirrored).table("Joining")
        return self._probing(right, measured(build, left.estimate), mirrored, schema)

    def _outer(self, left: Table, right: Table, spec: JoinSpec, schema: pa.Schema) -> Table:
        """The right rows without a match follow the others."""
        left, right = (
            materialize(self.executor, each, "Joining", self.ordered)
            if each.estimate.resident
            else each
            for each in (left, right)
        )
        kept = dataclasses.replace(spec, how="left" if spec.how == "full" else "inner")
        mirrored = spec.condition.mirrored
        tested = _narrowed(left, _reads(mirrored, "right", right, left))
        own = pa.schema([each for each in schema if each.name in right.schema.names])
        unmatched = self.join(right, tested, JoinSpec("anti", mirrored), own)
        return concatenated(schema, [self.join(left, right, kept, schema), unmatched])

    def _having_keys_of(self, left: Table, right: Table, condition: JoinCondition) -> Table:
        """The right rows whose keys some left row has. The others are dropped as they are read."""
        spec = JoinSpec("semi", JoinCondition(condition.keys).mirrored)
        keys = _narrowed(left, _reads(spec.condition, "right", right, left))
        held = start_build_side(self.executor, keys, spec).table("Joining")
        return self._probing(right, measured(held, left.estimate), spec, right.schema)

    def _probing(self, left: Table, right: Table, spec: JoinSpec, schema: pa.Schema) -> Table:
        """`right` is persisted."""
        executor, reads = self.executor, _reads(spec.condition, "left", left, right)
        if self._broadcasts(left, right):
            side = broadcast(executor, right)
            resident = right.nbytes + right.rows * _INDEX_BYTES_A_ROW
            inputs = by_partition(left, [side] * len(left.parts))
        else:
            compared = _reads(spec.condition, "right", left, right)
            fetch = partial(_fetch_by_key, compared) if spec.condition.keys else _fetch_from_each
            asks = [
                left.task(executor, "ask", part, partial(_ask, spec.condition, index), reads)
                for index, part in enumerate(left.parts)
            ]
            sides = executor.persist(fetch(executor, asks, right, spec), "Fetching matches")
            resident, inputs = right.nbytes // len(left.parts), by_partition(left, sides)
        adds = [*right.schema.names, *filter(None, [spec.mark])]
        how = "mark" if spec.condition.nearest else spec.how
        share = matches_a_row(left.estimate, right.estimate, how, bool(spec.condition.keys))
        expected = left.estimate.scaled(share, resident)
        match = partial(_match, spec)
        return MappedTable(schema, left.parts, left, match, reads, adds, inputs, expected=expected)


def matches_a_row(left: Estimate, right: Estimate, how: str, has_keys: bool = True) -> float:
    """A join's rows for each left row, if the keys of the smaller table are unique."""
    share = right.rows / (max(1.0, min(left.unfiltered, right.unfiltered)) if has_keys else 1)
    if how in ("left", "right", "full"):
        return max(1.0, share)
    return {"inner": share, "semi": min(1.0, share)}.get(how, 1.0)


def _reads(condition: JoinCondition, side: Side, left: Table, right: Table) -> list[str]:
    own = (left if side == "left" else right).schema.names
    return condition.columns(side, [*left.schema.names, *right.schema.names], own)


def _narrowed(table: Table, names: Sequence[str]) -> Table:
    return renamed(table, {name: name for name in names})


def _match(spec: JoinSpec, frame: Frame, columns: Sequence[str], side: Tables) -> Frame:
    return Matcher(spec, frame, side).joined(columns)


def _ask(condition: JoinCondition, index: int, frame: Frame) -> Frame:
    """What a partition's rows are matched by, once for each value, and who is asking."""
    frame = condition.matchable("left", frame)
    frame = _distinct(frame) if condition.nearest is None else frame
    return frame.assign({_ASKER: frame.backend.full(index, frame.rows, POSITION)})


def _fetch_by_key(
    compared: Sequence[str], executor: Executor, asks: Sequence[Task], right: Table, spec: JoinSpec
) -> list[Task]:
    """Requests and right rows meet by the hash of their keys.

    Of wide rows only the `compared` columns go there, so that the others move once.
    """
    asks, names = executor.persist(asks, "Reading keys"), right.schema.names
    share = row_width(right.schema.field(n).type for n in compared) / row_width(right.schema.types)
    is_wide = share <= _WIDE_SHARE
    nbytes = int(right.nbytes * (2 * share if is_wide else 1)) + total_bytes(executor, asks)
    count = min(executor.partition_count(nbytes), max(right.rows, 1))
    to_left, to_right = (partial(_route, spec.condition, side, count) for side in ("left", "right"))
    lefts = [executor.task("route", partial(on_frame, to_left), each) for each in asks]
    rights = [
        right.task(executor, "route", part, partial(_numbered, index, to_right), compared)
        if is_wide
        else right.task(executor, "route", part, to_right, names)
        for index, part in enumerate(right.parts)
    ]
    arrivals = (exchange(executor, each, count, unchanged) for each in (lefts, rights))
    reply = partial(_reply_with_origins if is_wide else _reply, spec)
    replies = [executor.task("reply", reply, *pair) for pair in zip(*arrivals, strict=True)]
    if is_wide:
        wanted = exchange(executor, replies, len(right.parts), unchanged)
        replies = [
            right.task(executor, "reply", part, _wanted_rows, names, own)
            for part, own in zip(right.parts, wanted, strict=True)
        ]
    return exchange(executor, replies, len(asks), as_tables)


def _numbered(index: int, route: Callable[[Frame], Frame], frame: Frame) -> Frame:
    return with_origins(route(frame), index)


def _reply_with_origins(spec: JoinSpec, backend: Backend, asked: Frame, right: Frame) -> Frame:
    """Who wants which row, addressed to the partition that has it."""
    reply = _reply(spec, backend, asked, right)
    return homeward(Frame(backend, {ORIGIN: reply[ORIGIN], _ASKER: reply[TARGET]}))


def _wanted_rows(right: Frame, wanted: Frame) -> Frame:
    rows = right.take(origin_positions(wanted[ORIGIN]))
    return rows.assign({TARGET: wanted[_ASKER]})


def _fetch_from_each(
    executor: Executor, asks: Sequence[Task], right: Table, spec: JoinSpec
) -> list[Task]:
    """Without keys, every right partition must answer every request."""
    rights = right.map(executor, "read", unchanged, right.schema.names)
    replies = ([executor.task("reply", partial(_reply, spec), a, r) for r in rights] for a in asks)
    return [exchange(executor, own, 1, as_tables)[0] for own in replies]


def _route(condition: JoinCondition, side: Side, count: int, frame: Frame) -> Frame:
    return frame.assign({TARGET: hash_targets(condition.key_columns(side, frame), count)})


def _reply(spec: JoinSpec, backend: Backend, asked: Frame, right: Frame) -> Frame:
    """In their own order, the right rows that each partition matches, addressed to it."""
    owners, others = Matcher(spec, asked, as_tables(right)).pairs()
    wanted = Frame(backend, {"row": others, TARGET: asked[_ASKER].take(owners)})
    wanted = backend.aggregate(wanted, {"count": (others, "size")})
    wanted = wanted.take(backend.sort_order([wanted["row"]]))
    return right.take(wanted["row"]).assign({TARGET: wanted[TARGET]})
