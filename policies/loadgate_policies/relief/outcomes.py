"""Follows each move from its start until the readings show whether it helped. It changes the record, and no pod."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from loadgate_policies.load.projection import MetricLoad
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.moves import Move, MoveLog, MoveState
from loadgate_policies.model.pods import NEVER, Pod
from loadgate_policies.placement.fit import Fit
from loadgate_policies.relief.bounds import Timing, pods_account_for
from loadgate_policies.relief.candidates import why_left_alone
from loadgate_policies.relief.heat import HotSince, turned_hot_after

_WATCH_LAG = 5.0  # A pod that the mover has released shows as such within this time.
# A ReplicaSet creates a pod at once. The scheduler may give way for seconds, and then need a back-off to try again.
_PLACED_WITHIN = 20.0
_RISING_LOAD = "rising load"


class _End(NamedTuple):
    state: MoveState
    note: str = ""
    blamed: str = ""  # the node or the workload that caused a failure, or `_RISING_LOAD`


class Progress(NamedTuple):
    """What has become of the moves since they were last followed."""

    changed: list[Move]  # those whose pod has just been evicted, and those that have just ended
    proven: list[Move]  # those whose replacement has proved itself, so that the released pod may be evicted


def follow_moves(
    view: LoadView, log: MoveLog, pending: Iterable[Pod], scheduler: str, now: float, hot_since: HotSince
) -> Progress:
    """Update the state of each move in the log. The pod of a move that is no longer under way is to be given back."""
    timing, progress = Timing.of(view.policy), Progress([], [])
    log.expire(timing.history, now)
    moves = [move for move in log.moves if move.is_open]
    replicas: dict[str, list[Pod]] = {move.workload: [] for move in moves}
    names = {tuple(workload.split("/", 2)): pods for workload, pods in replicas.items()}
    for pod in chain(view.pods.staying(), pending) if moves else ():
        if pod.owner in names and not pod.terminating:
            names[pod.owner].append(pod)
    for move in moves:
        follower = _Follower(view, log, move, replicas[move.workload], timing, now)
        was_under_way = move.is_under_way
        if end := follower.step(scheduler, hot_since):
            move.blamed = end.blamed
            log.set_state(move, end.state, now, end.note)
        if end or (move.starts_first and was_under_way and move.state == "ready"):
            progress.changed.append(move)
        elif follower.is_proven:
            progress.proven.append(move)
    return progress


class _Follower:
    """Judges one move at one moment."""

    def __init__(
        self, view: LoadView, log: MoveLog, move: Move, replicas: list[Pod], timing: Timing, now: float
    ) -> None:
        self._view, self._log, self._move, self._replicas, self._timing, self._now = (
            view,
            log,
            move,
            replicas,
            timing,
            now,
        )
        self._old = view.pods.get(move.uid)
        newer = (pod for pod in replicas if pod.siblings == move.siblings and (pod.created or 0) > move.newest_sibling)
        candidates = (pod for pod in replicas if pod.uid == move.replacement) if move.replacement else newer
        # If an HPA has added a pod at the same time, either may count as the replacement.
        self._new = min(candidates, key=lambda pod: (not pod.node, pod.created), default=None)
        self.is_proven = False

    def step(self, scheduler: str, hot_since: HotSince) -> _End | None:
        """Move on to the next state if it has been reached. Return how the move has ended, if it has."""
        move, new = self._move, self._new
        if move.awaits_placement and new and new.node:
            self._note_placement(new)
        if move.state == "ready":
            return self._verdict(hot_since)
        return self._while_both_run(scheduler) if move.starts_first else self._after_eviction()

    def _note_placement(self, new: Pod) -> None:
        move, load = self._move, self._view.loads.get(new.node)
        found = self._load_of(new.node)
        # The plan's figures counted on other moves to the same node, whose pods the scheduler may have put elsewhere.
        if load and found and found.reading:
            resource = self._view.policy.metrics[move.metric].resource or "cpu"
            move.target_load = found.reading.value
            move.target_expected = round(move.target_load + move.use.of(resource) / load.node.capacity.of(resource), 4)
        move.replacement, move.target = new.uid, new.node
        self._log.set_state(move, "placed", self._now)

    def _while_both_run(self, scheduler: str) -> _End | None:
        move, old, new, now = self._move, self._old, self._new, self._now
        if old is None or old.terminating:
            if not move.ready_since:  # The mover evicts no pod before it has recorded a ready replacement.
                return _End("undone", "the pod was deleted")
            self._log.count("evicted", now, 1)
            self._log.set_state(move, "ready", now)
            return None
        if interruption := self._interruption(old):
            return _End("undone", interruption)
        if new and new.scheduler != scheduler:
            return _End("failed", f"its replacement did not go to the scheduler {scheduler}", move.workload)
        if new is None or not new.node:
            if now - move.time <= max(_PLACED_WITHIN, self._timing.period):
                return None
            if new is None:
                return _End("failed", "its ReplicaSet created no replacement, as under a full quota", move.workload)
            return _End("failed", "no node took its replacement", move.target)
        if failure := self._fault_of_node(old, new) or self._fault_of_replacement(new):
            return failure
        if new.ready:
            move.ready_since = move.ready_since or now
            self.is_proven = now - move.ready_since >= self._timing.period and self._has_fresh_reading(new.node)
        return None

    def _interruption(self, old: Pod) -> str | None:
        """Return what else has touched the workload or its nodes, so that the move is no longer the plan's."""
        move, view = self._move, self._view
        if not view.policy.moves_pods:
            return "relief was paused or turned off"
        if not old.release and (move.state == "placed" or self._now - move.time > _WATCH_LAG):
            return "the pod was given back to its ReplicaSet"
        if any(pod.siblings not in ("", move.siblings) for pod in self._replicas):
            return "its workload began to roll out"
        if move.replacement and self._new is None:
            return "its replacement was deleted"
        for name in (move.source, *([move.target] if move.replacement else ())):
            if name not in view.loads:
                return f"{name} changed: it has gone"
            node = view.loads[name].node
            if reason := why_left_alone(node) if name == move.source else node.why_draining:
                return f"{name} changed: {reason}"
        return None

    def _fault_of_node(self, old: Pod, new: Pod) -> _End | None:
        view = self._view
        if new.node == old.node:
            return _End("failed", "the replacement came back to the same node", new.node)
        if metric := view.loads[new.node].seen_by(view.policy.class_of(new)).hot_metric:
            return _End("failed", f"{new.node} is hot with the replacement", self._cause_of_heat_on(new.node, metric))
        fit = Fit(view.topology, view.pods, new)
        fit.remove(old)
        rule = fit.rule_of_other_pods(new.node)
        return _End("failed", f"the replacement would break its {rule} on {new.node}", new.node) if rule else None

    def _fault_of_replacement(self, new: Pod) -> _End | None:
        move = self._move
        if new.restarted != NEVER or (move.ready_since and not new.ready):
            return _End("failed", "the replacement crashed or stopped being ready", move.workload)
        if self._now <= move.deadline:
            return None
        waited_for = "the old pod could not be evicted" if new.ready else "the replacement was not ready"
        return _End("failed", f"{waited_for} in time{f' ({new.trouble})' if new.trouble else ''}", move.workload)

    def _has_fresh_reading(self, name: str) -> bool:
        found = self._load_of(name)
        return found is not None and found.state == "fresh"

    def _after_eviction(self) -> _End | None:
        """Follow a move whose pod is evicted before its replacement is created."""
        move, old, new, now = self._move, self._old, self._new, self._now
        if move.state == "planned" or (move.awaits_placement and now > move.deadline and old and not old.terminating):
            self._log.cancel(move)  # The mover that planned it stopped before the eviction.
        elif move.state == "placed" and move.target == move.source:
            return _End("failed", "the replacement came back to the same node", move.source)
        elif move.state == "placed" and (new is None or new.ready):
            # A replacement that has been deleted, as by a rollout or by scaling down, does not fail the move.
            self._log.set_state(move, "ready", now)
        elif now > move.deadline:
            # A StatefulSet creates no replacement until the old pod is gone.
            if old is None or move.state != "evicted" or now - move.changed > self._timing.history / 2:
                return _End("failed", "the replacement was not ready in time", move.workload)
            move.deadline = now + self._timing.ready_timeout
        return None

    def _verdict(self, hot_since: HotSince) -> _End | None:
        move, now = self._move, self._now
        if self._old and now - move.time < self._timing.history / 2:
            if now - move.changed > self._timing.period:
                move.changed = now  # The readings cannot show the move while the old pod is terminating.
            return None
        if now - move.changed < self._timing.settling:
            return None
        # If the pods that stayed keep the source hot, its reading is right: load has risen, or it was saturated.
        if self._is_hot(move.source) and pods_account_for(self._view, move.source, move.metric):
            return _End("helped")
        if self._is_hot(move.target):
            cause = self._cause_of_heat_on(move.target, move.metric)
            return _End("failed", f"{move.target} became hot once it ran the replacement", cause)
        if self._is_hot(move.source) and self._reading(move.source) > (move.source_load + move.source_expected) / 2:
            return _End("failed", f"{move.source} did not cool", move.source)
        # One replica may hold the work, such as a leader's. The replacement then idles, and a sibling takes it over.
        if self._reading(move.target) < (move.target_load + move.target_expected) / 2:
            for node in (pod.node for pod in self._replicas if pod.node != move.source):
                if self._is_hot(node) and turned_hot_after(hot_since, node, move.time):
                    return _End("failed", f"its load went to the replica on {node}, which is hot now", move.workload)
        return _End("helped")

    def _cause_of_heat_on(self, target: str, metric: str) -> str:
        """While a pool grows, new pods heat several targets at once. That is one cause, and must not stop relief."""
        return _RISING_LOAD if pods_account_for(self._view, target, metric) else target

    def _load_of(self, name: str) -> MetricLoad | None:
        """Return the node's load on the metric that the move is for."""
        return self._view.loads[name].metrics.get(self._move.metric) if name in self._view.loads else None

    def _is_hot(self, name: str) -> bool:
        found = self._load_of(name)
        return found is not None and found.hot

    def _reading(self, name: str) -> float:
        found = self._load_of(name)
        return found.reading.value if found and found.reading else math.nan
