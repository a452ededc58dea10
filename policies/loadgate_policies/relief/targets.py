"""Shows that some node can take a pod's replacement. Arrays rule out most nodes at once.

No room is held there. The scheduler places the replacement, and will mostly choose the same node.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgate_policies.load.columns import Mask
from loadgate_policies.load.pod_index import Absent
from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.keys import TEMPLATE_HASH
from loadgate_policies.model.moves import Move
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES, Resources
from loadgate_policies.placement.failure_domains import within_their_share
from loadgate_policies.placement.fit import Fit, exceeds, unrequested
from loadgate_policies.placement.preferences import preference_points
from loadgate_policies.relief.bounds import settings_of
from loadgate_policies.relief.candidates import starts_first

_FIRST_LOOK = 32  # Preferences are costly to judge, and one of the coolest nodes usually meets them.
_MOST_TRIALS = 20


class Target(NamedTuple):
    node: str
    before: dict[str, float]  # its load by metric, with the moves that are on their way to it
    after: dict[str, float]


class Targets:
    """The nodes at one moment, with the moves whose effect their readings may not show yet."""

    def __init__(self, view: LoadView, moves: Sequence[Move]) -> None:
        self._view, self._settings = view, settings_of(view.policy)
        self._names = list(view.loads)
        self._rows = {name: row for row, name in enumerate(self._names)}
        self._nodes = [view.loads[name].node for name in self._names]
        self._capacity = np.array([node.capacity for node in self._nodes]).reshape(-1, 2)
        self._headroom: dict[bool, NDArray[np.float64]] = {}  # by `up_to_thresholds`
        free = [unrequested(node, view.pods.requested_on(node.name)) for node in self._nodes]
        self._unrequested = np.array(free).reshape(-1, 2)
        self._open: dict[Hashable, Mask] = {}
        self._incoming: dict[str, list[Move]] = {}
        for move in moves:
            self.add(move)

    def add(self, move: Move) -> None:
        self._incoming.setdefault(move.target, []).append(move)
        if move.awaits_placement and move.target in self._rows:
            self._unrequested[self._rows[move.target]] -= move.requests
        for up_to_thresholds, headroom in self._headroom.items() if move.target in self._rows else ():
            headroom[self._rows[move.target]] = self._headroom_of(self._view.loads[move.target], up_to_thresholds)

    def find(self, pod: Pod, new: Pod, use: Resources, *, up_to_thresholds: bool) -> Target | str:
        """Return the node for `new`, the replacement of `pod`, or why there is none."""
        fit = Fit(self._view.topology, self._view.pods, replace(new, uid=""))
        fit.remove(pod)
        rows = (is_open := self._open_to(fit)).copy()
        rows[self._rows[pod.node]] = False
        if not rows.any():
            return "no other node is open to it"
        if not (rows := rows & ~exceeds(np.array(new.requests), self._unrequested).any(axis=1)).any():
            return "no other node has room for its requests"
        if up_to_thresholds not in self._headroom:
            loads = self._view.loads.values()
            self._headroom[up_to_thresholds] = np.array([self._headroom_of(each, up_to_thresholds) for each in loads])
        headroom = self._headroom[up_to_thresholds]
        if not (cool_enough := rows & ~exceeds(np.array(use), headroom).any(axis=1)).any():
            return self._why_none_is_cool_enough(rows, use, up_to_thresholds)
        if fit.heeds_other_pods:
            rules = self._broken_rules(pod, fit, np.flatnonzero(cool_enough).tolist())
            cool_enough[list(rules)] = False
            if not cool_enough.any():
                return f"its {Counter(rules.values()).most_common(1)[0][0]} rules out the nodes that have room"
        if not (rows := cool_enough & self._within_their_share(pod, is_open)).any():
            return "every node with room has its share of the workload"
        found = np.flatnonzero(rows)
        left = ((headroom[found] - use) / np.maximum(self._capacity[found], 1e-9)).min(axis=1)
        trials = 0
        for trials, name in enumerate(self._as_preferred(pod, new, found[np.argsort(-left, kind="stable")]), 1):
            if fit.room_by_requests(name) and (target := self._with_the_pod(name, new, use, up_to_thresholds)):
                return target
            if trials == _MOST_TRIALS:
                break
        return "no other node has room for it" if trials else "every node with room meets fewer of its preferences"

    def _broken_rules(self, pod: Pod, fit: Fit, rows: list[int]) -> dict[int, str]:
        """Return the rule that closes each of these nodes: once the pod has gone, or while it is still there."""
        rules = {row: fit.rule_of_other_pods(self._names[row]) for row in rows}
        if starts_first(pod):
            released = replace(pod, labels={key: value for key, value in pod.labels.items() if key != TEMPLATE_HASH})
            fit.add(released, pod.node)
            rules = {row: rule or fit.rule_of_other_pods(self._names[row]) for row, rule in rules.items()}
        return {row: rule for row, rule in rules.items() if rule}

    def _why_none_is_cool_enough(self, rows: Mask, use: Resources, up_to_thresholds: bool) -> str:
        """Give the figures of the node that comes closest to having room for this use."""
        lacking = np.array(use) - self._headroom[up_to_thresholds]
        over = np.where(rows[:, None], lacking / np.maximum(self._capacity, 1e-9), np.inf)
        row = int(over.max(axis=1).argmin())
        resource, load = RESOURCES[over[row].argmax()], self._view.loads[self._names[row]]
        metrics = (name for name in self._view.policy.metrics_of(resource) if name in load.metrics)
        limit = next(filter(None, (self._limit(name, load, up_to_thresholds) for name in metrics)), None)
        if limit is None or over[row].max() == math.inf:
            return "every other node that fits it is near a threshold, has no fresh reading, or is out of service"
        amount = f"{use.cpu:.3g} cores" if resource == "cpu" else f"{use.memory / 2**20:,.0f} MiB"
        which = (
            "its threshold" if up_to_thresholds else f"its threshold less relief.margin, {self._settings.margin:.0%}"
        )
        return (
            f"no other node has room for its {amount}: the best, {load.node.name}, would reach "
            f"{limit + over[row].max():.0%}, and the limit is {limit:.0%} ({which})"
        )

    def _limit(self, name: str, load: NodeLoad, up_to_thresholds: bool) -> float | None:
        """Return the most that a target may read on a metric, or None if the metric does not limit it."""
        metric, threshold = self._view.policy.metrics[name], load.metrics[name].threshold
        if threshold is None:
            return min(1 - self._settings.margin, metric.ceiling or 1) if metric.resource else None
        return threshold if up_to_thresholds else self._settings.level(metric, threshold)

    def _expected(self, load: NodeLoad, metric: str) -> float | None:
        """Return a node's load with the moves that are on their way to it, or None if it is unknown."""
        expected, resource = load.metrics[metric].expected, self._view.policy.metrics[metric].resource
        if expected is None or not resource or not (incoming := self._incoming.get(load.node.name)):
            return expected
        unplaced = sum(move.use.of(resource) for move in incoming if move.awaits_placement)
        # A replacement that has been placed counts with its workload's size, which may be less than the moved pod's.
        promised = (move.target_expected for move in incoming if move.metric == metric)
        return max((expected + unplaced / (load.node.capacity.of(resource) or 1e-9), *promised))

    def _headroom_of(self, load: NodeLoad, up_to_thresholds: bool) -> list[float]:
        """Return the cores and bytes that the node can take. A node of unknown load can take none."""
        room, closed = {resource: load.node.allocatable.of(resource) for resource in RESOURCES}, [-math.inf] * 2
        if load.node.out_of_service:
            return closed
        for name in load.metrics:
            if (limit := self._limit(name, load, up_to_thresholds)) is None:
                continue
            if (expected := self._expected(load, name)) is None or expected > limit:
                return closed
            if resource := self._view.policy.metrics[name].resource:
                room[resource] = min(room[resource], (limit - expected) * load.node.capacity.of(resource))
        return list(room.values())

    def _open_to(self, fit: Fit) -> Mask:
        if (key := fit.rules_of_node_key) not in self._open:
            self._open[key] = np.array([fit.rule_of_node(name) is None for name in self._names])
        return self._open[key]

    def _within_their_share(self, pod: Pod, is_open: Mask) -> Mask:
        """Return the nodes that keep the workload's pods apart once the pod has left its own.

        Unlike in placement, a hot node counts in the share. Otherwise a move could give up a whole failure domain.
        """
        siblings = Counter(self._view.pods.siblings_by_node(pod))
        siblings[pod.node] -= 1
        names = list(compress(self._names, is_open.tolist()))
        kept = set(within_their_share(self._view, pod, names, +siblings, leaving=pod.node))
        return np.fromiter(map(kept.__contains__, self._names), bool, len(self._names))

    def _as_preferred(self, pod: Pod, new: Pod, rows: NDArray[np.intp]) -> Iterator[str]:
        """Yield those of the nodes that meet the pod's preferences at least as well as its own node does."""
        others = self._view.pods, Absent([pod])
        for part in (rows[:_FIRST_LOOK], rows[_FIRST_LOOK:]):
            names = [self._names[row] for row in part.tolist()]
            points = preference_points(self._view, new, [pod.node, *names], others)
            yield from names if points is None else compress(names, (points[1:] >= points[0]).tolist())

    def _with_the_pod(self, name: str, new: Pod, use: Resources, up_to_thresholds: bool) -> Target | None:
        """Return the node's loads with the pod on it, or None if it would pass a limit of the pod's class."""
        policy, load, target = self._view.policy, self._view.loads[name], Target(name, {}, {})
        for_its_class = load.seen_by(policy.class_of(new))
        for metric in load.metrics:
            before, resource = self._expected(load, metric), policy.metrics[metric].resource
            limit = self._limit(metric, for_its_class, up_to_thresholds)
            if before is not None:
                share = use.of(resource) / (load.node.capacity.of(resource) or 1e-9) if resource else 0
                target.before[metric], target.after[metric] = before, before + share
            if limit is not None and exceeds(target.after.get(metric, math.inf), limit):
                return None
        return target
