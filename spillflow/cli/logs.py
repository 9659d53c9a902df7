"""What the command line shows of the log. The Prefect UI still gets all of it."""

import logging

from spillflow.config.secrets import redact
from spillflow.report.progress import console

_ENGINE_MODULES = ("flow_engine", "task_engine", "task_runners")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        ours = record.name == "spillflow" or record.module == "progress"
        # A failure reaches the user once, as the command's last message.
        retold = record.module in _ENGINE_MODULES and "Retry" not in record.getMessage()
        if ours or (record.levelno >= logging.WARNING and not retold) or _is_retry(record):
            label = "Warning: " if record.levelno >= logging.WARNING else ""
            label = "Error: " if ours and record.levelno >= logging.ERROR else label
            console().print(label + redact(record.getMessage()), soft_wrap=True)


def _is_retry(record: logging.LogRecord) -> bool:
    return record.module == "task_engine" and " will start " in record.getMessage()


def show_logs() -> None:
    """Prints Spillflow's messages and others' warnings, in place of Prefect's console log."""
    logging.getLogger("spillflow").setLevel(logging.INFO)
    logging.getLogger().handlers = [_Console()]
