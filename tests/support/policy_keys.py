"""Derives the chart's files/policy-keys.yaml from the policy's schema and the presets. Run it to print that file."""

import yaml

from loadgate_lab.presets import preset_values
from loadgate_policies.policy.loading import PRESETS
from loadgate_policies.policy.schema import Policy

HEADER = "# The chart checks a policy against this. To update it, run: python -m tests.support.policy_keys\n"


def kind_of(key, field):
    field = next((each for each in field.get("anyOf", ()) if each != {"type": "null"}), field)
    inner = field.get("items") or field.get("additionalProperties") or {}
    if "$ref" in field:
        return field["$ref"].rpartition("/")[2]
    if "$ref" in inner:
        return f"{'list' if 'items' in field else 'map'} of {kind_of(key, inner)}"
    if "enum" in field or "const" in field:
        return field.get("enum") or [field["const"]]
    if pattern := field.get("pattern"):
        return (
            "duration"
            if "ms" in pattern
            else "number"
            if "%" not in pattern
            else "amount"
            if key == "threshold"
            else "share"
        )
    return "anything"


def policy_keys():
    schema = Policy.model_json_schema()
    sections = {
        name: {key: kind_of(key, field) for key, field in section["properties"].items()}
        for name, section in {"Policy": schema, **schema["$defs"]}.items()
    }
    sections["Policy"]["preset"] = list(PRESETS)
    kept = ("resource", "deviationOf", "period", "maxAge")
    presets = {
        preset: {
            name: {key: metric[key] for key in kept if key in metric}
            for name, metric in preset_values(preset)["metrics"].items()
        }
        for preset in PRESETS
    }
    return HEADER + yaml.safe_dump(
        {"sections": sections, "presets": presets}, default_flow_style=None, sort_keys=False, width=110
    )


if __name__ == "__main__":
    print(policy_keys(), end="")
