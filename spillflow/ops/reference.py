"""The operator reference, made from the registry: `python -m spillflow.ops.reference`."""

import inspect

from spillflow.config.reference import table_of
from spillflow.ops import REGISTRY, BaseOperator, FittedOperator, TableOperator

_INTRODUCTION = """\
# Operator reference

<!-- Generated from the registry by `make docs`. -->

Each operator is a step of `transform` in YAML and a class of `spillflow.ops` in Python, with the
same options, on GPUs and CPUs. [Steps](steps.md) explains `columns`, SQL and your own operators.

A *fitted* operator first learns from all rows. A *whole-table* one gives a row a result that
depends on other rows, so in an append it sees only the new ones."""

_COLUMNS = {
    "required": "`columns` is required",
    "optional": "`columns` is optional, and by default all",
    "none": "takes no `columns`",
}


def _kind(operator: type[BaseOperator]) -> str:
    if issubclass(operator, FittedOperator):
        return "fitted"
    return "whole-table" if issubclass(operator, TableOperator) and operator.whole_table else ""


def _section(operator: type[BaseOperator]) -> str:
    order = operator.positional or tuple(operator.model_fields)
    facts = [f"`ops.{operator.__name__}({', '.join(order)})`", _kind(operator)]
    facts.append(_COLUMNS[operator.takes_columns])
    parts = [f"## `{operator.op}`", "; ".join(filter(None, facts)) + "."]
    parts.append(inspect.cleandoc(operator.__doc__ or ""))
    if operator.model_fields:
        parts.append(table_of(operator))
    if operator.ignored:
        parts.append(f"Accepted and ignored: {', '.join(f'`{n}`' for n in operator.ignored)}.")
    return "\n\n".join(parts)


def render() -> str:
    """The whole page, without the operators of other packages."""
    own = [op for _, op in sorted(REGISTRY.items()) if op.__module__.startswith("spillflow.")]
    index = ["| YAML | Python | Kind |", "|---|---|---|"]
    index += [f"| [`{op.op}`](#{op.op}) | `{op.__name__}` | {_kind(op)} |" for op in own]
    return "\n\n".join([_INTRODUCTION, "\n".join(index), *map(_section, own)]) + "\n"


if __name__ == "__main__":
    print(render(), end="")
