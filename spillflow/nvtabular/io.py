"""Stands in for `nvtabular.io` and `merlin.io`."""

from spillflow.api.nvtabular.dataset import Dataset
from spillflow.api.output import Shuffle

__all__ = ["Dataset", "Shuffle"]
