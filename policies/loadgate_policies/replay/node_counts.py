"""Counts the nodes that each pool needs at its busiest moment. Nothing in the count is left to chance.

The pods of that moment are placed largest first, each on the node that it leaves the least full. The count starts at
what their sum takes, and a node is added whenever a pod fits on none.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, cycle
from typing import NamedTuple

import numpy as np

from loadgate_policies.load.columns import Floats, Indices, Mask
from loadgate_policies.load.pod_index import PodIndex
from loadgate_policies.model.nodes import HOSTNAME_LABEL
from loadgate_policies.model.pods import Pod
from loadgate_policies.placement.fit import Fit, exceeds
from loadgate_policies.relief.bounds import settings_of
from loadgate_policies.replay.cluster import NOWHERE
from loadgate_policies.replay.history import History, median_of_known

_UNUSUAL_OWN_LOAD = 0.1  # A node with this much more load of its own than the pool's others does work, and has to stay.
_STEPS_OF_OWN_LOAD = 12  # A node's own load is its median over this many steps.
# Packing wastes at most about half, so the peak of something that takes less than that share of the nodes cannot bind.
_COULD_BIND = 0.5
# Every array of amounts has these columns, and then one for each device.
_COLUMNS = ("CPU use", "memory use", "CPU requests", "memory requests", "pod count")
_USE, _REQUESTS = slice(0, 2), slice(2, None)


class Count(NamedTuple):
    """The nodes that one pool needs."""

    nodes: list[int]  # A node that is there more than once stands for others like it. Any spare node is the last.
    spare: int
    binds: str
    step: int  # the busiest


class PoolCount(NamedTuple):
    name: str
    now: list[int]  # the nodes that it has now
    then: list[int]  # those that it had at its busiest moment
    by_requests: Count  # with no regard to load
    needed: Count
    with_right_requests: Count


def count_nodes(history: History, right_requests: Floats) -> list[PoolCount]:
    """Count each pool's nodes with the real requests, and again with `right_requests`. No pod changes its pool."""
    is_worker = np.array([not node.is_control_plane for node in history.nodes], bool)
    own = history.unexplained_load(np.where(history.belongs_to_node, NOWHERE, history.ran_on))
    counts = []
    for name in np.unique(history.pools[is_worker]).tolist():
        pool = _Pool(history, np.flatnonzero(is_worker & (history.pools == name)), own)
        needed, by_requests = pool.count(history.requests), pool.count(history.requests, heeds_use=False)
        with_right = needed if (right_requests == history.requests).all() else pool.count(right_requests)
        if with_right.binds in _COLUMNS[_USE]:
            # Requests change the order of the pods, which must not pass for a need of more nodes.
            with_right = min(with_right, needed._replace(binds=with_right.binds), key=lambda count: len(count.nodes))
        counts.append(
            PoolCount(
                name,
                now=pool.rows[~history.gone[pool.rows]].tolist(),
                then=pool.rows[history.exists[needed.step, pool.rows]].tolist(),
                by_requests=min(by_requests, needed, key=lambda count: len(count.nodes)),
                needed=needed,
                with_right_requests=with_right,
            )
        )
    return counts


