"""`{{ date }}` in paths."""

import datetime as dt
import re

from dateutil.relativedelta import relativedelta

from spillflow.core.errors import ConfigError

_BRACES = re.compile(r"\{\{(.*?)\}\}")
_DATE = re.compile(
    r"\s*date\s*(?:(?P<sign>[+-])\s*(?P<count>\d{1,5})\s*(?P<unit>h|d|w|mo)\s*)?"
    r"(?:\|\s*(?P<layout>\S.*?)\s*)?"
)


def has_date(path: str) -> bool:
    """Whether `path` changes with the run's date."""
    return _BRACES.search(path) is not None


def fill_dates(path: str, moment: dt.datetime) -> str:
    """Replaces each `{{ date - 1d | %Y/%m/%d }}`, whose offset and layout are optional."""

    def fill(braces: re.Match[str]) -> str:
        parts = _DATE.fullmatch(braces[1])
        if parts is None:
            raise ValueError(
                f"`{braces[0]}` should look like {{{{ date }}}}, {{{{ date - 1d }}}} or "
                "{{ date + 2h | %Y/%m/%d/%H }}; the units are h, d, w and mo"
            )
        count = int(parts["sign"] + parts["count"]) if parts["count"] else 0
        return shift(moment, count, parts["unit"]).strftime(parts["layout"] or "%Y-%m-%d")

    return _BRACES.sub(fill, path)


def parse_step(text: str) -> tuple[int, str]:
    """A count and a unit, from text such as `1d`."""
    match = re.fullmatch(r"([1-9]\d{0,4})(h|d|w|mo)", text)
    if match is None:
        raise ConfigError(f"`{text}` is no step. Write a count and h, d, w or mo, such as 1d.")
    return int(match[1]), match[2]


def shift(moment: dt.datetime, count: int, unit: str | None) -> dt.datetime:
    """Hours are elapsed time. Longer units follow the calendar, across changes of the clocks."""
    if unit == "h":
        return (moment.astimezone(dt.UTC) + dt.timedelta(hours=count)).astimezone(moment.tzinfo)
    if unit == "mo":
        return moment + relativedelta(months=count)
    return moment + dt.timedelta(days=count * (7 if unit == "w" else 1))
