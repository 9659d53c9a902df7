"""Reading further sources while the stages before the steps run."""

from collections.abc import Mapping

from spillflow.engine import Executor, Table
from spillflow.engine.derived import Holding
from spillflow.workflow.program import Program


def read_ahead(
    program: Program, executor: Executor, further: Mapping[str, Table], room: int
) -> dict[int, Holding]:
    """Begins each table-wide step's reading, by its stage, while whole sources fit in `room`."""
    begun: dict[int, Holding] = {}
    if executor.client is None or not further:
        return begun
    demands = program.demands(program.fitting)
    for stage, barrier in enumerate(program.barriers):
        operator, wanted = barrier.operator, demands[stage + 1].entering
        names = filter(None, (getattr(operator, option) for option in operator.source_options))
        size = sum(further[name].nbytes for name in names)
        adds = [value.column.name for value in barrier.outputs if value.key in wanted]
        if size <= room and (holding := operator.read_ahead(executor, further, adds)):
            begun[stage] = holding
            room -= size
    return begun
