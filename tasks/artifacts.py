"""What the Prefect UI shows of a run, beside its log."""

import re
from collections.abc import Iterable, Sequence

from prefect.artifacts import create_markdown_artifact

from spillflow.quality.gate import GateReport, describe_counts
from spillflow.report.markdown import as_text
from spillflow.report.summary import RunSummary


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([as_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _show(name: str, kind: str, markdown: str, headline: str) -> None:
    """Artifacts of one key form a history, so each pipeline has its own keys.

    Lists of artifacts show the description, and so that has the outcome.
    """
    key = re.sub(r"[^a-z0-9]+", "-", f"{name}-{kind}".lower()).strip("-")
    description = as_text(headline) or kind.capitalize()
    create_markdown_artifact(markdown, key=key, description=description)


def show_facts(name: str, kind: str, facts: Iterable[tuple[str, str]], headline: str = "") -> None:
    """A table of labels and values."""
    _show(name, kind, _table([kind.capitalize(), ""], facts), headline)


def show_summary(summary: RunSummary, timings: bool = True) -> None:
    """The summary, and the timings if anything ran."""
    notes = [("Note", warning) for warning in summary.warnings]
    facts = [("Status", summary.status), *summary.facts(), *notes]
    show_facts(summary.name, "summary", facts, summary.headline())
    if timings and summary.timings:
        stages = ((stage, f"{seconds:.2f} s") for stage, seconds in summary.timings.items())
        show_facts(summary.name, "timings", stages)


def show_quality(name: str, gate: GateReport) -> None:
    """The counts, and each expectation's outcome, gravest first."""
    if gate.outcomes:
        counts = describe_counts(gate.counts)
        rows = (
            [
                each.status,
                each.expectation,
                "; ".join([each.finding, *each.details * each.blocking]),
            ]
            for each in gate.by_severity()
        )
        table = _table(["Result", "Expectation", "Finding"], rows)
        _show(
            name, "quality", f"{counts}. Rows quarantined: {gate.set_aside:,}.\n\n{table}", counts
        )
