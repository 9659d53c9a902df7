"""Running plans, for flows and the Python API alike."""

from spillflow.runtime.execution import Execution
from spillflow.runtime.runtime import Runtime
from spillflow.runtime.state import FittedState

__all__ = ["Execution", "FittedState", "Runtime"]
