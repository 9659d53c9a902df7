"""Stands in for `nvtabular.utils`, `merlin.core.utils` and `merlin.core.dispatch`."""

from spillflow.api.nvtabular.utils import Distributed, device_mem_size, get_lib

__all__ = ["Distributed", "device_mem_size", "get_lib"]
