"""The order in which a round's messages lie: those of the vertices with the most edges first.

Edges read messages at random. In this order the few that most edges want are neighbours, and stay
in the processor's cache.
"""

from spillflow.backend import Backend, Frame
from spillflow.graph.vertices import LEAVING

SENDER = "sender"
"""For each place in that order, the number of its vertex."""

PLACE = "place"
"""For each vertex, its place."""


def senders(backend: Backend, counted: Frame) -> Frame:
    """The function of a task for `SENDER`."""
    return Frame(backend, {SENDER: backend.sort_order([counted[LEAVING]], [True])})


def places(backend: Backend, order: Frame) -> Frame:
    """The function of a task for `PLACE`, given `senders`."""
    return Frame(backend, {PLACE: backend.sort_order([order[SENDER]])})
