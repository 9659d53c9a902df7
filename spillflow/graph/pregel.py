"""Running a vertex program as Pregel does: in rounds of messages between neighbours."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from spillflow.backend import Backend, Column, Frame, FrameContainer
from spillflow.backend.graph import Fold
from spillflow.engine import Task
from spillflow.graph.blocks import EdgeBlock
from spillflow.graph.build import Graph
from spillflow.graph.senders import SENDER

VALUE = "value"
"""The column of a state that becomes the result."""

# One task does not run on for ever, so that progress shows and a run can be cancelled.
_ROUNDS_PER_TASK = 64


@dataclass(frozen=True)
class RoundStatus:
    """All that the flow process hears of a round. `change` is how much the last one changed."""

    rounds: int = 0
    change: float = 0.0
    done: bool = False


@dataclass(frozen=True)
class VertexState(FrameContainer):
    """A row for each vertex."""

    vectors: Frame
    status: RoundStatus = RoundStatus()

    def frames(self) -> Iterable[Frame]:
        return (self.vectors,)


class VertexProgram(ABC):
    """What the vertices do in a round. It is pickled to workers."""

    how: ClassVar[Fold]

    def message(self, vectors: Frame) -> Column:
        """What each vertex sends along its edges."""
        return vectors[VALUE]

    @abstractmethod
    def update(self, vectors: Frame, received: Column) -> tuple[Column, float]:
        """The next `VALUE`, given the fold of the messages to each vertex, and the change."""

    def is_done(self, rounds: int, change: float) -> bool:
        """Whether to stop after that many rounds."""
        return not change


def iterate(graph: Graph, rule: VertexProgram, state: Task, label: str) -> tuple[Task, RoundStatus]:
    """Runs rounds from a first `VertexState`. Gives a task for the last one, and how it ended."""
    executor, status = graph.executor, RoundStatus()
    fits = len(graph.slots) == 1 and graph.nbytes <= executor.cache_size
    step = _in_one_task if fits or len(graph.blocks) == 1 else _over_blocks
    while not status.done:
        state = step(graph, rule, state, status.rounds)
        shown = f"{label}, round {status.rounds + 1}"
        state, told = executor.persist([state, executor.task("status", _status, state)], shown)
        (status,) = executor.compute([told], "")
    return state, status


def _in_one_task(graph: Graph, rule: VertexProgram, state: Task, _: int) -> Task:
    """Where one worker holds all blocks at once, Dask would take longer than a round does."""
    with graph.slots.of(0):
        return graph.executor.task(
            "rounds", partial(_run_rounds, rule), state, graph.senders, *graph.blocks
        )


def _over_blocks(graph: Graph, rule: VertexProgram, state: Task, rounds: int) -> Task:
    """A task for each block, so that blocks can spill, and each worker takes its own."""
    executor, pulled = graph.executor, []
    message = executor.task("message", partial(_message, rule), state, graph.senders)
    # Rounds go up and down the blocks by turns, and so start with those that have not spilled.
    direction = 1 if rounds % 2 else -1
    for index, block in enumerate(graph.blocks):
        with graph.slots.of(index, priority=direction * index):
            pulled.append(executor.task("pull", partial(_pull, rule.how), block, message))
    with graph.slots.of(0):
        return executor.task("update", partial(_update, rule), state, *pulled)


def _run_rounds(
    rule: VertexProgram, backend: Backend, state: VertexState, order: Frame, *blocks: EdgeBlock
) -> VertexState:
    for _ in range(_ROUNDS_PER_TASK):
        message = _message(rule, backend, state, order)
        state = _update(
            rule, backend, state, *(_pull(rule.how, backend, b, message) for b in blocks)
        )
        if state.status.done:
            break
    return state


def _message(rule: VertexProgram, backend: Backend, state: VertexState, order: Frame) -> Frame:
    return Frame(backend, {VALUE: rule.message(state.vectors)}).take(order[SENDER], in_bounds=True)


def _pull(how: Fold, backend: Backend, block: EdgeBlock, message: Frame) -> Frame:
    return Frame(backend, {VALUE: block.pull(how, message[VALUE])})


def _update(
    rule: VertexProgram, backend: Backend, state: VertexState, *pulled: Frame
) -> VertexState:
    values, change = rule.update(state.vectors, backend.concat(pulled)[VALUE])
    rounds = state.status.rounds + 1
    status = RoundStatus(rounds, change, rule.is_done(rounds, change))
    return VertexState(state.vectors.assign({VALUE: values}), status)


def _status(_: Backend, state: VertexState) -> RoundStatus:
    return state.status
