"""Runs work on partitions, on a Dask cluster or in this process."""

from spillflow.engine.executor import Executor
from spillflow.engine.progress import Progress
from spillflow.engine.table import ROW, Partition, Reader, Table
from spillflow.engine.tasks import Task

__all__ = ["ROW", "Executor", "Partition", "Progress", "Reader", "Table", "Task"]
