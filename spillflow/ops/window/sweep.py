"""Computing window functions over sorted rows, which may be one slice of many.

A slice learns of the others from *digests*. A digest is a short frame that stands for many sorted
rows: it keeps apart those at which a frame from outside could start or stop, and has one row, with
a merged state, for each stretch between them. Digests of neighbouring slices, end to end, can be
digested again. So a slice is computed between one digest of all rows before it and one of all rows
after it, by the same code as a whole table.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spillflow.backend import Backend, Column, Frame
from spillflow.backend.rows import POSITION, run_starts
from spillflow.ops.window.frames import Ranges
from spillflow.ops.window.functions import Framed, Function
from spillflow.ops.window.rows import HIDDEN_GROUPS, WEIGHT, Ordering, SortedRows

BACK, AHEAD = -1, 1


@dataclass(frozen=True)
class Sweep:
    """Functions that share an order, by the names of their results."""

    ordering: Ordering
    functions: Mapping[str, Function]

    @property
    def rounds(self) -> list["Sweep"]:
        """This sweep, after one for the functions whose results it needs."""
        earlier = {n: f for each in self.functions.values() for n, f in each.earlier.items()}
        return [Sweep(self.ordering, earlier), self] if earlier else [self]

    def of_all(self, inputs: Frame) -> Frame:
        """The results for sorted rows that make up whole partitions."""
        for each in self.rounds:
            inputs = inputs.assign(each._results(each._states(inputs)))
        return inputs.select(self.functions)

    def of_slice(self, _: Backend, inputs: Frame, before: Frame, after: Frame) -> Frame:
        """A slice of sorted rows with its results, given digests of the rows around it."""
        rows = inputs.backend.concat([before, self._weighted(inputs), after])
        own = before.rows, before.rows + inputs.rows
        return inputs.assign(self._results(rows, own))

    def digest(self, _: Backend, inputs: Frame) -> Frame:
        """The digest of a slice, for rows on either side of it."""
        return self._digested(self._weighted(inputs), (BACK, AHEAD))

    def no_rows(self, _: Backend, digest: Frame) -> Frame:
        """The digest of what lies beyond either end of the table."""
        return digest.slice(0, 0)

    def joined(self, side: int, backend: Backend, *digests: Frame) -> Frame:
        """One digest of neighbouring ones, for rows that look `BACK` or `AHEAD` at them."""
        rows = backend.concat(digests)
        if rows.rows:
            # Only the nearest partition can reach beyond them.
            edges = SortedRows(rows, self.ordering).partitions.edges
            first = 0 if side == AHEAD else len(edges) - 2
            rows = rows.slice(*edges.slice(first, first + 2).to_list())
        return self._digested(rows, (side,))

    def _states(self, inputs: Frame) -> Frame:
        states = {
            f"{number}.{name}": column
            for number, function in enumerate(self.functions.values())
            for name, column in function.states(inputs).items()
        }
        return inputs.select(key.name for key in self.ordering.keys).assign(states)

    def _weighted(self, inputs: Frame) -> Frame:
        one, zero = (inputs.backend.full(each, inputs.rows, pa.int64()) for each in (1, 0))
        return self._states(inputs).assign({WEIGHT: one, HIDDEN_GROUPS: zero})

    def _with_states(self, frame: Frame) -> list[tuple[Function, Frame]]:
        """Each function, with its own columns of `frame`."""
        pairs = []
        for number, function in enumerate(self.functions.values()):
            prefix = f"{number}."
            own = {n.removeprefix(prefix): frame[n] for n in frame.names if n.startswith(prefix)}
            pairs.append((function, Frame(frame.backend, own, frame.rows)))
        return pairs

    def _results(self, frame: Frame, own: tuple[int, int] | None = None) -> dict[str, Column]:
        rows = SortedRows(frame, self.ordering, own)
        pairs = zip(self.functions, self._with_states(frame), strict=True)
        return {name: function.result(rows, states) for name, (function, states) in pairs}

    def _digested(self, frame: Frame, sides: Sequence[int]) -> Frame:
        if not frame.rows:
            return frame
        rows = SortedRows(frame, self.ordering)
        cuts = self._cuts(rows, sides)
        spans = Ranges(cuts.slice(0, len(cuts) - 1), cuts.slice(1, len(cuts)))
        first_begins = rows.peers.begins.take(spans.start).cast(pa.int64())
        columns = {
            WEIGHT: rows.rows_between(spans.start, spans.stop),
            HIDDEN_GROUPS: rows.groups_between(spans.start, spans.stop).arithmetic(
                "-", first_begins
            ),
        }
        for number, (function, states) in enumerate(self._with_states(frame)):
            merged = function.digested(states, spans)
            columns |= {f"{number}.{name}": column for name, column in merged.columns.items()}
        keys = frame.select(key.name for key in self.ordering.keys).take(spans.start)
        return keys.assign(columns).select(frame.names)

    def _cuts(self, rows: SortedRows, sides: Sequence[int]) -> Column:
        """The ascending positions between which rows may be merged, from 0 to their count."""
        ends = rows.backend.column(pa.array([0, rows.count - 1], POSITION))
        found = [
            edge.take(ends)
            for runs in (rows.partitions, rows.peers)
            for edge in (runs.start, runs.stop)
        ]
        frames = [each.frame for each in self.functions.values() if isinstance(each, Framed)]
        cuts = _ascending(
            [*found, *(frame.reach(rows, side) for frame in frames for side in sides)]
        )
        singles = [f.singled_out(states, cuts) for f, states in self._with_states(rows.frame)]
        cuts = _ascending([cuts, *singles, *(each.arithmetic("+", 1) for each in singles)])
        # A merged row has the keys of its first row, so it may not end amid a later group of peers.
        return _ascending([cuts, rows.peers.start.take(cuts.slice(0, len(cuts) - 1))])


def _ascending(positions: Sequence[Column]) -> Column:
    backend = positions[0].backend
    joined = backend.concat_columns(positions)
    ordered = joined.take(backend.sort_order([joined]))
    return ordered.filter(run_starts([ordered]))
