"""From a query's series to the use of each pod."""

import sys

from loadgate_annotator.sources.protocol import Result
from loadgate_policies.upkeep.table import MAX_AMOUNT


def use_by_pod(result: Result) -> dict[tuple[str, str], float]:
    """By namespace and name. Of several series for one pod the highest counts, and an error is never a value."""
    use: dict[tuple[str, str], float] = {}
    for labels, value in result.series:
        if "namespace" in labels and "pod" in labels and 0 <= value <= MAX_AMOUNT:
            key = sys.intern(labels["namespace"]), labels["pod"]
            use[key] = max(value, use.get(key, value))
    return use
