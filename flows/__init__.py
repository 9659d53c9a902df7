"""Prefect flows. Wiring only."""

from spillflow.core import telemetry

telemetry.turn_off()
