"""How a run ended."""

from __future__ import annotations

from pydantic import BaseModel

from spillflow.quality.gate import Status, describe_counts
from spillflow.report.record import RunRecorder
from spillflow.report.traffic import Traffic
from spillflow.sinks.manifest import Manifest, RowCounts

_MOST_UNSEEN_SHOWN = 5


def first_cause(reason: str) -> str:
    """An error's first line, and the names of the expectations that it lists below that."""
    first, *rest = reason.splitlines() or [""]
    listed = (line.strip() for line in rest if line.startswith("  ") and line[2:3] != " ")
    names = ", ".join(line.rpartition("): ")[0] + ")" for line in listed if "): " in line)
    return f"{first} Unmet: {names}" if names else first


class RunSummary(BaseModel):
    """What a flow returns, and `--json` prints. `status`: published, up to date or skipped.

    Within a folder, a backfill or a history, it may also be failed, blocked or interrupted.
    """

    name: str
    status: str
    output: str
    reason: str = ""
    version: int | None = None
    backend: str | None = None
    cluster: str | None = None
    rows: RowCounts = RowCounts()
    timings: dict[str, float] = {}
    """Seconds for each stage, for starting the `cluster`, and from then until published: `work`."""
    workers: dict[str, dict[str, float]] = {}
    """Each worker's seconds to `load`, `compute` and `unload`, summed over its threads."""
    traffic: Traffic | None = None
    resumed: list[str] = []
    expectations: int = 0
    expectations_failed: int = 0
    """By Great Expectations' verdict, for which `mostly` can excuse quarantined rows."""
    statuses: dict[Status, int] = {}
    """How many expectations were `passed`, `info`, `warning` or `quarantined`."""
    unseen: dict[str, float] = {}
    warnings: list[str] = []
    report: str | None = None
    quarantine: str | None = None
    """Where any quarantined rows are, in words."""
    held_version: int | None = None
    """The version that the output has, where this run had no need to publish one."""
    held_rows: int | None = None
    outputs: dict[str, RunSummary] = {}
    """For a pipeline with `outputs`, each one's own summary. The rest is then about the first that
    was published."""

    @classmethod
    def of_run(cls, record: RunRecorder, manifest: Manifest, output: str) -> RunSummary:
        """For a run that published `manifest`."""
        return cls(
            name=manifest.name,
            status="published",
            output=output,
            version=manifest.number,
            backend=manifest.backend,
            cluster=record.cluster.remark,
            rows=manifest.rows,
            timings=record.timings,
            workers=record.workers,
            traffic=record.traffic,
            resumed=record.resumed,
            expectations=len(record.gate.outcomes),
            expectations_failed=sum(not outcome.success for outcome in record.gate.outcomes),
            statuses=record.gate.counts,
            unseen=manifest.unseen,
            warnings=record.warnings,
            report=record.report,
        )

    def facts(self) -> list[tuple[str, str]]:
        """Labels and values, for any way of showing them."""
        if self.outputs:
            alone = self.model_copy(update={"outputs": {}}).facts()
            shared = [fact for fact in alone if fact[0] in ("Backend", "Reason")]
            return shared + [(name, each.outcome()) for name, each in self.outputs.items()]
        if self.backend is None:
            facts = [("Reason", self.reason), ("Rows", self._counts()), ("Output", self.output)]
            return [fact for fact in facts if fact[1]]
        rows = self.rows
        times = (
            f"{stage} {seconds:.1f} s" + (" (resumed)" if stage in self.resumed else "")
            for stage, seconds in self.timings.items()
            if stage != "work"
        )
        facts = [
            ("Backend", f"{self.backend.upper()} ({self.cluster})"),
            ("Rows", self._counts()),
        ]
        if self.statuses:
            facts.append(("Quality", describe_counts(self.statuses)))
        if self.unseen:
            worst = sorted(self.unseen.items(), key=lambda item: -item[1])[:_MOST_UNSEEN_SHOWN]
            facts.append(("Unseen", ", ".join(f"{name} {share:.2%}" for name, share in worst)))
        facts += [("Time", ", ".join(times)), ("Output", f"{self.output} (version {self.version})")]
        if rows.quarantined and self.quarantine:
            facts.append(("Set aside", self.quarantine))
        if self.report:
            facts.append(("Report", self.report))
        return facts

    def _counts(self) -> str:
        rows = self.rows
        counts = f"{rows.read:,} in, {rows.quarantined:,} quarantined, {rows.written:,} out"
        if self.held_rows is None:
            return counts
        return f"{rows.read:,} new, {self.held_rows:,} in version {self.held_version}"

    def headline(self, with_reason: bool = False) -> str:
        """The outcome and the row counts, short enough for a list of runs."""
        rows = self.rows
        counts = f"{rows.read:,} in, {rows.written:,} out"
        counts += f", {rows.quarantined:,} quarantined" * bool(rows.quarantined)
        counts = counts if self.held_rows is None else self._counts()
        if self.outputs:
            each = (
                f"{name} {own.rows.written:,} out"
                if own.held_rows is None
                else f"{name} holds {own.held_rows:,}"
                for name, own in self.outputs.items()
            )
            aside = [f"{rows.quarantined:,} quarantined"] * bool(rows.quarantined)
            counts = ", ".join([f"{rows.read:,} in", *each, *aside])
        line = f"{self.status}, rows: {counts}"
        explains = with_reason and self.status not in ("published", "up to date")
        return f"{line}. {first_cause(self.reason)}" if explains else line

    def outcome(self) -> str:
        """One output's status, rows and place, on one line."""
        if self.backend is None:
            return f"{self.status}: {self.output}"
        rows = self.rows
        counts = f"{rows.read:,} rows in, {rows.quarantined:,} quarantined, {rows.written:,} out"
        return f"{self.status}, {counts}: {self.output} (version {self.version})"

    def __str__(self) -> str:
        lines = (f"  {label:<9} {value}" for label, value in self.facts())
        return "\n".join([f"{self.name}: {self.status}", *lines])
