"""How the engine tells of long work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Hears of each batch of tasks. This base class stays silent."""

    @contextmanager
    def batch(self, label: str, total: int) -> Iterator[Callable[[], None]]:
        """Spans `total` tasks, and yields what to call as each one finishes.

        A batch without a label is not worth showing.
        """
        yield lambda: None
