"""Prefect tasks, one for each stage. They call the library."""

from spillflow import telemetry

telemetry.turn_off()
