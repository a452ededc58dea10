"""A user's keys over a preset's: maps merge by key, lists are replaced whole, and null removes."""

from typing import Any

from loadgate_policies.policy.sections.measurements import METRICS_SERVER

_QUERY_KEYS = {"metrics": ("query", "nodeLabel"), "sizes": ("cpu", "memory")}


def merged(preset: Any, user: Any, path: tuple[str, ...] = ()) -> Any:
    if not isinstance(preset, dict) or not isinstance(user, dict):
        return user
    result = {key: value for key, value in preset.items() if key not in _replaced(user, path)}
    for key, value in user.items():
        if value is None and key in preset:
            result.pop(key, None)
        else:
            # A null for a key that the preset lacks stays, so that a misspelt one is reported.
            result[key] = merged(result.get(key), value, (*path, key))
    return result


def _replaced(user: dict[str, Any], path: tuple[str, ...]) -> tuple[str, ...]:
    """A source stands in place of queries, so to give the one drops the preset's other."""
    if not (path == ("sizes",) or (len(path) == 2 and path[0] == "metrics")):
        return ()
    queries = _QUERY_KEYS[path[0]]
    if user.get("source") == METRICS_SERVER:
        return queries
    return ("source",) if any(user.get(key) for key in queries) else ()
