"""Backslash escapes, as Spark writes them in CSV, and PostgreSQL and MySQL in their dumps."""

import functools
from collections import Counter

import pyarrow as pa

from spillflow.backend import Column
from spillflow.backend.parsing import parsing_kernels
from spillflow.sources.text.sequences import running_count, shifted

BACKSLASH = "\\"
NULL = r"\N"
CONTROL_LETTERS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0"}

# These stand in for an escaped backslash or quote while the other escapes are replaced. Unicode
# keeps its noncharacters for such internal use.
_HELD_BACKSLASH, _HELD_QUOTE = "\ufdd0\ufdef\ufdd1", "\ufdd0\ufdef\ufdd2"


class Backslashes:
    """The backslashes in a block's bytes. In a run of them, every other one starts an escape."""

    def __init__(self, data: Column) -> None:
        self._data, self._kernels = data, parsing_kernels(data.backend)
        self._is_backslash = self._kernels.is_any_of(data, BACKSLASH.encode())
        self._count = self._is_backslash.sum()

    def __bool__(self) -> bool:
        return bool(self._count)

    @functools.cached_property
    def _places(self) -> Column:
        return self._kernels.positions(self._is_backslash)

    @functools.cached_property
    def _starts_escape(self) -> Column:
        places = self._places
        begins_run = places.compare("!=", shifted(-2, places).arithmetic("+", 1))
        run_start = places.filter(begins_run).take(running_count(begins_run).arithmetic("-", 1))
        return places.arithmetic("-", run_start).arithmetic("%", 2).compare("==", 0)

    @functools.cached_property
    def _escaped(self) -> Column:
        """The places of the bytes that are escaped."""
        return self._places.filter(self._starts_escape).arithmetic("+", 1)

    def _is_any_of(self, places: Column, characters: str) -> Column:
        return self._kernels.is_any_of(self._data.take(places), characters.encode())

    def before(self, characters: str) -> int:
        """How many escapes are of one of these characters."""
        return int(self._is_any_of(self._escaped, characters).sum())

    def masked(self) -> Column:
        """The bytes with each escaped one made a backslash, but for the block's last line break."""
        data, backend = self._data, self._data.backend
        latest = running_count(self._is_backslash).arithmetic("-", 1)
        starts = self._is_backslash & self._starts_escape.take(latest).fill_null(False)
        no = backend.full(False, 1, pa.bool_())
        escaped = backend.concat_columns([no, starts.slice(0, len(data) - 2), no])
        return data.where(~escaped, ord(BACKSLASH))

    def census(self, delimiter: str) -> Counter[str]:
        """How many escapes there would be of each kind, if that is what the backslashes are."""
        counts = Counter(control=self.before("ntr"), backslash=self.before(BACKSLASH))
        nulls = self._escaped.filter(self._is_any_of(self._escaped, "N"))
        if len(nulls):
            counts["null"] = self._is_any_of(nulls.arithmetic("+", 1), f"\r\n{delimiter}").sum()
        counts["separator"] = self.before(f"\n{delimiter}")
        counts["other"] = len(self._escaped) - counts.total() - self.before("bfv0")
        return +counts


def unescape(text: Column, meanings: dict[str, str], quote: str, quoted: Column | None) -> Column:
    """`text` with each escape replaced by its meaning, and doubled quotes halved where `quoted`.

    A backslash before any other character stays.
    """
    replace = parsing_kernels(text.backend).replace
    text = replace(text, 2 * BACKSLASH, _HELD_BACKSLASH)
    if quote:
        text = replace(text, BACKSLASH + quote, _HELD_QUOTE)
        if quoted is not None:
            text = replace(text, 2 * quote, quote).where(quoted, text)
    for character, meaning in meanings.items():
        text = replace(text, BACKSLASH + character, meaning)
    return replace(replace(text, _HELD_QUOTE, quote) if quote else text, _HELD_BACKSLASH, BACKSLASH)


def look_like_escapes(census: Counter[str], delimiter: str) -> bool:
    """Whether backslashes are those of a database dump. Folder names such as C:\\new are not."""
    if census["other"]:
        return False
    if census["null"]:
        return bool(census["control"] or census["backslash"])
    return delimiter == "\t" and bool(census["control"] and census["backslash"])
