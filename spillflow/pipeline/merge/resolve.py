"""Deciding between all that is known of some keys: published rows, deletions and new rows."""

from typing import NamedTuple

import pyarrow as pa

from spillflow.backend import Column, Frame
from spillflow.backend.rows import (
    POSITION,
    exact_keys,
    null_safe_equal,
    positions,
    run_numbers,
    run_starts,
    shifted,
)
from spillflow.engine import ROW
from spillflow.sinks.keys import DELETES, VALID_FROM, VALID_TO, MergeKeys

DROP = "__spillflow_drop__"
_NEW = "__spillflow_new__"


class Resolution(NamedTuple):
    """What becomes of some keys.

    `edits` have the `ROW` of a published row, and either `DROP` or new values for some of its
    columns. `deletions` have the key and `order_by` of each delete that a late row must lose to.
    """

    inserts: Frame
    edits: Frame
    deletions: Frame


def resolve(keys: MergeKeys, new: Frame, old: Frame | None, deleted: Frame | None) -> Resolution:
    """`new` has `DELETES`. `old` has `ROW` and the ranking columns, and in a history `VALID_TO`."""
    events = _in_order(keys, new, old, deleted)
    return (_history if keys.keeps_history else _latest)(keys, new, events)


def winners(keys: MergeKeys, new: Frame) -> Frame:
    """The row that wins for each key, whether or not it deletes it."""
    events = _in_order(keys, new, None, None)
    return new.take(events[_NEW].filter(_run_ends(run_starts(keys.key_columns(events)))))


def _in_order(keys: MergeKeys, new: Frame, old: Frame | None, deleted: Frame | None) -> Frame:
    """By key, and from the weakest claim to the strongest: by `order_by`, and then by arrival."""
    backend = new.backend
    kinds = {ROW: pa.int64(), _NEW: POSITION}
    if keys.keeps_history:
        kinds[VALID_TO] = new[str(keys.order_by)].type

    def events(frame: Frame, deletes: bool) -> Frame:
        blank = {name: backend.full(None, frame.rows, kind) for name, kind in kinds.items()}
        blank[DELETES] = backend.full(deletes, frame.rows, pa.bool_())
        return Frame(backend, blank | frame.columns).select([*keys.ranking, *blank])

    known = [events(f, deletes) for f, deletes in ((old, False), (deleted, True)) if f is not None]
    numbered = new.select([*keys.ranking, DELETES]).assign({_NEW: positions(backend, new.rows)})
    every = backend.concat([*known, events(numbered, False)])
    order = keys.key_columns(every)
    if keys.order_by is not None:
        rank = every[keys.order_by]
        order += [*[rank.is_valid()] * bool(rank.null_count), *exact_keys(rank)]
    return every.take(backend.sort_order(order))


def _run_ends(starts: Column) -> Column:
    return shifted(starts, -1).fill_null(True)


def _latest(keys: MergeKeys, new: Frame, events: Frame) -> Resolution:
    starts = run_starts(keys.key_columns(events))
    wins, runs = _run_ends(starts), run_numbers(starts)
    best = events.filter(wins)
    written = best[_NEW].where(~best[DELETES])
    outranked = events[ROW].is_valid() & ~wins
    runs = runs.filter(outranked)
    # An append may have published a key twice. The winner takes the place of one of those rows.
    first = run_starts([runs])
    replacement = written.take(runs).where(first)
    edits = new.take(replacement).assign(
        {ROW: events[ROW].filter(outranked), DROP: replacement.is_null()}
    )
    placed = new.backend.lookup([runs.filter(first)]).find([positions(new.backend, best.rows)])
    inserts = new.take(written.filter(written.is_valid() & placed.compare("<", 0)))
    return Resolution(inserts, edits, best.select(keys.ranking).filter(best[DELETES]))


def _history(keys: MergeKeys, new: Frame, events: Frame) -> Resolution:
    """A state lasts until its key's next event. Of two at one time, the later arrival counts."""
    time, backend = str(keys.order_by), new.backend
    counts = _run_ends(run_starts([*keys.key_columns(events), *exact_keys(events[time])]))
    states = events.filter(counts)
    until = shifted(states[time], -1).where(~_run_ends(run_starts(keys.key_columns(states))))
    moved = states[ROW].is_valid() & ~null_safe_equal(until, states[VALID_TO])
    states = states.assign({VALID_TO: until})

    def edits(rows: Frame, drop: bool) -> Frame:
        flags = backend.full(drop, rows.rows, pa.bool_())
        return rows.select([ROW, VALID_TO]).assign({DROP: flags})

    repeated = events.filter(events[ROW].is_valid() & ~counts)
    added = states.filter(states[_NEW].is_valid() & ~states[DELETES])
    return Resolution(
        new.take(added[_NEW]).assign({VALID_FROM: added[time], VALID_TO: added[VALID_TO]}),
        backend.concat([edits(repeated, True), edits(states.filter(moved), False)]),
        states.select(keys.ranking).filter(states[DELETES]),
    )


def edited(frame: Frame, edits: Frame) -> Frame:
    """Published rows with their `ROW`, after the edits. Each row that stays keeps its place."""
    if not edits.rows:
        return frame
    backend = frame.backend
    found = backend.lookup([edits[ROW]]).find([frame[ROW]])
    stays = ~edits[DROP].take(found).fill_null(False)
    changed = [name for name in frame.names if name in edits.columns and name != ROW]
    sources = positions(backend, frame.rows).where(
        found.compare("<", 0), found.arithmetic("+", frame.rows)
    )
    both = backend.concat([frame.select(changed), edits.select(changed)])
    others = frame.select(name for name in frame.names if name not in changed).filter(stays)
    return others.assign(both.take(sources.filter(stays)).columns)
