"""Rewrites: functions from a plan's root to the root of one that gives the same rows for less."""

from collections.abc import Callable

from spillflow.plan.nodes import Node
from spillflow.plan.rewrites.fuse import fuse
from spillflow.plan.rewrites.prune_columns import prune_columns
from spillflow.plan.rewrites.push_filters import push_filters

Rewrite = Callable[[Node], Node]

# A step that no output needs must not hold a filter back, and one that has moved carries others.
ALL: tuple[Rewrite, ...] = (prune_columns, push_filters, prune_columns, fuse)
