"""Prefect tasks, one for each stage. They call the library."""

from spillflow.core import telemetry

telemetry.disable_telemetry()
