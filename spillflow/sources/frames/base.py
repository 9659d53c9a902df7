"""What sources without files share."""

from abc import abstractmethod
from collections.abc import Sequence

from spillflow.engine import Executor, Table
from spillflow.sources.base import OpenedSource, Predicate, Source


class FrameSource(Source):
    """Rows that have no files to skip and no malformed lines."""

    @abstractmethod
    def table(self, executor: Executor, columns: Sequence[str] | None) -> Table:
        """A table with at least those columns."""

    def open(
        self,
        executor: Executor,
        columns: Sequence[str] | None = None,
        quarantine: str | None = None,
        predicates: Sequence[Predicate] = (),
    ) -> OpenedSource:
        return OpenedSource(self.table(executor, columns), (), self.schema)
