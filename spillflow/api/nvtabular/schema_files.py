"""A schema as TensorFlow Metadata's message, which Merlin Models and Transformers4Rec read."""

import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from spillflow.api.nvtabular import protobuf
from spillflow.api.output import read_if_present
from spillflow.core.errors import InputError
from spillflow.ops.schema import ColumnSchema, Schema

JSON_FILE, TEXT_FILE = ".merlin/schema.json", "schema.pbtxt"
_STRUCT_URL = "type.googleapis.com/google.protobuf.Struct"
_OF_THE_TYPE = ("dtype_item_size", "is_list", "is_ragged", "_dims")
_RENAMED = {
    "int_domain": "intDomain",
    "float_domain": "floatDomain",
    "value_count": "valueCount",
    "is_categorical": "isCategorical",
    "extra_metadata": "extraMetadata",
}


def _feature(column: ColumnSchema) -> dict[str, Any]:
    """With the text form's keys, and without the values that the message has by default."""
    kind, properties = column.leaf_type, dict(column.properties)
    domain, counts = properties.pop("domain", None), properties.pop("value_count", None) or {}
    feature: dict[str, Any] = {"name": column.name}
    if column.is_list:
        feature["value_count"] = _set(min=counts.get("min"), max=counts.get("max"))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        is_float = pa.types.is_floating(kind)
        feature["type"] = protobuf.Bare("FLOAT" if is_float else "INT")
        properties["dtype_item_size"] = kind.bit_width
        if domain:
            ends = {
                end: (float if is_float else int)(domain.get(end) or 0) for end in ("min", "max")
            }
            is_id = not is_float and "categorical" in column.tags
            feature["float_domain" if is_float else "int_domain"] = _set(
                name=domain.get("name"), **ends, is_categorical=is_id
            )
    lengths = [counts.get("min") or 0, counts.get("max")] if column.is_ragged else counts.get("max")
    dims = [[0, None], *[lengths] * column.is_list]
    extra = {**properties, "is_list": column.is_list, "is_ragged": column.is_ragged, "_dims": dims}
    tags = sorted(map(str, column.tags))
    return {**feature, "annotation": _set(tag=tags, extra_metadata=[_numbers_as(float, extra)])}


def _set(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _numbers_as(kind: type, value: Any) -> Any:
    """`Struct` has only floats, of which the whole ones are taken for integers."""
    if isinstance(value, Mapping):
        return {key: _numbers_as(kind, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_numbers_as(kind, each) for each in value]
    is_whole = type(value) is int or (isinstance(value, float) and value.is_integer())
    return kind(value) if is_whole else value


def _as_json(message: Mapping[str, Any]) -> dict[str, Any]:
    """Protobuf's JSON has camel case, and 64-bit integers as text."""
    return {
        _RENAMED.get(key, key): _as_json(value)
        if isinstance(value, Mapping)
        else str(value)
        if type(value) is int
        else value
        for key, value in message.items()
    }


def schema_files(schema: Schema) -> dict[str, bytes]:
    """Both files' contents, by their paths below the data's folder."""
    features = list(map(_feature, schema))
    document = json.dumps({"feature": list(map(_as_json, features))}, indent=2)
    for annotation in (feature["annotation"] for feature in features):
        packed = protobuf.pack_struct(annotation["extra_metadata"][0])
        annotation["extra_metadata"] = {"type_url": _STRUCT_URL, "value": packed}
    return {
        JSON_FILE: document.encode(),
        TEXT_FILE: protobuf.to_text({"feature": features}).encode(),
    }


def read_schema(folders: Sequence[str], storage_options: dict[str, Any]) -> Schema | None:
    """The tags and properties in the first of these folders that has either file."""
    for path in (f"{folder}/{name}" for folder in folders for name in (JSON_FILE, TEXT_FILE)):
        if (content := read_if_present(path, storage_options)) is None:
            continue
        try:
            if path.endswith(JSON_FILE):
                features = json.loads(content).get("feature", [])
            else:
                features = map(
                    _text_as_json, protobuf.from_text(content.decode()).get("feature", [])
                )
            return Schema(map(_column, features))
        except (ValueError, LookupError, TypeError, AttributeError, struct.error) as error:
            raise InputError(
                f"{path} is not a schema: {error!r}. Remove it, or pass `schema=`."
            ) from error
    return None


def _text_as_json(message: Mapping[str, list[Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, values in message.items():
        if key == "extra_metadata":
            value: Any = [protobuf.unpack_struct(each.get("value", [b""])[0]) for each in values]
        elif key == "tag":
            value = [each.decode() for each in values]
        elif isinstance(value := values[-1], dict):
            value = _text_as_json(value)
        found[_RENAMED.get(key, key)] = value.decode() if isinstance(value, bytes) else value
    return found


def _column(feature: Mapping[str, Any]) -> ColumnSchema:
    """Its type is left to the data."""
    annotation = feature.get("annotation", {})
    extra = _numbers_as(int, next(iter(annotation.get("extraMetadata", [])), {}))
    properties = {key: value for key, value in extra.items() if key not in _OF_THE_TYPE}
    for key, number in (("intDomain", int), ("floatDomain", float)):
        if (domain := feature.get(key)) is not None:
            ends = {end: number(domain.get(end, 0)) for end in ("min", "max")}
            properties["domain"] = {**ends, **_set(name=domain.get("name"))}
    counts = feature.get("valueCount") or {}
    least, most = int(counts.get("min", 0)), int(counts.get("max", 0)) or None
    if len(dims := extra.get("_dims", [])) > 1:
        least, most = dims[1] if isinstance(dims[1], list) else (dims[1], dims[1])
    if least or most is not None:
        properties["value_count"] = {"min": least, "max": most}
    return ColumnSchema(
        feature["name"], pa.null(), frozenset(annotation.get("tag", ())), properties
    )
