"""Telling URLs from paths, and showing them without their secrets."""

import re

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_SECRETS = re.compile(r"(?<=://)[^/@\s]*@|\?[^\s'\"]*=[^\s'\"]*")


def is_url(path: str) -> bool:
    """Whether `path` names a scheme, such as `s3://`."""
    return _URL.match(path) is not None


def without_url_secrets(text: str) -> str:
    """`text` without the passwords and signatures of the URLs in it."""
    return _SECRETS.sub("", text)


def display_path(path: str) -> str:
    """`path` for a message: without the password or signature that a URL may hold."""
    return without_url_secrets(path) if is_url(path) else path
