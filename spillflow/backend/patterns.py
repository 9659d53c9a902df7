"""Python's `re.search` on the host, in a time that is bounded whatever the pattern.

RE2 takes linear time, and so matches all that it can. A pattern that needs more, such as a
look-around or a back-reference, backtracks under a time limit.
"""

import functools
import re
import time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spillflow.backend.regex import for_re2, for_regex_package
from spillflow.core.errors import ConfigError, InputError

TIME_LIMIT = 10.0
"""The seconds that a pattern may take for one value, or beyond `_USUAL_TIME` for a run of them."""
_USUAL_TIME = 0.001


def require_valid(pattern: str) -> None:
    """Raises `ConfigError` unless this is a regex in Python's syntax."""
    try:
        re.compile(pattern)
        _for_backtracking(pattern)
    except (re.error, OverflowError) as error:
        raise ConfigError(f"{pattern!r} is no regex: {error}.") from None
    except RecursionError:
        raise ConfigError(f"The regex {pattern!r} nests its groups too deeply.") from None


def search_on_host(values: pa.Array, pattern: str) -> pa.Array:
    """Whether the pattern is found in each string."""
    encoded = values.dictionary_encode()
    found = _search_in_linear_time(encoded.dictionary, pattern)
    if found is None:
        search = TimedSearch(pattern)
        found = pa.array([search(text) for text in encoded.dictionary.to_pylist()], pa.bool_())
    return found.take(encoded.indices)


def _search_in_linear_time(values: pa.Array, pattern: str) -> pa.Array | None:
    is_ascii = pc.all(pc.string_is_ascii(values), min_count=0).as_py()
    if (translated := for_re2(pattern, is_ascii)) is None:
        return None
    try:
        return pc.match_substring_regex(values, translated)
    except pa.ArrowInvalid:
        # RE2 limits the counts of repeats, and the size of a pattern.
        return None


def _for_backtracking(pattern: str) -> str:
    if (translated := for_regex_package(pattern)) is None:
        raise ConfigError(f"The regex {pattern!r} repeats too often. Lower its counts.")
    return translated


@functools.lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    import regex

    return regex.compile(_for_backtracking(pattern), regex.VERSION0)


class TimedSearch:
    """Searches one string after another. Raises `InputError` if the pattern runs out of time."""

    def __init__(self, pattern: str) -> None:
        self._pattern, self._time_left = pattern, TIME_LIMIT

    def __call__(self, text: str) -> bool:
        found = self._within(_USUAL_TIME, text)
        if found is None:
            found = self._in_linear_time(text)
        if found is not None:
            self._time_left = min(TIME_LIMIT, self._time_left + _USUAL_TIME)
            return found
        start = time.thread_time()
        found = self._within(self._time_left, text) if self._time_left > 0 else None
        self._time_left -= time.thread_time() - start
        if found is None:
            shown = repr(text) if len(text) <= 60 else f"{text[:60]!r}..."
            raise InputError(
                f"The regex `{self._pattern}` ran out of its {TIME_LIMIT:g} seconds at the value "
                f"{shown}. Without look-arounds and back-references, a pattern takes linear time."
            )
        return found

    def _within(self, seconds: float, text: str) -> bool | None:
        try:
            # Giving up the interpreter lock for each value would cost far more than the search.
            match = _compiled(self._pattern).search(text, timeout=seconds, concurrent=False)
        except TimeoutError:
            return None
        return match is not None

    def _in_linear_time(self, text: str) -> bool | None:
        # JSON can spell half a surrogate pair, which Arrow's strings cannot hold.
        values = pa.array([text.encode(errors="surrogatepass")]).view(pa.string())
        found = _search_in_linear_time(values, self._pattern)
        return None if found is None else bool(found[0].as_py())