class _Pool:
    """One pool over the whole history. Its nodes are `rows`, and `_pods` are the pods that do not belong to a node."""

    def __init__(self, history: History, rows: Indices, own: Floats) -> None:
        self.rows, self._history, self._own = rows, history, own
        on_its_nodes = np.isin(history.ran_on, rows)
        self._pods = np.flatnonzero(on_its_nodes & ~history.belongs_to_node)
        self._of_nodes = np.flatnonzero(on_its_nodes & history.belongs_to_node)
        self._devices = sorted(
            {name for pod in self._pods.tolist() for name in history.pods[pod].constraints.other_requests}
        )
        self._device_requests = np.zeros((len(history.pods), len(self._devices)))
        for pod in self._pods.tolist() if self._devices else ():
            requests = history.pods[pod].constraints.other_requests
            self._device_requests[pod] = [requests.get(name, 0.0) for name in self._devices]
        self._use = np.zeros((len(history.times), 2))
        for step in range(len(history.times)):
            together = np.full(len(history.pods), NOWHERE)
            together[self._running(self._pods, step)] = 0  # An average of CPU still shows pods that have ended.
            self._use[step] = history.by_node(step, together, 1)[0]

    def count(self, requests: Floats, *, heeds_use: bool = True) -> Count:
        requests = np.hstack([requests, self._device_requests])
        packings = (self._pack(step, requests, heeds_use) for step in self._busiest_steps(requests, heeds_use))
        return max(packings, key=lambda count: self._history.capacity[count.nodes, 0].sum())

    def _running(self, pods: Indices, step: int) -> Indices:
        now = self._history.times[step]
        running: Indices = pods[(self._history.starts[pods] <= now) & (now < self._history.ends[pods])]
        return running

    def _busiest_steps(self, requests: Floats, heeds_use: bool) -> list[int]:
        """Return the step at which each thing that could bind is highest. Of steps that are alike, the last counts."""
        history, steps = self._history, range(len(self._history.times))
        apart = (
            self._pods[[_keeps_apart(history.pods[pod]) for pod in self._pods.tolist()]]
            if len(self._pods)
            else self._pods
        )
        group = np.zeros(len(history.pods), np.intp)
        group[apart] = np.unique([str(history.pods[pod].owner) for pod in apart.tolist()], return_inverse=True)[1]
        totals = np.hstack(
            [self._use * heeds_use, [requests[self._running(self._pods, step)].sum(axis=0) for step in steps]]
        )
        in_nodes = np.column_stack(
            [
                totals / np.maximum(1e-9, self._whole_room().mean(axis=0)),
                [np.bincount(group[self._running(apart, step)], minlength=1).max() for step in steps],
            ]
        )
        peaks = in_nodes.max(axis=0)
        last_at_peak = len(steps) - 1 - (in_nodes[::-1] >= 0.999 * peaks).argmax(axis=0)
        return list(
            dict.fromkeys(
                last_at_peak[[c for c in np.argsort(-peaks) if peaks[c] >= _COULD_BIND * peaks.max()]].tolist()
            )
        )

    def _whole_room(self) -> Floats:
        """Return what each node offers while it is empty."""
        history, nodes = self._history, [self._history.nodes[row] for row in self.rows.tolist()]
        # No scheduler fills every node just to its threshold, so each is left with the margin that relief leaves.
        thresholds = history.thresholds[self.rows]
        levels = np.maximum(thresholds - settings_of(history.policy).margin, thresholds / 2)
        under_thresholds = np.minimum(1, levels) * history.capacity[self.rows]
        devices = np.array([[node.other_allocatable.get(name, 0.0) for name in self._devices] for node in nodes])
        return np.hstack([under_thresholds, history.allocatable[self.rows], devices])

    def _pack(self, step: int, requests: Floats, heeds_use: bool) -> Count:
        history, rows = self._history, self.rows
        pods, room = self._running(self._pods, step), np.zeros((len(history.nodes), len(_COLUMNS) + len(self._devices)))
        own, is_unusual = self._own_load(step)
        of_nodes = np.zeros((len(history.nodes), requests.shape[1]))
        np.add.at(of_nodes, history.ran_on[on_nodes := self._running(self._of_nodes, step)], requests[on_nodes])
        # A node that was not there at that moment gets the DaemonSets that the others had.
        of_nodes[rows[~history.exists[step, rows]]] = of_nodes[rows].max(axis=0)
        room[rows] = (self._whole_room() - np.hstack([own * history.capacity[rows], of_nodes[rows]])).clip(1e-9)
        amounts = np.hstack([self._use_at(step) * heeds_use, requests])
        has = rows[~history.gone[rows]] if not history.gone[rows].all() else rows
        must_stay = {*rows[is_unusual].tolist(), *(self._only_nodes(pods, has))} & set(has.tolist())
        packing = _Packing(history, self._in_order(has, must_stay), room, amounts, (*_COLUMNS, *self._devices))
        packing.open_for(pods, len(must_stay))
        packing.place(pods)
        # The spare node is one that the pool has anyway, so no pool is told to grow only for that.
        spare = packing.unused[:1] if len(pods) else []
        return Count([*packing.rows, *spare], len(spare), packing.binds, step)

    def _own_load(self, step: int) -> tuple[Floats, Mask]:
        """Return the load that stays with each node, and whether that is far above the others'."""
        end = min(len(self._own), step + _STEPS_OF_OWN_LOAD)
        medians = median_of_known(self._own[max(0, end - _STEPS_OF_OWN_LOAD) : end, self.rows])
        typical = np.nan_to_num(median_of_known(medians))
        own = np.where(np.isnan(medians), typical, medians).clip(0).round(3)
        return own, np.asarray((own > typical + _UNUSUAL_OWN_LOAD).any(axis=1))

    def _use_at(self, step: int) -> Floats:
        """Return each pod's use. One that was not measured then counts with its usual use, or with its requests."""
        history = self._history
        use = np.where(np.isnan(history.typical_use), history.requests[:, :2], history.typical_use)
        for column, (pods, amounts) in enumerate(history.use[step]):
            use[pods, column] = amounts
        return use

    def _only_nodes(self, pods: Indices, among: Indices) -> Iterator[int]:
        """Yield the nodes to which some pod is tied, as by a local volume."""
        for mask in {id(mask): mask for mask in map(self._history.open_nodes.__getitem__, pods.tolist())}.values():
            if len(allowed := among[mask[among]]) == 1:
                yield int(allowed[0])

    def _in_order(self, rows: Indices, must_stay: set[int]) -> list[int]:
        """Return the nodes in the order in which they are kept: the largest first, from each zone in turn."""
        nodes, seen, turns = self._history.nodes, Counter[tuple[float, str | None]](), {}
        for row in sorted(rows.tolist(), key=lambda row: (row not in must_stay, nodes[row].name)):
            turns[row] = seen[kind := (nodes[row].capacity.cpu, nodes[row].zone)]
            seen[kind] += 1
        return sorted(turns, key=lambda row: (row not in must_stay, -nodes[row].capacity.cpu, turns[row]))


