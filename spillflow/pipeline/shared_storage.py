"""How workers that this run did not start get at the files in its work folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from spillflow.core.errors import ConfigError
from spillflow.engine import Executor
from spillflow.engine.handover import Handover
from spillflow.pipeline.base import RunPlan
from spillflow.sinks.handover import StoreHandover


def handover_for(plan: RunPlan) -> Handover:
    """Through the output's store, unless the workers are the run's own or the output has none."""
    url = plan.destination.handover_url
    if plan.cluster is not None or url is None:
        return Handover()
    return StoreHandover(url, plan.destination.config.storage_options, plan.current)


def require_shared_storage(folder: Path, executor: Executor, users: Sequence[str]) -> None:
    """Raises if any `users` need it, unless every worker sees `folder`, which was just made."""
    if executor.client is None or not users:
        return
    for worker, seen in executor.client.run(os.path.isdir, str(folder), on_error="ignore").items():
        if not seen:
            raise ConfigError(
                f"The worker {worker} cannot see {folder}, and must for {' and '.join(users)}. "
                "Set this to a folder that every machine mounts at the same path.",
                ("export", "work_directory"),
            )
