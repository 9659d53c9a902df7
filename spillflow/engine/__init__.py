"""Runs work on partitions, on a Dask cluster or in this process."""

from spillflow.engine.executor import Executor, Task
from spillflow.engine.progress import Progress
from spillflow.engine.table import ROW, Partition, Reader, Table

__all__ = ["ROW", "Executor", "Partition", "Progress", "Reader", "Table", "Task"]
