"""Tasks, and the Dask graph that runs some.

Each `dask.delayed` call copies the graph below it, so a shuffle's took time that grew with the
square of its tasks. Here a task only points to its inputs, and the graph is gathered once.
"""

import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dask import task_spec
from dask.delayed import Delayed
from distributed import Future

from spillflow.engine.call_chain import CallChain


@dataclass(frozen=True)
class Placement:
    """The worker that a task should run on, unless that is gone, and its priority in Dask."""

    worker: str | None = None
    priority: int = 0


class Task:
    """A result that is yet to be computed, or that is held for as long as this object is.

    One that `stays` is held from the first time that another task needs it.
    """

    __slots__ = ("_unsent", "entries", "inputs", "key", "name", "placement", "stays")

    def __init__(self, key: Any, entries: Mapping[Any, Any], inputs: Sequence["Task"] = ()) -> None:
        self.key, self.entries, self.inputs = key, entries, inputs
        self.placement: Placement | None = None
        self.name: str | None = None
        self.stays = False
        self._unsent: Sequence[Callable[..., Any]] = ()

    @classmethod
    def calling(cls, name: str, function: Callable[..., Any], *inputs: "Task") -> "Task":
        """`function` of the inputs' results."""
        task = cls(f"{name}-{uuid.uuid4().hex}", {})
        task.name = name
        task._define([function], inputs)
        return task

    def _define(self, functions: Sequence[Callable[..., Any]], inputs: Sequence["Task"]) -> None:
        arguments = (task_spec.TaskRef(each.key) for each in inputs)
        self.entries = {
            self.key: task_spec.Task(self.key, CallChain(self.key, functions), *arguments)
        }
        self.inputs, self._unsent = inputs, functions

    def hold(self, future: Future[Any]) -> None:
        """From now on it stands for that result, and lets go of its inputs."""
        self.entries, self.inputs, self.stays = {self.key: future}, (), False
        self.placement = None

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


def fuse(tasks: Sequence[Task]) -> list[Task]:
    """Readies tasks for a cluster, and gives those among all that they need which stay.

    A task takes over the work of its only input if nothing else needs that, since each step from
    one task to the next goes through the scheduler. What a scheduler has seen never changes.
    """
    needed = list(_needed(tasks))
    users = Counter(each.key for task in needed for each in task.inputs)
    users.update(task.key for task in tasks)
    for task in needed:
        while task._unsent and len(task.inputs) == 1:
            (only,) = task.inputs
            if users[only.key] > 1 or only.stays or only.placement != task.placement:
                break
            if not only._unsent:
                break
            task._define([*only._unsent, *task._unsent], only.inputs)
            only._unsent = ()
    for task in needed:
        task._unsent = ()
    return [task for task in needed if task.stays]


def graph_of(tasks: Iterable[Task]) -> dict[Any, Any]:
    """The tasks and all that they need. What is held is not computed again."""
    graph: dict[Any, Any] = {}
    held: dict[Any, Any] = {}
    for task in _needed(tasks):
        is_held = isinstance(task.entries.get(task.key), Future | task_spec.DataNode)
        (held if is_held else graph).update(task.entries)
    return graph | held


def annotations_of(tasks: Iterable[Task]) -> dict[str, Any]:
    """The placements in that graph, as arguments for `dask.annotate`."""
    placed = {task.key: task.placement for task in _needed(tasks) if task.placement}
    if not placed:
        return {}
    workers = defaultdict(list, {key: [each.worker] for key, each in placed.items() if each.worker})
    priorities = defaultdict(int, {key: each.priority for key, each in placed.items()})
    return {
        "workers": workers.__getitem__,
        "priority": priorities.__getitem__,
        "allow_other_workers": True,
    }


def _needed(tasks: Iterable[Task]) -> Iterator[Task]:
    seen: set[int] = set()
    pending = list(tasks)
    while pending:
        task = pending.pop()
        if id(task.entries) not in seen:
            seen.add(id(task.entries))
            pending += task.inputs
            yield task
