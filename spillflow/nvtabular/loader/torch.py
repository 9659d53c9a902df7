"""Stands in for `nvtabular.loader.torch` and `merlin.dataloader.torch`."""

from spillflow.api.loader.loader import Loader
from spillflow.api.nvtabular.torch import DLDataLoader, TorchAsyncItr

__all__ = ["DLDataLoader", "Loader", "TorchAsyncItr"]
