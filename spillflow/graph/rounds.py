"""Running an algorithm in rounds, in each of which every vertex hears from its neighbours."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from spillflow.backend import Backend, Column, Frame, Resident
from spillflow.backend.graph import Fold
from spillflow.engine import Task
from spillflow.graph.blocks import Block
from spillflow.graph.build import Graph
from spillflow.graph.senders import SENDER

VALUE = "value"
"""The column of a state that becomes the result."""

# One task does not run on for ever, so that progress shows and a run can be cancelled.
_ROUNDS_PER_TASK = 64


@dataclass(frozen=True)
class Status:
    """All that the flow process hears of a round. `change` is how much the last one changed."""

    rounds: int = 0
    change: float = 0.0
    done: bool = False


@dataclass(frozen=True)
class State(Resident):
    """A row for each vertex."""

    vectors: Frame
    status: Status = Status()

    def frames(self) -> Iterable[Frame]:
        return (self.vectors,)


class Rule(ABC):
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


def iterate(graph: Graph, rule: Rule, state: Task, label: str) -> tuple[Task, Status]:
    """Runs rounds from a first `State`. Gives a task for the last one, and how it ended."""
    executor, status = graph.executor, Status()
    fits = len(graph.lanes) == 1 and graph.nbytes <= executor.cache_size
    step = _in_one_task if fits or len(graph.blocks) == 1 else _over_blocks
    while not status.done:
        state = step(graph, rule, state, status.rounds)
        shown = f"{label}, round {status.rounds + 1}"
        state, told = executor.persist([state, executor.task("status", _status, state)], shown)
        (status,) = executor.compute([told], "")
    return state, status


def _in_one_task(graph: Graph, rule: Rule, state: Task, _: int) -> Task:
    """Where one worker holds all blocks at once, Dask would take longer than a round does."""
    with graph.lanes.of(0):
        return graph.executor.task(
            "rounds", partial(_run_rounds, rule), state, graph.senders, *graph.blocks
        )


def _over_blocks(graph: Graph, rule: Rule, state: Task, rounds: int) -> Task:
    """A task for each block, so that blocks can spill, and each worker takes its own."""
    executor, pulled = graph.executor, []
    message = executor.task("message", partial(_message, rule), state, graph.senders)
    # Rounds go up and down the blocks by turns, and so start with those that have not spilled.
    direction = 1 if rounds % 2 else -1
    for index, block in enumerate(graph.blocks):
        with graph.lanes.of(index, priority=direction * index):
            pulled.append(executor.task("pull", partial(_pull, rule.how), block, message))
    with graph.lanes.of(0):
        return executor.task("update", partial(_update, rule), state, *pulled)


def _run_rounds(rule: Rule, backend: Backend, state: State, order: Frame, *blocks: Block) -> State:
    for _ in range(_ROUNDS_PER_TASK):
        message = _message(rule, backend, state, order)
        state = _update(
            rule, backend, state, *(_pull(rule.how, backend, b, message) for b in blocks)
        )
        if state.status.done:
            break
    return state


def _message(rule: Rule, backend: Backend, state: State, order: Frame) -> Frame:
    return Frame(backend, {VALUE: rule.message(state.vectors).take(order[SENDER])})


def _pull(how: Fold, backend: Backend, block: Block, message: Frame) -> Frame:
    return Frame(backend, {VALUE: block.pull(how, message[VALUE])})


def _update(rule: Rule, backend: Backend, state: State, *pulled: Frame) -> State:
    values, change = rule.update(state.vectors, backend.concat(pulled)[VALUE])
    rounds = state.status.rounds + 1
    status = Status(rounds, change, rule.is_done(rounds, change))
    return State(state.vectors.assign({VALUE: values}), status)


def _status(_: Backend, state: State) -> Status:
    return state.status
