"""How deep an expression may be, and the stack that this takes."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlglot import exp

MOST_LEVELS = 200
CHAINED = (exp.And, exp.Or, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.DPipe)
"""Operators of which a run, such as `a + b - c`, is evaluated in a loop and counts as one level."""

# sqlglot's parser takes about 25 frames for each level, and the evaluator about 10.
_SPARE_FRAMES = 40 * MOST_LEVELS
_lock = threading.Lock()
_users = _usual_limit = 0


def levels(tree: Any) -> int:
    """How deep functions, operators and brackets nest."""
    deepest, pending = 0, [(tree, 0)]
    while pending:
        node, level = pending.pop()
        deepest = max(deepest, level)
        for child in node.iter_expressions():
            runs_on = (
                child is node.this and isinstance(node, CHAINED) and isinstance(child, CHAINED)
            )
            pending.append((child, level + (not runs_on)))
    return deepest


@contextmanager
def deep_stack() -> Iterator[None]:
    """Raises Python's recursion limit for as long as any thread is inside such a block."""
    _count_user(1)
    try:
        yield
    finally:
        _count_user(-1)


def _count_user(change: int) -> None:
    global _users, _usual_limit
    with _lock:
        if not _users:
            _usual_limit = sys.getrecursionlimit()
            sys.setrecursionlimit(_usual_limit + _SPARE_FRAMES)
        _users += change
        if not _users:
            sys.setrecursionlimit(_usual_limit)
