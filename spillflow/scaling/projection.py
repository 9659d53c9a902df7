"""Arithmetic for more workers and more data than a study has tried."""

import statistics
from collections.abc import Sequence

from dask.utils import parse_bytes

from spillflow.core.errors import ConfigError
from spillflow.scaling.study import Projected, Projection, Series, Trial

_PROJECTED_COUNT = 8
_PROJECTED_BYTES = 10**12


def parse_link_speed(text: str | None) -> int | None:
    """Bytes a second, from a size such as `3GB` or `3GB/s`."""
    if text is None:
        return None
    problem = ConfigError(f"--link-speed {text} should be bytes a second, such as 3GB or 50GB/s.")
    # Dask would read the gigabits of a network card as gigabytes.
    if not text[:1].isdigit() or "b" in text.replace("byte", ""):
        raise problem
    try:
        speed: int = parse_bytes(text.removesuffix("/s"))
    except ValueError:
        raise problem from None
    if not speed:
        raise problem
    return speed


def project(trials: Sequence[Trial], series: Series, link_speed: float | None) -> Projection | None:
    """A fit has seen workers get in each other's way, so it is preferred to the schedule."""
    first, fit = trials[0], series.fit
    rows, size = first.rows, first.decoded_bytes
    if not (rows and size and first.samples):
        if fit is None:
            return None
        case = Projected(count=_PROJECTED_COUNT, rate=fit.rate(_PROJECTED_COUNT))
        return Projection(basis="fit", serial_seconds=None, parallel_seconds=None, cases=[case])
    if fit is not None:
        whole = rows / fit.rate_of_one
        serial, parallel = whole * (1 - fit.parallel), whole * fit.parallel
    else:
        share = statistics.median(each.parallel_seconds / each.seconds for each in first.samples)
        whole = rows / series.points[0].rate
        serial, parallel = whole * (1 - share), whole * share * first.count

    idle = statistics.median(each.seconds - each.busy_seconds for each in first.samples)
    fixed, exchanged = min(serial, idle), _exchanged_share(trials[-1], size)

    def projected(count: int, decoded_bytes: int) -> Projected:
        growth, sending = decoded_bytes / size, None
        if link_speed is not None and count > 1:
            moved = decoded_bytes * (1 if exchanged is None else exchanged)
            sending = moved * _crossing(count) / count / link_speed
        working = growth * parallel / count
        serials = growth * serial, growth * serial - (growth - 1) * fixed
        # At best sending overlaps the work, or is not needed at all, and at worst it comes on top.
        least = min(serials) + max(working, 0 if exchanged is None else sending or 0)
        return Projected(
            count=count,
            rate=rows * growth / least,
            decoded_bytes=decoded_bytes,
            seconds=least,
            most_seconds=max(serials) + working + (sending or 0),
            link_seconds=sending,
        )

    return Projection(
        basis="schedule" if fit is None else "fit",
        serial_seconds=serial,
        parallel_seconds=parallel,
        cases=[
            projected(_PROJECTED_COUNT, size),
            projected(1, _PROJECTED_BYTES),
            projected(_PROJECTED_COUNT, _PROJECTED_BYTES),
        ],
        link_speed=link_speed,
        exchanged_share=exchanged,
    )


def _crossing(count: int) -> float:
    """The share of exchanged rows whose new partition is on another worker."""
    return 1 - 1 / count


def _exchanged_share(largest: Trial, decoded_bytes: int) -> float | None:
    sent = [each.sent_bytes for each in largest.samples if each.sent_bytes is not None]
    if largest.count == 1 or not sent:
        return None
    return statistics.median(sent) / _crossing(largest.count) / decoded_bytes
