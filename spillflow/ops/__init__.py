"""The operators, under NVTabular's names."""

from spillflow.ops.base import REGISTRY, FittedOperator, Operator, register
from spillflow.ops.categorify import Categorify
from spillflow.ops.numeric import Clip, FillMissing, LogOp, Normalize

__all__ = [
    "REGISTRY",
    "Categorify",
    "Clip",
    "FillMissing",
    "FittedOperator",
    "LogOp",
    "Normalize",
    "Operator",
    "register",
]
