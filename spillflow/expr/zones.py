"""Named time zones. Their rules come from the `tzdata` package, so all machines have the same."""

import bisect
import datetime as dt
import functools
from collections.abc import Callable
from importlib import resources
from zoneinfo import ZoneInfo

import pyarrow as pa
from sqlglot import exp

from spillflow.backend import Column
from spillflow.core.errors import ConfigError, InputError, SpillflowError, suggest
from spillflow.expr import calendar, integers
from spillflow.expr.calendar import DAY, INT, from_ticks, to_ticks
from spillflow.expr.evaluator import Evaluator, Node, arguments, evaluates
from spillflow.expr.intervals import as_stamps, instants
from spillflow.expr.types import TICKS_PER_SECOND

Zones = str | Column
"""The name of one zone, or a name for each row."""

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_CYCLE = 146_097 * DAY
_EARLIEST, _RULES_REPEAT = -170 * 365 * DAY, 130 * 366 * DAY
"""No clock changed before about 1800, and from about 2100 the changes repeat every 400 years."""
_STRETCH = 512 * DAY
_ZONE_STRIDE = 2**40


@functools.cache
def _names() -> dict[str, str]:
    listed = resources.files("tzdata").joinpath("zones").read_text().split()
    return {name.casefold(): name for name in listed}


def _known(name: str, error: Callable[[str], SpillflowError]) -> str:
    if name.casefold() not in _names():
        raise error(f"There is no time zone `{name}`. {suggest(name, _names().values())}")
    return _names()[name.casefold()]


@functools.cache
def _zone(name: str) -> ZoneInfo:
    with resources.files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file)


def _offset(name: str, second: int) -> int:
    local = (_EPOCH + dt.timedelta(seconds=second)).astimezone(_zone(name))
    return int((local.utcoffset() or dt.timedelta()).total_seconds())


def _differs(name: str, offset: int, second: int) -> bool:
    return _offset(name, second) != offset


@functools.lru_cache(maxsize=65_536)
def _changes(name: str, stretch: int) -> list[tuple[int, int]]:
    """Each second of a stretch at which the offset changes, and the new one.

    `zoneinfo` lists no changes, so each day is tried.
    """
    start, changes = stretch * _STRETCH, []
    before = _offset(name, start)
    for day in range(start, start + _STRETCH, DAY):
        if (after := _offset(name, day + DAY)) != before:
            seconds = range(day, day + DAY + 1)
            place = bisect.bisect(seconds, False, key=functools.partial(_differs, name, before))
            changes.append((seconds[place], before := after))
    return changes


def _offsets(seconds: Column, zones: Zones, is_local: bool) -> Column:
    """How many seconds each row's zone is ahead of UTC."""
    backend = seconds.backend
    seconds = seconds.clip(_EARLIEST, None)
    if (seconds.min_max()[1] or 0) > _RULES_REPEAT + _CYCLE:
        cycles = seconds.arithmetic("-", _RULES_REPEAT).clip(0, None).arithmetic("//", _CYCLE)
        seconds = seconds.arithmetic("-", cycles.arithmetic("*", _CYCLE))
    lowest, highest = (end or 0 for end in seconds.min_max())
    stretches = range((lowest - 2 * DAY) // _STRETCH, (highest + 2 * DAY) // _STRETCH + 1)
    if isinstance(zones, str):
        names = [zones]
    elif zones.null_count == len(zones):
        return backend.full(None, len(zones), INT)
    else:
        ((distinct, _),) = backend.count_each([zones])
        names = [_known(name, InputError) for name in distinct.to_list()]
        number = backend.lookup([distinct]).find([zones]).cast(INT).with_nulls_of(zones)
        seconds = seconds.arithmetic("+", number.arithmetic("*", _ZONE_STRIDE))
    starts, offsets = [], []
    for index, name in enumerate(names):
        first = stretches[0] * _STRETCH
        changes = [change for stretch in stretches for change in _changes(name, stretch)]
        for second, offset in [(first, _offset(name, first)), *changes]:
            starts.append(index * _ZONE_STRIDE + second + offset * is_local)
            offsets.append(offset)
    passed = backend.numbers.count_up_to(backend.column(pa.array(starts, INT)), seconds)
    return backend.column(pa.array(offsets, INT)).take(passed.arithmetic("-", 1))


def in_zone(node: Node, times: Column, zones: Zones) -> Column:
    """Instants as the local times of a zone, or local times, which have no zone, as instants."""
    stamps = as_stamps(times)
    unit, is_local = stamps.type.unit, stamps.type.tz is None
    ticks, per_second = to_ticks(stamps), TICKS_PER_SECOND[unit]
    offsets = _offsets(calendar.floor_div(ticks, per_second), zones, is_local)
    moved = integers.combine(ticks, "-" if is_local else "+", offsets.arithmetic("*", per_second))
    result = from_ticks(moved, pa.timestamp(unit, "UTC" if is_local else None))
    return integers.checked(node, result, stamps, offsets)


def zone_argument(scope: Evaluator, node: Node) -> Zones:
    """An argument that names a zone. A constant is checked at once."""
    if isinstance(node, exp.Var):
        return _known(node.name, ConfigError)
    if scope.is_constant(node):
        return _known(scope.constant(node, pa.string()), ConfigError)
    return scope.typed(node, pa.string())


@evaluates(exp.AtTimeZone, "timezone")
def _at_time_zone(scope: Evaluator, node: Node) -> Column:
    """`t AT TIME ZONE zone`, `timezone(zone, t)`: A timestamp with a time zone becomes the local
    time in `zone`, such as `'Europe/Paris'`, which may be a column. One without is taken as a local
    time there, and becomes an instant. A local time that came twice is the later one, and one that
    a clock skipped is read by the offset before the change."""
    subject, zone = arguments(node, 2)[:: 1 if isinstance(node, exp.AtTimeZone) else -1]
    return in_zone(node, instants(scope, subject), zone_argument(scope, zone))
