"""Prefect tasks, one for each stage. They call the library."""

from spillflow.core import telemetry

telemetry.turn_off()
