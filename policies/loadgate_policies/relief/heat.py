"""Follows each node's readings, to tell a node that has stayed hot from a spike and from one that is cooling."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from loadgate_policies.load.view import LoadView
from loadgate_policies.model.quantities import format_duration
from loadgate_policies.model.readings import Reading
from loadgate_policies.relief.bounds import settings_of

# A node is cooling if its reading has lately fallen by this share of its excess over the threshold. That fall is kept
# between the two bounds. After a spike, an average loses its whole excess within one window, which is faster.
_COOLING_SHARE, _MIN_FALL, _MAX_FALL = 1 / 6, 0.002, 0.02

# Functions like `Heat.why_not_yet` and `Heat.hot_since`.
WhyNotYet = Callable[[str, str], str | None]
HotSince = Callable[[str], float]


def turned_hot_after(hot_since: HotSince, node: str, time: float) -> bool:
    """Return whether the node's readings are hot, and became so only after this time."""
    return time < hot_since(node) < math.inf


@dataclass(slots=True)
class _HotSpell:
    """An unbroken run of one node's readings that are over the threshold."""

    since: float
    recent: list[Reading]  # the latest is last


class Heat:
    """Tracks for how long each node has been hot.

    It keeps that only in memory, so after a restart a node has to be hot for `relief.after` again.
    """

    def __init__(self, view: LoadView) -> None:
        self._view = view
        self._spells: dict[str, dict[str, _HotSpell]] = {}  # by node, and then by metric
        view.on_node_change(self._on_node_change)

    def why_not_yet(self, node: str, metric: str) -> str | None:
        """Return why it is too early to move pods off a node that is hot on this metric, or None if it is not."""
        policy, spell = self._view.policy, self._spells.get(node, {}).get(metric)
        after, threshold = settings_of(policy).after, self._view.loads[node].metrics[metric].threshold or 0
        if spell is None:
            return "it is hot only by its pods in flight"
        latest = spell.recent[-1]
        # One more period shows the fall of a spike that ended just before `after`.
        if latest.time - spell.since < after + policy.metrics[metric].period:
            return f"it has not been hot for {format_duration(after)} yet"
        fall = max(reading.value for reading in spell.recent) - latest.value
        is_cooling = fall > max(_MIN_FALL, min(_MAX_FALL, _COOLING_SHARE * (latest.value - threshold)))
        return "it is cooling already" if is_cooling else None

    def hot_since(self, node: str) -> float:
        """Return since when the node's readings have been hot. It is infinite if they are not."""
        return min((spell.since for spell in self._spells.get(node, {}).values()), default=math.inf)

    def not_yet_due(self) -> dict[str, str]:
        """Return the nodes with a hot reading from which it is too early to move pods, each with the reason."""
        reasons = {node: [self.why_not_yet(node, metric) for metric in spells] for node, spells in self._spells.items()}
        return {node: reason for node, each in reasons.items() if all(each) and (reason := each[0])}

    def _on_node_change(self, name: str) -> None:
        load, policy, before = self._view.loads.get(name), self._view.policy, self._spells.pop(name, {})
        for metric, found in load.metrics.items() if load else ():
            reading = found.reading if found.state == "fresh" else None
            if reading is None or found.threshold is None or reading.value <= found.threshold:
                continue
            spell = self._spells.setdefault(name, {})[metric] = before.get(metric) or _HotSpell(reading.time, [reading])
            if reading != spell.recent[-1]:
                lately = max(3 * policy.metrics[metric].period, settings_of(policy).after / 2)
                older = (each for each in spell.recent[:-1] if 0 <= reading.time - each.time <= lately)
                spell.recent = [*older, spell.recent[-1], reading]
