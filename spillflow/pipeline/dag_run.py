"""How each pipeline of a folder went, and what that means for those that read it."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from pydantic import BaseModel, computed_field

from spillflow.config.load import Pipeline
from spillflow.core.errors import MissingInputError, SpillflowError
from spillflow.pipeline.base import Idle
from spillflow.pipeline.dag import Dag
from spillflow.pipeline.plan import AnyPlan
from spillflow.pipeline.session import finish_idle_run, plan_with_retries
from spillflow.pipeline.tracking import RunTracker, reason_of
from spillflow.report.progress import Reporter
from spillflow.report.summary import RunSummary
from spillflow.sinks.choose import sink_for

BLOCKED = "blocked"
_STATUSES = ("failed", BLOCKED, "published", "up to date", "skipped")


class FolderSummary(BaseModel):
    """Each pipeline's summary, in the order of the run. One after a failure is `blocked`."""

    name: str
    pipelines: dict[str, RunSummary] = {}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> str:
        """The first of failed, published, up to date and skipped that any pipeline has."""
        return min((each.status for each in self.pipelines.values()), key=_STATUSES.index)

    def headline(self) -> str:
        """How many pipelines had each outcome, and their rows, on one line."""
        counts = Counter(each.status for each in self.pipelines.values())
        outcomes = ", ".join(f"{counts[status]} {status}" for status in _STATUSES if counts[status])
        own = [out for each in self.pipelines.values() for out in each.outputs.values() or [each]]
        return f"{outcomes}; {sum(each.rows.written for each in own):,} rows out"

    def facts(self) -> list[tuple[str, str]]:
        """Each pipeline and its outcome."""
        return [(name, each.headline(with_reason=True)) for name, each in self.pipelines.items()]

    def __str__(self) -> str:
        width = max(map(len, self.pipelines))
        lines = (f"  {name:<{width}}  {outcome}" for name, outcome in self.facts())
        return "\n".join([f"{self.name}: {self.headline()}", *lines])


class FolderError(SpillflowError):
    """Some pipelines of a folder failed. The exit code is theirs, if they agree on one."""

    summary: FolderSummary


class DagRun:
    """One run of a folder. Its pipelines are attempted in their order."""

    def __init__(self, dag: Dag, reporter: Reporter) -> None:
        self.dag, self._reporter = dag, reporter
        self.summary = FolderSummary(name=dag.name)
        self._exit_codes: set[int] = set()

    def upstream_with(self, name: str, *statuses: str) -> list[str]:
        """The pipelines that it reads, and that ended so."""
        done = self.summary.pipelines
        return [each for each in self.dag.upstream[name] if done[each].status in statuses]

    def plan(self, name: str, *, force: bool, refit: bool) -> AnyPlan | Idle:
        """A pipeline is skipped if its input is missing because the one before it was."""
        loaded = self.dag.pipelines[name]
        try:
            return plan_with_retries(loaded, self._reporter, force=force, refit=refit)
        except MissingInputError:
            if not (skipped := self.upstream_with(name, "skipped")):
                raise
        reason = f"`{skipped[0]}` was skipped, and has not written its input."
        return Idle(loaded, sink_for(loaded.config.export), "skipped", reason)

    def attempt(self, tracker: RunTracker, run: Callable[[], object]) -> RunSummary:
        """Calls `run`, unless the tracker's pipeline is blocked. A failure is logged and kept."""
        loaded = tracker.pipeline
        name = loaded.config.name
        try:
            with tracker:
                if stopped := self.upstream_with(name, "failed", BLOCKED):
                    tracker.finish(_blocked(loaded, stopped[0]))
                else:
                    run()
        except Exception as error:
            self._exit_codes.add(getattr(error, "exit_code", 1))
            self._reporter.fail(f"{name} failed: {reason_of(error)}", error)
        assert tracker.summary is not None
        self.summary.pipelines[name] = tracker.summary
        return tracker.summary

    def finish(self) -> FolderSummary:
        """Raises `FolderError` if any pipeline failed."""
        if not self._exit_codes:
            return self.summary
        error = FolderError(f"{self.summary}\nRun it again to go on from there.")
        error.summary = self.summary
        error.exit_code = min(self._exit_codes) if len(self._exit_codes) == 1 else 1
        raise error


def _blocked(loaded: Pipeline, cause: str) -> RunSummary:
    reason = f"It reads `{cause}`, which did not finish."
    return RunSummary(name=loaded.config.name, status=BLOCKED, output="", reason=reason)


def first_work(
    dag: Dag, reporter: Reporter, *, force: bool, refit: bool
) -> AnyPlan | FolderSummary:
    """The plan of the first pipeline that has work. If none has, the run ends here."""
    quiet = DagRun(dag, reporter)
    found: dict[str, Idle | Exception] = {}
    for name, loaded in dag.pipelines.items():
        status = BLOCKED
        if not quiet.upstream_with(name, BLOCKED):
            try:
                plan = quiet.plan(name, force=force, refit=refit)
                if not isinstance(plan, Idle):
                    plan.check()
                    return plan
                found[name], status = plan, plan.status
            except SpillflowError as error:
                found[name] = error
        quiet.summary.pipelines[name] = RunSummary(
            name=loaded.config.name, status=status, output=""
        )

    def settle(name: str, tracker: RunTracker) -> None:
        if isinstance(outcome := found[name], Exception):
            raise outcome
        tracker.finish(finish_idle_run(outcome, reporter))

    run = DagRun(dag, reporter)
    for name, loaded in dag.pipelines.items():
        tracker = RunTracker(loaded, reporter)
        run.attempt(tracker, partial(settle, name, tracker))
    return run.finish()
