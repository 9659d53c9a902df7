"""A JSON path as `gpu/json_paths.cu` takes it."""

import itertools
import struct
from collections.abc import Sequence

ABSENT, FOUND, UNSURE = range(3)
_MOST_STEPS, _KEY_BYTES = 16, 512
_PATH = struct.Struct(f"<ii{_MOST_STEPS}i{_MOST_STEPS}i{_KEY_BYTES}s")


def path_struct(steps: Sequence[object], unquoted: bool) -> bytes | None:
    """The struct `Path`, if the steps are few enough, and are keys or indexes from the start."""
    indexes = [step if isinstance(step, int) and step < 2**31 else -1 for step in steps]
    keys = [step.encode() if isinstance(step, str) else b"" for step in steps]
    plain = all(isinstance(s, str) or index >= 0 for s, index in zip(steps, indexes, strict=True))
    if not plain or len(steps) > _MOST_STEPS or sum(map(len, keys)) > _KEY_BYTES:
        return None
    unused, ends = [0] * (_MOST_STEPS - len(steps)), itertools.accumulate(map(len, keys))
    return _PATH.pack(len(steps), unquoted, *indexes, *unused, *ends, *unused, b"".join(keys))
