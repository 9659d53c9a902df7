"""Checking that workers which this run did not start can see its work folder."""

import os
from pathlib import Path

from spillflow.core.errors import ConfigError
from spillflow.engine import Executor


def require_shared_storage(folder: Path, executor: Executor) -> None:
    """Raises unless every worker sees `folder`, which this process has just made."""
    if executor.client is None:
        return
    for worker, seen in executor.client.run(os.path.isdir, str(folder)).items():
        if not seen:
            raise ConfigError(
                f"The worker {worker} cannot see {folder}. Set this to a folder that every "
                "machine mounts at the same path.",
                ("export", "work_directory"),
            )
