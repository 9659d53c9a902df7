"""The JSON Schema of a pipeline file, from which an editor completes keys and marks mistakes."""

import inspect
import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from spillflow.config.matrix import MatrixConfig
from spillflow.config.outputs import OutputsConfig
from spillflow.config.reference import docstrings_of
from spillflow.ops import REGISTRY
from spillflow.plan.parsing import StepKeys

SCHEMA_FILE = "spillflow.schema.json"
MODELINE = f"# yaml-language-server: $schema={SCHEMA_FILE}"

_TEMPLATE = {"type": "string", "pattern": r"^\{\{.*\}\}$"}
_CREDENTIAL = {"type": "object", "propertyNames": {"enum": ["env", "secret"]}, "maxProperties": 1}
_STEP = {"$ref": "#/$defs/Step"}
_ANNOTATIONS = ("title", "description", "default")


class _Generator(GenerateJsonSchema):
    """What validators accept beyond a field's type has to be said here."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        return {"anyOf": [inner, inner["items"]]} if inner.get("type") == "array" else inner

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        made, model = super().model_schema(schema), schema["cls"]
        texts = docstrings_of(model)
        for name, field in model.model_fields.items():
            if (own := made.get("properties", {}).get(key := field.alias or name)) is not None:
                made["properties"][key] = _property(model, name, own, texts.get(name))
        if "database" in model.model_fields:  # which then stands for `path`
            made["required"] = [each for each in made.get("required", ()) if each != "path"]
        return made


def _property(model: type[BaseModel], name: str, own: dict[str, Any], text: str | None) -> Any:
    if name == "transform" and not issubclass(model, MatrixConfig):
        own = {"type": "array", "items": _STEP}
    choices = [{key: item for key, item in own.items() if key not in _ANNOTATIONS}, _TEMPLATE]
    # A section whose lines are all commented out is null.
    choices += (
        [_CREDENTIAL]
        if name == "database"
        else [{"type": "null"}] * (not model.model_fields[name].is_required())
    )
    about = {"description": " ".join(text.split())} if text else {}
    return {"anyOf": choices, **about, **({"default": own["default"]} if "default" in own else {})}


def pipeline_schema() -> dict[str, Any]:
    """A step's keys depend on its `op`. Operators of other packages may have any."""
    models: list[type[BaseModel]] = [OutputsConfig, MatrixConfig, StepKeys, *REGISTRY.values()]
    found, document = models_json_schema(
        [(m, "validation") for m in models], schema_generator=_Generator
    )
    refs, definitions = {model: ref for (model, _), ref in found.items()}, document["$defs"]

    def definition(model: type[BaseModel]) -> dict[str, Any]:
        own: dict[str, Any] = definitions[refs[model]["$ref"].rpartition("/")[2]]
        return own

    cases, names = [], []
    for op, kind in sorted(REGISTRY.items()):
        own, keys = definition(kind), ["op"] if kind.takes_columns == "none" else ["op", "columns"]
        own["properties"] |= {key: definition(StepKeys)["properties"][key] for key in keys}
        own["properties"] |= {key: {"deprecated": True} for key in kind.ignored}
        own["required"] = [
            *own.get("required", ()),
            *["columns"] * (kind.takes_columns == "required"),
        ]
        cases.append({"if": {"properties": {"op": {"const": op}}}, "then": refs[kind]})
        names.append({"const": op, "description": inspect.cleandoc(kind.__doc__ or "")})
    op_names = {"op": {"anyOf": [*names, {"type": "string"}]}}
    definitions["Step"] = {
        "type": "object",
        "required": ["op"],
        "properties": op_names,
        "allOf": cases,
    }
    definition(OutputsConfig).pop("required")
    over_arrays = {"required": ["source"], "properties": {"source": {"required": ["arrays"]}}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Spillflow pipeline",
        "if": over_arrays,
        "then": refs[MatrixConfig],
        "else": refs[OutputsConfig],
        "$defs": definitions,
    }


def schema_text() -> str:
    """`pipeline_schema` as a file's text."""
    return json.dumps(pipeline_schema(), indent=1) + "\n"
