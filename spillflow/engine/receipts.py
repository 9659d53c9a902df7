"""A few numbers that a task tells the flow process beside its result, such as that result's size.

They travel as a Dask event, just ahead of the news that the task is done. So they cost neither
another task nor a round trip.
"""

import uuid
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from distributed import Client, get_worker

_TOPIC = "spillflow-receipts"
_awaited: "weakref.WeakValueDictionary[str, Receipt]" = weakref.WeakValueDictionary()
_subscribers: "weakref.WeakSet[Client]" = weakref.WeakSet()


class Receipt:
    """A task calls `send` with its numbers, and `numbers` has them once that task is done."""

    numbers: tuple[int, ...]

    def __init__(self, client: Client | None) -> None:
        token = uuid.uuid4().hex
        _awaited[token] = self
        self.send: Callable[..., None] = partial(_deliver if client is None else _publish, token)
        if client is not None and client not in _subscribers:
            client.subscribe_topic(_TOPIC, _on_event)
            _subscribers.add(client)


def _publish(token: str, *numbers: int) -> None:
    get_worker().log_event(_TOPIC, [token, *map(int, numbers)])


def _on_event(event: tuple[float, Any]) -> None:
    _deliver(*event[1])


def _deliver(token: str, *numbers: int) -> None:
    if (receipt := _awaited.get(token)) is not None:
        receipt.numbers = numbers
