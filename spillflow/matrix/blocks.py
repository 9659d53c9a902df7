"""An array cut into row blocks, which tasks read for themselves or find on the workers."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from spillflow.backend import Backend
from spillflow.backend.arrays import Array, ArrayBackend, get_array_backend
from spillflow.backend.timing import phase
from spillflow.engine.executor import Executor
from spillflow.engine.tasks import Task
from spillflow.matrix.expression import ArraySpec
from spillflow.memory.spillable import make_spillable

Reader = Callable[[ArrayBackend], Array]
"""Reads or generates one block. It is pickled and called on a worker."""


def spans(rows: int, height: int) -> list[slice]:
    """The rows of each block. There is at least one."""
    return [slice(start, min(rows, start + height)) for start in range(0, max(1, rows), height)]


@dataclass(frozen=True)
class BlockedArray:
    """Every block but the last has `height` rows."""

    spec: ArraySpec
    height: int
    parts: Sequence[Reader | Task]

    @property
    def spans(self) -> list[slice]:
        """The rows of each block."""
        return spans(self.spec.rows, self.height)


def block_task(
    executor: Executor,
    name: str,
    function: Callable[[ArrayBackend, dict[Any, Array]], Any],
    inputs: Mapping[Any, Reader | Task],
) -> Task:
    """One task that gets the inputs, and calls `function(arrays, values)` with the same keys."""
    tasks = {key: each for key, each in inputs.items() if isinstance(each, Task)}
    readers = {key: each for key, each in inputs.items() if not isinstance(each, Task)}
    return executor.task(name, partial(_call, function, readers, list(tasks)), *tasks.values())


def _call(
    function: Callable[[ArrayBackend, dict[Any, Array]], Any],
    readers: Mapping[Any, Reader],
    keys: Sequence[Any],
    backend: Backend,
    *given: Array,
) -> Any:
    arrays = get_array_backend(backend.name)
    with arrays.working():
        with phase("load"):
            values = {key: read(arrays) for key, read in readers.items()}
        return function(arrays, values | dict(zip(keys, given, strict=True)))


def persist_arrays(
    executor: Executor, arrays: Mapping[str, BlockedArray], label: str
) -> dict[str, BlockedArray]:
    """Puts the arrays on the workers. The same rows of equally long ones go to the same worker."""
    tasks: dict[tuple[str, int], Task] = {}
    for rows in {each.spec.rows for each in arrays.values()}:
        names = [name for name, each in arrays.items() if each.spec.rows == rows]
        for i, parts in enumerate(zip(*(arrays[name].parts for name in names), strict=True)):
            bundle = block_task(executor, "read", _bundle, dict(zip(names, parts, strict=True)))
            for name in names:
                tasks[name, i] = executor.task("block", partial(_pick, name), bundle)
    kept = dict(zip(tasks, executor.persist(list(tasks.values()), label), strict=True))
    return {
        name: dataclasses.replace(each, parts=[kept[name, i] for i in range(len(each.parts))])
        for name, each in arrays.items()
    }


def _bundle(_: ArrayBackend, values: dict[str, Array]) -> dict[str, Any]:
    return {name: make_spillable(value) for name, value in values.items()}


def _pick(name: str, _: Backend, bundle: Mapping[str, Any]) -> Any:
    return bundle[name]
