"""Prefect flows. Wiring only."""

from spillflow.core import telemetry

telemetry.disable_telemetry()
