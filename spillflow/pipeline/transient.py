"""Telling the failures that may pass from those that would only happen again."""

import errno

from distributed import KilledWorker

from spillflow.errors import ConfigError, QualityError, causes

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
    return not isinstance(error, ConfigError | QualityError) and any(map(_passes, causes(error)))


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
