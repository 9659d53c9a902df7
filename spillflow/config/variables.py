"""Telling a shell's variable in a path, which nothing expands, from a name that has a `$`."""

import glob
import os
import re

_VARIABLE = re.compile(
    r"\$\{[^/}]*\}?|\$\([^/)]*\)"  # ${OUT}, ${OUT:-out} and $(pwd)
    r"|(?<![^/\\])%[A-Za-z_]\w{2,}%(?![^/\\])"  # %USERPROFILE%
    r"|\$(?P<name>[A-Za-z_]\w*+)(?!\$(?![A-Za-z_{]))",  # $OUT, but not Hadoop's _$folder$
    re.ASCII,
)


def find_variable(path: str, base: str | None) -> str | None:
    """The first variable in `path`. A relative path starts at `base`, which is `None` for a URL.

    The name of a file or folder that exists is never one.
    """
    for found in _VARIABLE.finditer(path):
        if found["name"] and not _is_plainly_variable(found, is_local=base is not None):
            continue
        if base is None or not _exists(base, path[: _end_of_name(path, found.end())]):
            return found[0]
    return None


def _is_plainly_variable(found: re.Match[str], is_local: bool) -> bool:
    """`$out/x` and `day=$DAY` are. `price$usd.csv` and Azure's container `$web` are not."""
    name, before, after = found["name"], found.string[: found.start()], found.string[found.end() :]
    if name in os.environ or (name.isupper() and not before[-1:].isalnum()):
        return True
    return is_local and before[-1:] in ("", "/", "=") and after[:1] in ("", "/")


def _end_of_name(path: str, position: int) -> int:
    slash = path.find("/", position)
    return len(path) if slash < 0 else slash


def _exists(base: str, pattern: str) -> bool:
    pattern = os.path.expanduser(pattern)
    matches = glob.iglob(pattern, root_dir=base or None, recursive=True)
    return os.path.lexists(os.path.join(base, pattern)) or any(matches)
