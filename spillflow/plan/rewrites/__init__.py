"""Rewrites: functions from a plan's root to the root of one that gives the same rows for less."""

from collections.abc import Callable

from spillflow.plan.nodes import Node
from spillflow.plan.rewrites.drop_order import drop_order
from spillflow.plan.rewrites.filter_shared import filter_shared
from spillflow.plan.rewrites.fuse import fuse
from spillflow.plan.rewrites.order_joins import order_joins
from spillflow.plan.rewrites.prune_columns import prune_columns
from spillflow.plan.rewrites.push_filters import push_filters
from spillflow.plan.rewrites.push_predicates import push_predicates
from spillflow.plan.rewrites.simplify_dates import simplify_dates
from spillflow.plan.rewrites.simplify_joins import simplify_joins
from spillflow.plan.rewrites.split_joins import split_joins

Rewrite = Callable[[Node], Node]

# A step that no output needs must not hold a filter back. Joins are ordered by the sizes that
# filters leave, which gives filters more to push, and what has moved carries other columns.
ALL: tuple[Rewrite, ...] = (
    prune_columns,
    drop_order,
    split_joins,
    simplify_dates,
    push_filters,
    filter_shared,
    simplify_joins,
    order_joins,
    push_filters,
    push_predicates,
    prune_columns,
    fuse,
)
