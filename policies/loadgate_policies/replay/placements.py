"""Plays a cluster's own arrivals through the scheduling cycle, which knows only what it would have known each time.

Pods that ran before the span stay where they were, and so does load that no pod accounts for. A pod uses what it really
used, on whichever node it gets.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import RESOURCES
from loadgate_policies.model.readings import Reading
from loadgate_policies.model.workloads import Workload
from loadgate_policies.placement.fit import fits
from loadgate_policies.placement.sample import STOCK_PERCENT, sample_size
from loadgate_policies.placement.scores import STEP_POINTS
from loadgate_policies.placement.strategies import Floats, strategy_of
from loadgate_policies.policy.sections import Relief
from loadgate_policies.replay.history import NOWHERE, History
from loadgate_policies.replay.services import Replay, request_points

_STEPS_BETWEEN_INFERENCES = 6
_LEAVES, _ARRIVES = 0, 1  # At one moment, pods leave first.


class Outcome(NamedTuple):
    loads: Floats  # as `History.readings`
    waited: int = 0
    moved: int = 0


class Placements:
    """One replay of a history, with or without relief."""

    def __init__(self, history: History, relief: Relief | None) -> None:
        self._history, self._policy = history, history.policy.model_copy(update={"relief": relief})
        self._replay, self._names = (
            Replay(self._policy, history.nodes, history.times[0]),
            [n.name for n in history.nodes],
        )
        self._rows = {name: row for row, name in enumerate(self._names)}
        self._node_of = np.full(len(history.pods), NOWHERE)  # It stays after a pod ends, since averages still show it.
        self._requested = np.zeros_like(history.allocatable)
        self._running: dict[int, Pod] = {}
        self._by_role: dict[Workload, set[int]] = {}
        self._waiting: dict[int, Pod] = {}
        self._waited: set[int] = set()
        self._moves: list[tuple[int, int, float]] = []  # each pod, with its source and the time
        self._chance, self._next_node = np.random.default_rng(0), 0

    def play(self, progress: Callable[[float], None]) -> Outcome:
        history, loads = self._history, np.empty_like(self._history.readings)
        events = self._events_by_step()
        for pod in np.flatnonzero((history.starts <= history.times[0]) & (history.ran_on != NOWHERE)).tolist():
            self._bind(pod, history.pods[pod], history.ran_on[pod], history.starts[pod])
        was_hot = False
        for step, now in enumerate(history.times.tolist()):
            loads[step] = self._loads_at(step, now)
            hot = np.flatnonzero((loads[step] > history.thresholds).any(axis=1)) if self._policy.relief else ()
            if events[step] or self._waiting or len(hot) or was_hot or self._is_moving():
                self._annotate(loads[step], now)
                concerned = {history.pods[pod].role for _, _, pod in events[step]}
                concerned |= {pod.role for node in hot for pod in self._replay.view.pods.on(self._names[node])}
                self._learn(step, concerned, now)
                self._relieve(step, now)
            for pod, waiting in list(self._waiting.items()):
                self._place(pod, waiting, step, now)
            for moment, kind, pod in events[step]:
                if kind == _ARRIVES:
                    self._place(pod, history.pods[pod], step, moment)
                else:
                    self._remove(pod, moment)
            was_hot = bool(len(hot))
            progress((step + 1) / len(history.times))
        return Outcome(loads, len(self._waited), len(self._moves))

    def _events_by_step(self) -> list[list[tuple[float, int, int]]]:
        """Return what happens after each step and up to the next, in order."""
        history, events = self._history, [list[tuple[float, int, int]]() for _ in self._history.times]
        for kind, moments in ((_LEAVES, history.ends), (_ARRIVES, history.starts)):
            within = (moments > history.times[0]) & (moments <= history.times[-1]) & (history.ran_on != NOWHERE)
            for pod in np.flatnonzero(within).tolist():
                events[np.searchsorted(history.times, moments[pod]) - 1].append((float(moments[pod]), kind, pod))
        return [sorted(each) for each in events]

    def _is_moving(self) -> bool:
        return any(move.is_open for move in self._replay.moves.moves)

    def _loads_at(self, step: int, now: float) -> Floats:
        history = self._history
        use, (pods, cores) = history.by_node(step, self._node_of), history.use[step][0]
        window = history.policy.metrics[history.metrics["cpu"]].window if "cpu" in history.metrics else 0
        # For a window after a move, the source's average still shows a part of the pod.
        for pod, source, moment in (move for move in self._moves if now - move[2] < window):
            trailing = cores[pods == pod].sum() * (1 - (now - moment) / window)
            use[source, 0] += trailing
            use[self._node_of[pod], 0] -= trailing
        clipped: Floats = np.clip(
            history.own_load[step] + use / history.capacity, 0, np.maximum(1, history.readings[step])
        )
        return clipped

    def _annotate(self, loads: Floats, now: float) -> None:
        columns = [(metric, RESOURCES.index(resource)) for resource, metric in self._history.metrics.items()]
        for name, values in zip(self._names, loads.tolist(), strict=True):
            measured = {metric: Reading(values[at], now) for metric, at in columns if values[at] == values[at]}
            self._replay.annotate(name, measured, now, pods_waiting=bool(self._waiting))

    def _learn(self, step: int, roles: set[Workload], now: float) -> None:
        """Measure the pods of these roles. No other size has a part in what happens before the next step."""
        if self._policy.sizes is None:
            if not step % _STEPS_BETWEEN_INFERENCES:
                self._replay.apply_sizes(now)
            return
        pods = {pod: self._running[pod] for role in roles for pod in self._by_role.get(role, ())}
        use = {}
        for resource, (measured, amounts) in zip(RESOURCES, self._history.use[step], strict=True):
            wanted = np.isin(measured, list(pods))
            pairs = zip(measured[wanted].tolist(), amounts[wanted].tolist(), strict=True)
            use[resource] = {(pods[pod].namespace, pods[pod].name): amount for pod, amount in pairs}
        self._replay.learn_sizes(use, now, pods.values())
        self._replay.apply_sizes(now, infer=False)

    def _relieve(self, step: int, now: float) -> None:
        for move in self._replay.relieve(self._waiting.values(), now):
            pod, uid = int(move.uid.partition("@")[0]), f"{move.uid}@{step}"
            self._moves.append((pod, int(self._node_of[pod]), now))
            self._remove(pod, now)
            self._place(pod, replace(self._history.pods[pod], uid=uid, name=uid, created=now), step, now)

    def _place(self, pod: int, arriving: Pod, step: int, now: float) -> None:
        history, view = self._history, self._replay.view
        after = (self._requested + history.requests[pod]) / np.maximum(history.allocatable, 1e-9)
        exists = ~np.isnan(history.readings[min(step + 1, len(history.times) - 1)]).all(axis=1)
        rows = np.flatnonzero(history.open_nodes[pod] & exists & (after <= 1 + 1e-9).all(axis=1))
        if arriving.constraints.other_requests:
            rows = rows[[fits(arriving, history.nodes[row], view.pods.requested_on(self._names[row])) for row in rows]]
        # A pod whose rules cannot be evaluated, or that the replay has left no room, goes where it really went.
        if arriving.of_daemon_set or arriving.constraints.not_evaluated or not len(rows):
            self._bind(pod, arriving, history.ran_on[pod], now)
            return
        sample = np.roll(rows, -int(np.searchsorted(rows, self._next_node)))[
            : sample_size(len(self._names), STOCK_PERCENT)
        ]
        self._next_node = sample[-1] + 1
        # A recall would find any node outside the sample within seconds.
        for tried in (sample, rows) if len(sample) < len(rows) else (rows,):
            if scores := self._replay.schedule(arriving, [self._names[row] for row in tried.tolist()], now):
                offered = np.array([self._rows[name] for name in scores])
                points = STEP_POINTS * np.array(list(scores.values())) + self._chance.random(len(scores)) / 2
                points += 0 if strategy_of(self._policy).packs else request_points(after[offered, :2])
                self._bind(pod, arriving, offered[np.argmax(points)], now)
                return
        self._waiting[pod] = arriving
        self._waited.add(pod)

    def _bind(self, pod: int, arriving: Pod, node: int, now: float) -> None:
        self._waiting.pop(pod, None)
        bound = self._running[pod] = replace(arriving, node=self._names[node], bound=now, started=now, ready=True)
        self._by_role.setdefault(bound.role, set()).add(pod)
        self._node_of[pod] = node
        self._requested[node] += self._history.requests[pod]
        self._replay.view.set_pod(bound, max(now, self._history.times[0]))

    def _remove(self, pod: int, now: float) -> None:
        self._waiting.pop(pod, None)
        if bound := self._running.pop(pod, None):
            self._by_role[bound.role].discard(pod)
            self._requested[self._node_of[pod]] -= self._history.requests[pod]
            self._replay.view.drop_pod(bound, now)
