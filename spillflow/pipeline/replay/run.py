"""Carrying out a replay. One commit adds the rows and takes them out of quarantine."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from distributed import Client

from spillflow.backend import Backend, Frame
from spillflow.cluster.provision import provision_cluster
from spillflow.config.load import Pipeline
from spillflow.core.errors import InputError
from spillflow.core.formats import schema_to_json
from spillflow.core.urls import display_path
from spillflow.engine import Table
from spillflow.pipeline.base import Idle
from spillflow.pipeline.export import Exporter
from spillflow.pipeline.merge.match import Changes
from spillflow.pipeline.replay.plan import RUN_AGAIN, ReplayPlan, plan_replay
from spillflow.pipeline.replay.source import keep_failing
from spillflow.pipeline.run import TableRun
from spillflow.pipeline.session import finish_idle_run, full_disk_explained
from spillflow.pipeline.tracking import RunTracker
from spillflow.quality.drift import CATEGORIES_FOLDER
from spillflow.quality.gate import QUARANTINE_FOLDER
from spillflow.quality.profile import PROFILE_FILE
from spillflow.report.progress import Reporter
from spillflow.report.summary import RunSummary
from spillflow.runtime import Runtime
from spillflow.sinks.filesystem import files_under
from spillflow.sinks.keys import MergeKeys
from spillflow.sinks.manifest import FORMAT_VERSION, MALFORMED_FOLDER, Manifest, RowCounts
from spillflow.sinks.write import WriteResult

_COUNT = "__spillflow_count__"


class ReplayRun(TableRun):
    """The new version has the inputs of the one before.

    Its new files name the versions that their rows were read by. So whatever reads those inputs
    again replaces these files too, and no row is there twice.
    """

    plan: ReplayPlan
    _remaining: dict[str, Path]
    _origins: list[str]

    def _needing_shared_folder(self) -> list[str]:
        return ["a replay"]

    def _write(self, version: str) -> WriteResult:
        if (keys := MergeKeys.of(self.plan.config.export)) is not None:
            self._refuse_ties(keys, version)
        written = super()._write(version)
        self._rewrite_quarantine(self._checkpoints.begin("replay"))
        return written

    def _refuse_ties(self, keys: MergeKeys, version: str) -> None:
        """A merge lets the later arrival win a tie, and nothing records which one that was."""
        exporter = Exporter(self.plan, self._execution, version, self._checkpoints.folder("export"))
        published, executor = exporter.published_rows(), self.executor
        changes = Changes(keys, self._execution.output, executor)
        known: list[Table] = list(filter(None, [exporter.deleted_keys(keys)]))
        if published.files:
            known.append(published.read(published.files, executor, keys.ranking))
        count, ties = changes.bucket_count(*known), partial(_count_ties, keys.ranking)
        tasks = [
            executor.task("ties", ties, *pair)
            for table in (known if changes.table.rows else ())
            for pair in zip(
                changes.in_buckets(count), changes.beside(table, False, count), strict=True
            )
        ]
        if tied := sum(executor.compute(tasks, "Matching")):
            raise InputError(
                f"For {tied:,} of the quarantined rows, the output has a row with the same "
                f"{', '.join(keys.ranking)}, which may be the newer one. Nothing was replayed. "
                f"{RUN_AGAIN}"
            )

    def _rewrite_quarantine(self, folder: Path) -> None:
        source, again = self.plan.source, self._set_aside_again()
        counts = [0] * len(source.paths)
        if again:
            steps = (
                partial(keep_failing, str(path), display_path(str(path)), again, str(folder / name))
                for name, path in source.paths.items()
            )
            counts = self.executor.compute([self.executor.task("keep", s) for s in steps], "")
        assert sum(counts) == self.record.gate.quarantined, "each failing row stays in quarantine"
        left = list(zip(source.records, counts, strict=True))
        self._remaining = {file.path: folder / file.path for file, count in left if count}
        self._origins = sorted({file.version for file, count in left if count < file.rows})

    def _set_aside_again(self) -> list[str]:
        results = self._results().items()
        return [str(path) for name, path in results if name.startswith(f"{QUARANTINE_FOLDER}/")]

    def _manifest(self, version: str, written: WriteResult) -> Manifest:
        plan, export = self.plan, self._export
        new = [
            file.model_copy(update={"compacted_from": file.compacted_from or self._origins})
            for file in written.files
        ]
        files = [file for file in [*export.kept, *new] if file.rows] or new
        read, left = sum(self._opened.file_rows), self.record.gate.quarantined
        today = plan.config.model_dump(
            mode="json", by_alias=True, include={"validation", "transform"}
        )
        return Manifest.model_validate(
            dict(plan.current)
            | self._about(version)
            | {
                "format_version": FORMAT_VERSION,
                "config": plan.current.config | today,
                "files": files,
                "changes": dict(export.changes),
                "rows": RowCounts(
                    read=read, quarantined=left, passed=read - left, written=export.rows
                ),
                "output_schema": schema_to_json(plan.stored_schema(self._execution.output.schema)),
                "unseen": {},
            }
        )

    def _side_files(self, manifest: Manifest) -> dict[str, Path]:
        """Drift checks go on comparing with the last real run."""
        carried = (PROFILE_FILE, CATEGORIES_FOLDER, MALFORMED_FOLDER)
        published = files_under(self.plan.destination.side_folder(self.plan.current))
        side = {name: path for name, path in published.items() if name.split("/")[0] in carried}
        for name, path in (self._results() | dict(self._export.side_files)).items():
            if name.split("/")[0] not in (*carried, QUARANTINE_FOLDER):
                side[name] = path
        return side | {f"{QUARANTINE_FOLDER}/{n}": path for n, path in self._remaining.items()}


def _count_ties(ranking: Sequence[str], backend: Backend, new: Frame, known: Frame) -> int:
    if not (new.rows and known.rows):
        return 0
    distinct = backend.aggregate(known.select(ranking), {_COUNT: (known[ranking[0]], "size")})
    found = backend.lookup([distinct[name] for name in ranking]).find([new[n] for n in ranking])
    return int(found.compare(">=", 0).sum())


def run_replay(
    plan: ReplayPlan, runtime: Runtime, reporter: Reporter, tracker: RunTracker
) -> RunSummary:
    """Takes the output's lock. If no row passes, it publishes nothing."""
    destination, started = plan.destination, time.perf_counter()
    with full_disk_explained(), destination.locked(plan.config.run.lock_timeout, reporter.say):
        if destination.current() != plan.current:
            again = plan_replay(plan.pipeline)
            if isinstance(again, Idle):
                return again.summary()
            again.check()
            plan = again
        run = ReplayRun(plan, runtime, reporter)
        tracker.watch(run)
        with run.recorded():
            run.ingest()
            run.validate()
            if (left := run.record.gate.quarantined) == plan.source.rows:
                destination.drop_checkpoints()
                reason = f"None of the {left:,} quarantined rows passes today's gate."
                return Idle(plan.pipeline, destination, "up to date", reason).summary()
            run.transform()
            run.export()
            run.record.timings["work"] = round(time.perf_counter() - started, 3)
            return run.finish()


def replay(pipeline: Pipeline, reporter: Reporter, runtime: Runtime | None = None) -> RunSummary:
    """Replays one output's quarantine. Without `runtime`, starts its cluster if there is work."""
    with RunTracker(pipeline, reporter, command="replay") as tracker, ExitStack() as stack:
        plan = plan_replay(pipeline)
        if isinstance(plan, Idle):
            return tracker.finish(finish_idle_run(plan, reporter))
        plan.check()
        tracker.begin(plan)
        if runtime is None:
            config = pipeline.config
            with pipeline.located():
                starting = provision_cluster(config.cluster, config.run.lock_timeout, reporter.say)
                cluster = stack.enter_context(starting)
            client = stack.enter_context(Client(cluster.target))
            reporter.say(f"Running on the {cluster.spec.describe()}")
            runtime = Runtime.on(client, cluster.spec, reporter)
        return tracker.finish(run_replay(plan, runtime, reporter, tracker))
