"""The config reference, made from the models: `python -m spillflow.config.reference`."""

import ast
import functools
import inspect
import itertools
import json
import textwrap
import typing
from collections.abc import Collection, Iterator
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from spillflow.config.matrix import MatrixConfig
from spillflow.config.outputs import OutputsConfig
from spillflow.config.pipeline import BaseConfig, SideSourceConfig, is_operational
from spillflow.config.source import SourceConfig

_INTRODUCTION = """\
# Config reference

<!-- Generated from the models by `make docs`. -->

Later layers win: these defaults, the `--profile`, the file, then `--set KEY=VALUE` and `--gpus`.
Mappings merge key by key, and a list is replaced whole; `--set transform.0.dtype=int32` reaches
into one. A profile is one of `conf/profiles/`, a file of that name in a `profiles/` folder beside
the pipeline file or beside its folder, or the path of a YAML file.

Relative paths start at the pipeline file, also in `--set`, and may hold
[`{{ date }}`](incremental.md#dated-paths). Any value may hold [`{{ var.NAME }}` and
`{{ env.NAME }}`](projects.md#variables). A path with a shell's `${OUT}` or `$OUT` is refused,
unless a file or folder has that very name.

A size is a byte count or text such as `512MB` or `1GiB`. A span is seconds or text such as `15m`.
The steps of `transform` are in the [operator reference](operators.md)."""

_LISTED_ABOVE: dict[type, type[BaseModel]] = {
    MatrixConfig: BaseConfig,
    SideSourceConfig: SourceConfig,
}


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value is None or value in ([], {}) or isinstance(value, BaseModel):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _choices(annotation: Any) -> Iterator[str]:
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        yield from (f"`{json.dumps(each) if len(str(each)) < 2 else each}`" for each in arguments)
    elif all(typing.get_origin(each) is typing.Literal or each is type(None) for each in arguments):
        for argument in arguments:
            yield from _choices(argument)


def _fields(model: type[BaseModel]) -> list[tuple[str, FieldInfo]]:
    top = issubclass(model, BaseConfig)
    return sorted(model.model_fields.items(), key=lambda item: top and is_operational(item[0]))


@functools.cache
def _statements(model: type) -> list[ast.stmt]:
    if not getattr(model, "model_fields", None):
        return []
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    return list(getattr(definition, "body", ()))


def docstrings_of(model: type[BaseModel]) -> dict[str, str]:
    """The text under each field. Pydantic could find it too, but would do so in every import."""
    found = {}
    for own in reversed(model.__mro__):
        for pair in itertools.pairwise(_statements(own)):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = text
                case ast.AnnAssign(ast.Name(name)), _:
                    found.pop(name, None)
    return found


def table_of(model: type[BaseModel], leaving_out: Collection[str] = ()) -> str:
    """A model's keys, defaults and meanings, as a Markdown table."""
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    docstrings = docstrings_of(model)
    for name, field in _fields(model):
        if name in leaving_out:
            continue
        choices = ", ".join(_choices(field.annotation))
        meaning = " ".join(
            [*docstrings.get(name, "").split(), *filter(None, [choices and f"One of {choices}."])]
        )
        rows.append(f"| `{field.alias or name}` | {_default(field)} | {meaning} |")
    return "\n".join(rows)


def _sections(
    title: str, model: type[BaseModel], seen: set[type[BaseModel]], top: str, prefix: str = ""
) -> Iterator[str]:
    fields = {field.alias or name: field for name, field in _fields(model)}
    heading = f"## {prefix}`{title}`" if title else f"## {top}"
    known = _LISTED_ABOVE[model].model_fields if model in _LISTED_ABOVE else ()
    yield "\n\n".join([heading, inspect.cleandoc(model.__doc__ or ""), table_of(model, known)])
    for key, field in fields.items():
        for inner in _models_in(field.annotation):
            if inner not in seen:
                seen.add(inner)
                yield from _sections(f"{title}.{key}".lstrip("."), inner, seen, top, prefix)


def render() -> str:
    """The whole page."""
    seen: set[type[BaseModel]] = set()
    tables = list(_sections("", OutputsConfig, seen, "Top level"))
    arrays = _sections("", MatrixConfig, seen, "Pipelines over arrays", "Arrays: ")
    return "\n\n".join([_INTRODUCTION, *tables, *arrays]) + "\n"


if __name__ == "__main__":
    print(render(), end="")
