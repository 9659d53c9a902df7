"""SQL's window functions."""

from spillflow.ops.window.operator import Window

__all__ = ["Window"]
