"""Turning off the usage reports of Prefect and Great Expectations."""

import os

OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "GX_ANALYTICS_ENABLED": "false",
}


def disable_telemetry() -> None:
    """Call before importing either. It also covers child processes, and yields to the user."""
    for name, value in OFF.items():
        os.environ.setdefault(name, value)
