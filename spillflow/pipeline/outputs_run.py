"""The stages of a run with several outputs."""

from collections.abc import Sequence

from spillflow.core.errors import SpillflowError
from spillflow.pipeline.outputs import OutputsPlan, read_alike
from spillflow.pipeline.run import TableRun
from spillflow.report.record import RunRecorder
from spillflow.sinks.base import CommitError
from spillflow.sinks.manifest import Manifest


class OutputsRun:
    """Takes all outputs through each stage before the next, so that every gate comes first.

    Of those that read alike, the first reads, checks and runs the shared steps for the others.
    """

    def __init__(self, plan: OutputsPlan, runs: Sequence[TableRun]) -> None:
        self.plan, self.runs = plan, runs
        for index, run in enumerate(runs):
            alike = (each for each in runs[:index] if read_alike(each.plan, run.plan))
            run.leader = next(alike, None)
        self._passed = dict.fromkeys(("ingest", "validate", "transform"), 0)

    @property
    def record(self) -> RunRecorder:
        """That of the output whose gate closed, or else the first's."""
        closed = (run for run in self.runs if any(o.blocking for o in run.record.gate.outcomes))
        return next(closed, self.runs[0]).record

    def _each(self, stage: str) -> None:
        """A stage that is tried again goes on with the output at which it failed."""
        for run in self.runs[self._passed[stage] :]:
            getattr(run, stage)()
            self._passed[stage] += 1

    def ingest(self) -> None:
        """Reads the source."""
        self._each("ingest")

    def validate(self) -> None:
        """Checks the sources."""
        self._each("validate")

    def transform(self) -> None:
        """Runs the shared steps once, and each output's own steps and gate."""
        self._each("transform")

    def export(self) -> Manifest:
        """Writes all outputs' files, where no reader sees them, and then publishes each."""
        waiting = [run for run in self.runs if not run.is_published]
        try:
            manifests = [run.export(publish=False) for run in waiting]
            for run in waiting:
                if not run.is_published:
                    run.export()
        except Exception:
            for run in waiting:
                run.discard_written()
            raise
        return manifests[0]

    def half_published(self, error: Exception) -> Exception:
        """The error, for a run that has published some of its outputs."""
        done, left = (
            ", ".join(
                f"`{r.plan.pipeline.output_name}`" for r in self.runs if r.is_published is state
            )
            for state in (True, False)
        )
        cause = error if isinstance(error, SpillflowError) else repr(error)
        return CommitError(
            f"Published {done}. The next run completes {left}, which stopped: {cause}"
        )
