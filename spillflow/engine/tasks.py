"""Tasks, and the Dask graph that runs some.

Each `dask.delayed` call copies the graph below it, so a shuffle's took time that grew with the
square of its tasks. Here a task only points to its inputs, and the graph is gathered once.
"""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from dask import task_spec
from dask.delayed import Delayed
from distributed import Future


class Task:
    """A result that is yet to be computed, or that is held for as long as this object is."""

    __slots__ = ("entries", "inputs", "key")

    def __init__(self, key: Any, entries: Mapping[Any, Any], inputs: Sequence["Task"] = ()) -> None:
        self.key, self.entries, self.inputs = key, entries, inputs

    @classmethod
    def calling(cls, name: str, function: Callable[..., Any], *inputs: "Task") -> "Task":
        """`function` of the inputs' results."""
        key = f"{name}-{uuid.uuid4().hex}"
        arguments = (task_spec.TaskRef(each.key) for each in inputs)
        return cls(key, {key: task_spec.Task(key, function, *arguments)}, inputs)

    @classmethod
    def holding(cls, key: Any, value: Any) -> "Task":
        """A result that this process has."""
        return cls(key, {key: task_spec.DataNode(key, value)})

    @classmethod
    def awaiting(cls, future: Future[Any]) -> "Task":
        """A result that the workers have, or will have."""
        return cls(future.key, {future.key: future})

    @classmethod
    def of_delayed(cls, delayed: Delayed) -> "Task":
        """A piece of another Dask collection."""
        return cls(delayed.key, delayed.dask)

    @property
    def future(self) -> Future[Any]:
        """That of a task that `Executor.start` has given on a cluster."""
        future: Future[Any] = self.entries[self.key]
        return future

    def to_delayed(self) -> Delayed:
        """The same work for Dask's collections."""
        return Delayed(self.key, graph_of([self]))


def graph_of(tasks: Iterable[Task]) -> dict[Any, Any]:
    """The tasks and all that they need. What is held is not computed again."""
    graph: dict[Any, Any] = {}
    held: dict[Any, Any] = {}
    seen: set[int] = set()
    pending = list(tasks)
    while pending:
        task = pending.pop()
        if id(task.entries) not in seen:
            seen.add(id(task.entries))
            is_held = isinstance(task.entries.get(task.key), Future | task_spec.DataNode)
            (held if is_held else graph).update(task.entries)
            pending += task.inputs
    return graph | held
