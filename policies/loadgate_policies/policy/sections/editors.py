"""The JSON Schema, for editors."""

from typing import Any

_NULL = {"type": "null"}


def with_presets(schema: dict[str, Any], presets: list[str]) -> dict[str, Any]:
    """The schema of a whole policy, widened to a preset with overrides. Any key may be null, or left empty."""
    for section in (schema, *schema["$defs"].values()):
        for key, field in section["properties"].items():
            if _NULL not in field.get("anyOf", ()):
                section["properties"][key] = _or_null(field)
    metrics = schema["properties"]["metrics"]
    metrics["additionalProperties"] = {"anyOf": [metrics["additionalProperties"], _NULL]}
    schema["properties"]["preset"] = {"enum": presets, "description": "The other keys are merged over this preset."}
    has_source = {"type": "object", "anyOf": [{"required": ["query"]}, {"required": ["source"]}]}
    whole = {"required": schema.pop("required"), "properties": {"metrics": {"additionalProperties": has_source}}}
    return schema | {"if": {"required": ["preset"]}, "else": whole}


def _or_null(field: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in field:
        return {key: value for key, value in field.items() if key != "$ref"} | {
            "anyOf": [{"$ref": field["$ref"]}, _NULL]
        }
    types = field["type"] if isinstance(field["type"], list) else [field["type"]]
    return field | {"type": [*types, "null"]} | ({"enum": [*field["enum"], None]} if "enum" in field else {})
