"""NVTabular's own loader for PyTorch, which names its columns by their roles."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from spillflow.api.loader.loader import Loader
from spillflow.api.nvtabular.schema import listed


class TorchAsyncItr(Loader):
    """A `Loader` of `cats`, `conts` and `labels`, or without any, of the schema's columns."""

    def __init__(
        self,
        dataset: Any,
        cats: Sequence[str] | None = None,
        conts: Sequence[str] | None = None,
        labels: Sequence[str] | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        **options: Any,
    ) -> None:
        columns = None if cats is None and conts is None else [*listed(cats), *listed(conts)]
        super().__init__(dataset, batch_size, shuffle, columns=columns, labels=labels, **options)


class DLDataLoader:
    """The loader's batches, through `collate_fn`. The other options have nothing to act on."""

    def __init__(
        self, dataset: Loader, collate_fn: Callable[[Any], Any] | None = None, **_: Any
    ) -> None:
        self.dataset, self._collate = dataset, collate_fn

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.dataset) if self._collate is None else map(self._collate, self.dataset)
