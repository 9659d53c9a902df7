"""How a run ended."""

from __future__ import annotations

from pydantic import BaseModel

from spillflow.quality.gate import Status, describe_counts
from spillflow.report.record import RunRecorder
from spillflow.report.traffic import Traffic
from spillflow.sinks.manifest import SIDE_FOLDER, Manifest, RowCounts

_MOST_UNSEEN_SHOWN = 5


class RunSummary(BaseModel):
    """What a flow returns, and `--json` prints. `status`: published, up to date or skipped."""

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
            return [("Reason", self.reason), ("Output", self.output)]
        rows = self.rows
        times = (
            f"{stage} {seconds:.1f} s" + (" (resumed)" if stage in self.resumed else "")
            for stage, seconds in self.timings.items()
            if stage != "work"
        )
        facts = [
            ("Backend", f"{self.backend.upper()} ({self.cluster})"),
            ("Rows", f"{rows.read:,} in, {rows.quarantined:,} quarantined, {rows.written:,} out"),
        ]
        if self.statuses:
            facts.append(("Quality", describe_counts(self.statuses)))
        if self.unseen:
            worst = sorted(self.unseen.items(), key=lambda item: -item[1])[:_MOST_UNSEEN_SHOWN]
            facts.append(("Unseen", ", ".join(f"{name} {share:.2%}" for name, share in worst)))
        facts += [("Time", ", ".join(times)), ("Output", f"{self.output} (version {self.version})")]
        if rows.quarantined:
            facts.append(("Set aside", f"under {self.output}/{SIDE_FOLDER}"))
        if self.report:
            facts.append(("Report", self.report))
        return facts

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