class _Packing:
    """Places the pods of one moment. It takes nodes in the given order, and then more nodes like them."""

    def __init__(
        self, history: History, order: list[int], room: Floats, amounts: Floats, columns: tuple[str, ...]
    ) -> None:
        self._history, self._order, self._room, self._amounts, self._columns = history, order, room, amounts, columns
        self.rows, self.unused, self.binds = list[int](), list(order), "pod count"
        self._topology, self._placed, self._names = history.topology.without_nodes(), PodIndex(), list[str]()
        self._rows = np.zeros(0, np.intp)
        # A pod that takes the best node to its threshold all by itself needs one node, and no more.
        best = room[order, _USE].max(axis=0)
        self._fills_a_node = np.asarray((amounts[:, _USE] >= best).any(axis=1))
        amounts[:, _USE] = amounts[:, _USE].clip(max=best)
        self._fullness = self._per_unit = np.zeros((len(columns), 0))

    def open_for(self, pods: Indices, least: int) -> None:
        """Take the nodes that must stay, one in each zone that pods are spread over, and those that their sum takes."""
        history, total = self._history, self._amounts[pods].sum(axis=0)
        rows, self.binds = self._order[: max(1, least)], "nodes that must stay" if least else self.binds
        rules = {id(each): each for each in (history.pods[pod].constraints for pod in pods.tolist())}.values()
        for key in sorted(
            {spread.topology_key for each in rules for spread in each.required_spread} - {HOSTNAME_LABEL}
        ):
            first = {history.nodes[row].labels.get(key): row for row in reversed([*rows, *self._order])}
            if more := [row for row in self._order if row in first.values() and row not in rows]:
                rows, self.binds = rows + more, "zones"
        left, taken, most = total - self._room[rows].sum(axis=0), set(rows), len(pods)
        for row in chain((row for row in self._order if row not in taken), cycle(self._order)):
            if not exceeds(left, 1e-6 * total).any() or len(rows) >= most:
                break
            self.binds = self._columns[(left / self._room[row]).argmax()]
            rows, left = [*rows, row], left - self._room[row]
        if len(rows) == 1 and not least:
            self.binds = self._columns[(total / self._room[rows[0]]).argmax()]
        self._open(rows)

    def place(self, pods: Indices) -> None:
        history, sizes = self._history, (self._amounts[pods] / self._room[self._order].max(axis=0)).max(axis=1)
        keys = {
            # A pod that has to be near others comes after them.
            pod: (bool(each.constraints.required_affinity), -round(size, 4), each.namespace, each.name)
            for pod, each, size in zip(pods.tolist(), map(history.pods.__getitem__, pods), sizes.tolist(), strict=True)
        }
        for pod in sorted(keys, key=keys.__getitem__):
            at = self._least_full(pod)
            if isinstance(at, str):
                at = self._on_another_node(pod, at)
            self._fullness[:, at] += self._amounts[pod] * self._per_unit[:, at]
            self._placed.put(replace(history.pods[pod], node=self._names[at]))

    def _least_full(self, pod: int, *, heeds_other_pods: bool = True) -> int | str:
        """Return the position of the best node that the pod fits on, or else what keeps it from the others."""
        added = self._amounts[pod][:, None] * self._per_unit
        if self._fills_a_node[pod]:
            added[_USE] = added[_USE].clip(max=1)
        after = self._fullness + added
        fullness = np.where(self._history.open_nodes[pod][self._rows], after.max(axis=0), np.inf)
        if (least := fullness[best := int(fullness.argmin())]) == np.inf:
            return "zones" if self._history.pods[pod].claims else "node selectors"
        if exceeds(least, 1 + 1e-6):
            return self._columns[int(after[:, best].argmax())]
        fit = Fit(self._topology, self._placed, self._history.pods[pod])
        if not heeds_other_pods or not (rule := fit.rule_of_other_pods(self._names[best])):
            return best
        with_room = np.argsort(fullness, kind="stable")[: np.count_nonzero(~exceeds(fullness, 1 + 1e-6))].tolist()
        return next((at for at in with_room if not fit.rule_of_other_pods(self._names[at])), rule)

    def _on_another_node(self, pod: int, obstacle: str) -> int:
        """Take one more node for a pod, and return its position.

        If no new node would admit the pod, its rules must refer to pods of other pools, and are left aside.
        """
        history, allowed, tried = self._history, self._history.open_nodes[pod], set[str | None]()
        is_short = exceeds(self._amounts[pod], self._room)
        rows = [row for row in (*self.unused, *self._order) if allowed[row] and not is_short[row, _REQUESTS].any()]
        rows = [row for row in rows if not is_short[row, _USE].any()] or rows
        for row in (*rows, int(history.ran_on[pod])):
            if (zone := history.nodes[row].zone) not in tried:
                tried.add(zone)
                name = self._add_to_topology(row)
                is_admitted = not Fit(self._topology, self._placed, history.pods[pod]).rule_of_other_pods(name)
                self._topology.drop_node(self._names.pop())
                if is_admitted:
                    break
        else:
            if not isinstance(at := self._least_full(pod, heeds_other_pods=False), str):
                return at
            row = (*rows, row)[0]
        self.binds = obstacle
        self._open([row])
        return len(self.rows) - 1

    def _open(self, rows: list[int]) -> None:
        for row in rows:
            self._add_to_topology(row)
        self.rows += rows
        taken, self._rows = set(rows), np.array(self.rows, np.intp)
        self.unused = [row for row in self.unused if row not in taken]
        self._per_unit = np.hstack([self._per_unit, 1 / self._room[rows].T])
        self._fullness = np.hstack([self._fullness, np.zeros((len(self._columns), len(rows)))])

    def _add_to_topology(self, row: int) -> str:
        node = self._history.nodes[row]
        if node.name in self._topology.nodes:
            name = f"{node.name}#{len(self._names)}"
            node = replace(node, name=name, labels={**node.labels, HOSTNAME_LABEL: name})
        self._topology.set_node(node)
        self._names.append(node.name)
        return node.name


def _keeps_apart(pod: Pod) -> bool:
    return bool(pod.constraints.required_anti_affinity or pod.constraints.host_ports)
