"""Telling URLs from paths, and showing them without their secrets."""

import re

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_SECRETS = re.compile(r"(?<=://)[^/@\s]*@|\?[^\s'\"]*=[^\s'\"]*")
# In these schemes, what stands before the `@` is a container or bucket, and no user.
_CONTAINER = re.compile(r"\b(?:abfss?|wasbs?|az|oci)://[^/@:\s]*@")


def is_url(path: str) -> bool:
    """Whether `path` names a scheme, such as `s3://`."""
    return _URL.match(path) is not None


def without_url_secrets(text: str) -> str:
    """`text` without the passwords and signatures of the URLs in it."""
    containers = {found.end() for found in _CONTAINER.finditer(text)}
    return _SECRETS.sub(lambda found: found[0] if found.end() in containers else "", text)


def without_container(url: str) -> str:
    """A URL such as `abfs://container@account/file` as the first release recorded it."""
    return _SECRETS.sub("", url) if _CONTAINER.match(url) else url


def display_path(path: str) -> str:
    """`path` for a message: without the password or signature that a URL may hold."""
    return without_url_secrets(path) if is_url(path) else path
