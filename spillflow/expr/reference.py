"""The function reference, made from the registry: `python -m spillflow.expr.reference`."""

import re
from importlib import resources

import jinja2

from spillflow.expr.evaluator import HANDLERS, Handler

_ENTRY = re.compile(r"(?P<sql>`[^`]+`(?:, `[^`]+`)*)(?:: (?P<gives>.+))?")


def _row(handler: Handler) -> str:
    entry = _ENTRY.fullmatch(" ".join((handler.__doc__ or "").split()))
    if entry is None:
        raise ValueError(f"The docstring of {handler.__name__} should start with SQL in backticks.")
    cells = (each.replace("|", r"\|") for each in entry.groups(""))
    return f"| {' | '.join(cells)} |"


def render() -> str:
    """The whole page. Its template lists the functions of each module."""
    unlisted = dict.fromkeys(HANDLERS.values())

    def table(*modules: str) -> str:
        own = [h for m in modules for h in unlisted if h.__module__ == f"spillflow.expr.{m}"]
        for handler in own:
            del unlisted[handler]
        return "\n".join(["| SQL | Notes |", "|---|---|", *map(_row, own)])

    text = resources.files("spillflow.expr").joinpath("reference.md.j2").read_text("utf-8")
    page: str = jinja2.Template(text, keep_trailing_newline=True).render(table=table)
    if unlisted:
        raise ValueError(f"The template lacks the module {next(iter(unlisted)).__module__}.")
    return page


if __name__ == "__main__":
    print(render(), end="")
