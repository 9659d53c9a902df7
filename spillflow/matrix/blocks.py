"""An array cut into row blocks, which tasks read for themselves or find on the workers."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from spillflow.backend import Backend
from spillflow.backend.arrays import Array, Arrays, arrays_of
from spillflow.backend.clock import phase
from spillflow.engine.executor import Executor, Task
from spillflow.matrix.expression import Spec
from spillflow.memory.kept import keep

Reader = Callable[[Arrays], Array]
"""Reads or generates one block. It is pickled and called on a worker."""


def spans(rows: int, height: int) -> list[slice]:
    """The rows of each block. There is at least one."""
    return [slice(start, min(rows, start + height)) for start in range(0, max(1, rows), height)]


@dataclass(frozen=True)
class Blocks:
    """Every block but the last has `height` rows."""

    spec: Spec
    height: int
    parts: Sequence[Reader | Task]

    @property
    def spans(self) -> list[slice]:
        """The rows of each block."""
        return spans(self.spec.rows, self.height)


def block_task(
    executor: Executor,
    name: str,
    function: Callable[[Arrays, dict[Any, Array]], Any],
    inputs: Mapping[Any, Reader | Task],
) -> Task:
    """One task that gets the inputs, and calls `function(arrays, values)` with the same keys."""
    tasks = {key: each for key, each in inputs.items() if isinstance(each, Task)}
    readers = {key: each for key, each in inputs.items() if key not in tasks}
    return executor.task(name, partial(_call, function, readers, list(tasks)), *tasks.values())


def _call(
    function: Callable[[Arrays, dict[Any, Array]], Any],
    readers: Mapping[Any, Reader],
    keys: Sequence[Any],
    backend: Backend,
    *given: Array,
) -> Any:
    arrays = arrays_of(backend.name)
    with arrays.working():
        with phase("load"):
            values = {key: read(arrays) for key, read in readers.items()}
        return function(arrays, values | dict(zip(keys, given, strict=True)))


def held(executor: Executor, arrays: Mapping[str, Blocks], label: str) -> dict[str, Blocks]:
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


def _bundle(_: Arrays, values: dict[str, Array]) -> dict[str, Any]:
    return {name: keep(value) for name, value in values.items()}


def _pick(name: str, _: Backend, bundle: Mapping[str, Any]) -> Any:
    return bundle[name]
