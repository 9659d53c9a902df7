"""Prefect flows. Wiring only."""

from spillflow import telemetry

telemetry.turn_off()
