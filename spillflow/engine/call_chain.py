"""What a task runs, and how that reaches a worker."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from distributed.protocol import pickle

from spillflow.core.errors import SpillflowError


class CallChain:
    """Calls the first function on a task's inputs, and each other one on the result before."""

    __slots__ = ("functions", "token")

    def __init__(self, token: str, functions: Sequence[Callable[..., Any]]) -> None:
        self.token, self.functions = token, functions

    def __call__(self, *inputs: Any) -> Any:
        result = self.functions[0](*inputs)
        for function in self.functions[1:]:
            result = function(result)
        return result

    def __dask_tokenize__(self) -> str:
        """Dask would otherwise pickle all that the functions hold, several times, to hash it."""
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph goes to the scheduler as one pickle, in which tasks share what they hold."""
        return _ScheduledChain, (self.token, self.functions)


class _ScheduledChain(CallChain):
    """Dask closes a worker for good if it cannot unpickle a task. This one fails when it runs."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        buffers: list[Any] = []
        pickled = pickle.dumps(self.functions, buffer_callback=buffers.append)
        return _load, (self.token, pickled, buffers)


def _load(token: str, pickled: bytes, buffers: Sequence[Any]) -> CallChain:
    try:
        return _ScheduledChain(token, pickle.loads(pickled, buffers=buffers))
    except Exception as error:
        return _ScheduledChain(token, [partial(_refuse, f"{type(error).__name__}: {error}")])


def _refuse(cause: str, *_: Any) -> NoReturn:
    raise SpillflowError(
        f"A worker cannot load the code of a step ({cause}). Install the same packages on every "
        "worker, and start the workers again."
    )
