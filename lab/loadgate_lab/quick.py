"""Presets at the lab's pace, where a minute takes a second."""

from typing import Any

import yaml

from loadgate_policies.policy.loading import preset_text


def preset_values(preset: str) -> dict[str, Any]:
    values: dict[str, Any] = yaml.safe_load(preset_text(preset))
    return values


def quick_policy(preset: str = "default", *, max_age: str = "10s", **overrides: Any) -> dict[str, Any]:
    """The preset's own queries and thresholds, with short windows and periods."""
    policy = preset_values(preset)
    for metric in policy["metrics"].values():
        metric.update(query=metric["query"].replace("[5m]", "[4s]"), period="1s", maxAge=max_age, window="5s")
    return policy | overrides
