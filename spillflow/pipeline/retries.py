"""Telling the failures that may pass from those that would only happen again."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

from distributed import KilledWorker

from spillflow.config.operations import RunConfig
from spillflow.core.errors import ConfigError, QualityError, exception_chain

_T = TypeVar("_T")
_ERRNOS = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT, errno.EHOSTUNREACH}
# botocore's and aiohttp's connection errors are not built on Python's own.
_NAMES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "FSTimeoutError",
    "HTTPClientError",
    "IncompleteReadError",
}
_BUSY_SERVER = (429, 500, 502, 503, 504)


def is_transient(error: BaseException) -> bool:
    """Whether a dropped connection, a busy or flaky store, or a lost worker lies behind it."""
    return not isinstance(error, ConfigError | QualityError) and any(
        map(_passes, exception_chain(error))
    )


def retry_delays(config: RunConfig) -> list[float]:
    """The wait before each retry."""
    return [config.retry_delay * 2**attempt for attempt in range(config.retries)]


def retrying(action: Callable[[], _T], config: RunConfig, warn: Callable[[str], None]) -> _T:
    """For work outside the stage tasks, which Prefect does not retry: listing and sampling."""
    for delay in retry_delays(config):
        try:
            return action()
        except Exception as error:
            if not is_transient(error):
                raise
            warn(f"Trying again in {delay:g} s, after: {error}")
        time.sleep(delay)
    return action()


def _passes(error: BaseException) -> bool:
    if isinstance(error, TimeoutError | KilledWorker):
        return True
    if isinstance(error, OSError) and error.errno in _ERRNOS:
        return True
    response = getattr(error, "response", None)
    metadata = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    if metadata.get("HTTPStatusCode", getattr(error, "status", None)) in _BUSY_SERVER:
        return True
    return any(kind.__name__ in _NAMES for kind in type(error).__mro__)
