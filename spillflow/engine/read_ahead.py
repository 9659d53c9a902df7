"""Reading tables before any step asks for them, while the steps before that one run."""

import dataclasses
from collections.abc import Mapping

from spillflow.engine.executor import Executor
from spillflow.engine.table import Table, to_held
from spillflow.engine.tasks import Task

_THREADS_LEFT_FREE = 2


def reading_lanes(executor: Executor) -> int:
    """How many partitions are read ahead at a time, which leaves threads for the steps."""
    lanes = executor.threads - _THREADS_LEFT_FREE
    return lanes * executor.workers if executor.client and lanes >= _THREADS_LEFT_FREE else 0


def read_ahead(
    executor: Executor, tables: Mapping[str, Table]
) -> tuple[dict[str, Table], list[Task]]:
    """The tables as the workers will hold them, and the tasks to start for that.

    The smallest table is read first. Each partition is decoded once, however many steps read it.
    """
    lanes, tasks, held = reading_lanes(executor), list[Task](), {}
    for name, table in sorted(tables.items(), key=lambda item: item[1].nbytes):
        parts = list(table.parts)
        for i, part in enumerate(parts):
            if isinstance(part.source, Task):
                continue
            turn = [executor.after(tasks[-lanes])] if len(tasks) >= lanes else []
            whole = dataclasses.replace(part, row_filter=None)
            task = table.task(executor, "read", whole, to_held, table.schema.names, *turn)
            tasks.append(executor.start_on_use(task))
            parts[i] = dataclasses.replace(part, source=tasks[-1])
        held[name] = dataclasses.replace(table, parts=parts)
    return held, tasks
