"""Operators put together: planning, fitting, applying and saving."""

from spillflow.workflow.fitted import Fitted
from spillflow.workflow.fitting import fit
from spillflow.workflow.program import Program
from spillflow.workflow.saved import load_fitted, save_fitted
from spillflow.workflow.steps import compile_steps

__all__ = ["Fitted", "Program", "compile_steps", "fit", "load_fitted", "save_fitted"]
