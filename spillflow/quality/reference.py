"""The support table. `python -m spillflow.quality.reference > docs/expectations.md` rewrites it."""

from spillflow.quality.base import CHECKS, Check
from spillflow.quality.checks.dtypes import OfType
from spillflow.quality.checks.table import TableCheck
from spillflow.quality.rows import ColumnsCheck, RowCheck
from spillflow.quality.suite import NEEDS_A_DATABASE

_INTRODUCTION = """\
# Supported expectations

Spillflow evaluates the {count} core expectations that Great Expectations can run on pandas, over
every row. [The quality gate](quality.md) covers suites, conditions and custom expectations.
`make docs` generates this page from the code.

Those marked *host* are defined by a Python parser, so on a GPU each partition's distinct values
go to the host, and the run says so."""

_GROUPS = {
    "Each value": "These can quarantine rows. Missing values are not judged, except by the two "
    "null checks.",
    "Several values of a row": "These can quarantine rows, and honour `ignore_row_if`.",
    "Each row against the others": "These can quarantine rows. They are exact across partitions "
    "and workers, and take up to three passes.",
    "A whole column": "These are exact across partitions and workers.",
    "Types": "Dates, decimals, bytes and nested values are objects in pandas, so for those the "
    "`expect_column_values_` checks judge each value, and can quarantine rows.",
    "The table": "These read no values.",
}


def _group(check: type[Check]) -> str:
    if issubclass(check, OfType):
        return "Types"
    if issubclass(check, TableCheck):
        return "The table"
    if check.compares_rows:
        return "Each row against the others"
    if issubclass(check, ColumnsCheck):
        return "Several values of a row"
    return "Each value" if issubclass(check, RowCheck) else "A whole column"


def _table(heading: str, rows: dict[str, str]) -> str:
    lines = (f"| `{name}` | {text} |" for name, text in sorted(rows.items()))
    return "\n".join([f"| Expectation | {heading} |", "|---|---|", *lines])


def render() -> str:
    """The whole page."""
    blocks = [_INTRODUCTION.format(count=len(CHECKS))]
    for title, remark in _GROUPS.items():
        rows = {
            name: str(check.__doc__).partition("\n")[0] + " *host*" * check.on_host
            for name, check in CHECKS.items()
            if _group(check) == title
        }
        blocks += [f"## {title}", remark, _table("Passes if", rows)]
    refused = "These need a SQL database or Spark, so `spillflow plan` and `run` refuse them."
    return "\n\n".join([*blocks, "## Refused", refused, _table("Instead", NEEDS_A_DATABASE)]) + "\n"


if __name__ == "__main__":
    print(render(), end="")
