"""A pipeline with several outputs: a plan for each, and which of them share their reading."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spillflow.config.load import Pipeline
from spillflow.config.matrix import MatrixConfig
from spillflow.config.pipeline import PipelineConfig
from spillflow.core.errors import ConfigError
from spillflow.pipeline.base import Idle
from spillflow.pipeline.table_plan import TableRunPlan
from spillflow.sinks.filesystem import PATH_KEY


@dataclass(frozen=True)
class OutputsPlan:
    """Each output is published as a pipeline's only one is, and may be up to date on its own."""

    pipeline: Pipeline
    members: Sequence[TableRunPlan | Idle]

    @property
    def config(self) -> PipelineConfig | MatrixConfig:
        """That of the pipeline."""
        return self.pipeline.config

    def check(self) -> None:
        """Raises `ConfigError` if any output's steps, expectations or export do not fit."""
        for member in self.members:
            if not isinstance(member, Idle):
                member.check()


def plan_outputs(
    pipeline: Pipeline, plan_one: Callable[[Pipeline], TableRunPlan | Idle]
) -> OutputsPlan | Idle:
    """`plan_one` for each output. If none has work, the run has none."""
    members = [plan_one(each) for each in pipeline.outputs]
    for one, other in itertools.permutations(members, 2):
        if f"{other.destination.path}/".startswith(f"{one.destination.path}/"):
            with other.pipeline.located():
                problem = (
                    f"Overlaps the output `{one.pipeline.output_name}`. Give each its own path."
                )
                raise ConfigError(problem, PATH_KEY)
    idle = [each for each in members if isinstance(each, Idle)]
    if len(idle) == len(members):
        return dataclasses.replace(idle[0], pipeline=pipeline, members=idle)
    return OutputsPlan(pipeline, _with_branches(members))


def read_alike(one: TableRunPlan, other: TableRunPlan) -> bool:
    """Whether both read the same rows of the source, in the same types."""
    same_types = one.source.schema.equals(other.source.schema, check_metadata=True)
    return (
        same_types and one.increment.files == other.increment.files and _start(one) == _start(other)
    )


def _start(plan: TableRunPlan) -> object:
    """Where a database's or a change feed's rows begin, which its one input does not tell."""
    increment = plan.increment
    if increment.batch is None or increment.batch.open is None:
        return None
    return plan.current.positions if plan.current else {}, increment.positions, increment.complete


def _with_branches(members: Sequence[TableRunPlan | Idle]) -> list[TableRunPlan | Idle]:
    """Outputs that read alike each carry, through the shared steps, what any of them needs."""
    needs: dict[int, set[str]] = {}
    for index, plan in enumerate(members):
        if isinstance(plan, TableRunPlan):
            branch = dataclasses.replace(plan, pinned=frozenset()).query.branch
            needs[index] = {ref.id for ref in branch.columns} if branch else set()

    def with_branch(plan: TableRunPlan) -> TableRunPlan:
        others = ((needs[i], m) for i, m in enumerate(members) if isinstance(m, TableRunPlan))
        alike = [ids for ids, other in others if read_alike(plan, other)]
        return (
            dataclasses.replace(plan, pinned=frozenset().union(*alike)) if len(alike) > 1 else plan
        )

    return [with_branch(each) if isinstance(each, TableRunPlan) else each for each in members]
