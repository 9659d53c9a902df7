"""Turning assignments into tasks.

A result that only one later pass reads is left lazy, so that its blocks stream from file to file.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from spillflow.backend.arrays import Array, ArrayBackend
from spillflow.engine.executor import Executor
from spillflow.engine.tasks import Task
from spillflow.matrix.blocks import BlockedArray, Reader, block_task, spans
from spillflow.matrix.evaluate import evaluate
from spillflow.matrix.expression import Node
from spillflow.matrix.passes import PASSES, own_nodes, row_inputs
from spillflow.matrix.program import Assignment, Program

_FAN_IN = 8


def assign_all(
    program: Program,
    sources: Mapping[str, BlockedArray],
    heights: Mapping[int, int],
    executor: Executor,
) -> dict[str, BlockedArray]:
    """Every array as it is after the last assignment."""
    state = _State(dict(sources), heights, executor)
    for position, each in enumerate(program.assignments):
        if each.stays_in_its_rows:
            state.assign(each, each.iterations, program.is_reread(each.name, position))
            continue
        with executor.progress.batch(f"Computing {each.name}", each.iterations) as advance:
            for _ in range(each.iterations):
                state.assign(each, 1, hold=True, quiet=True)
                advance()
    return state.arrays


class _State:
    def __init__(
        self, arrays: dict[str, BlockedArray], heights: Mapping[int, int], executor: Executor
    ) -> None:
        self.arrays, self._heights, self._executor = arrays, heights, executor
        self._wholes: dict[Node, Task] = {}

    def assign(self, step: Assignment, iterations: int, hold: bool, quiet: bool = False) -> None:
        label = "" if quiet else f"Computing {step.name}"
        tasks = self._tasks(step.node, step.name, iterations)
        parts = self._executor.persist(tasks, label) if hold else tasks
        self.arrays[step.name] = BlockedArray(step.node.spec, self._heights[step.node.value], parts)
        self._wholes = {n: task for n, task in self._wholes.items() if not n.reads(step.name)}

    def _tasks(self, node: Node, name: str = "", iterations: int = 1) -> list[Task]:
        (body,) = node.args
        wholes = {each: self._whole(each) for each in own_nodes(body) if each.op in PASSES}
        names, tasks = row_inputs(node), []
        for i, rows in enumerate(spans(node.value, self._heights[node.value])):
            inputs: dict[Any, Reader | Task] = {n: self.arrays[n].parts[i] for n in names}
            function = partial(_iterate, body, rows, name, iterations)
            tasks.append(block_task(self._executor, "matrix", function, inputs | wholes))
        return tasks

    def _whole(self, node: Node) -> Task:
        """Computed once for as long as its inputs stay. Dask sends it to each worker once."""
        if node not in self._wholes:
            level = self._tasks(node)
            combine = _stacked if node.op == "stack" else _added
            while len(level) > 1:
                groups = (level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN))
                level = [
                    block_task(self._executor, "merge", combine, dict(enumerate(group)))
                    for group in groups
                ]
            (self._wholes[node],) = self._executor.persist(level, "")
        return self._wholes[node]


def _iterate(
    body: Node,
    rows: slice,
    name: str,
    iterations: int,
    arrays: ArrayBackend,
    values: dict[Any, Array],
) -> Array:
    with arrays.repeating() if iterations > 1 else nullcontext():
        for _ in range(iterations):
            values[name] = evaluate(body, arrays, values, rows)
    return values[name]


def _stacked(arrays: ArrayBackend, blocks: dict[int, Array]) -> Array:
    return arrays.xp.concatenate(list(blocks.values()))


def _added(arrays: ArrayBackend, partials: dict[int, Array]) -> Array:
    first, *others = partials.values()
    total = arrays.xp.array(first, np.float64)
    for each in others:
        total += each
    return total.astype(first.dtype, copy=False)
