"""NVTabular's own loader for PyTorch, which names its columns by their roles."""

from collections.abc import Sequence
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


def DLDataLoader(dataset: Loader, **_: Any) -> Loader:
    """The loader itself. The options of PyTorch's `DataLoader` have nothing to act on."""
    return dataset
