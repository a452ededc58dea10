"""Plans which pods to move off the hot nodes, and explains each hot node that gets no move. It changes no pod."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.load.trial import Trial
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.moves import Move, MoveLog
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resource, Resources
from loadgate_policies.relief.bounds import Bounds, Timing, metrics_to_relieve, settings_of
from loadgate_policies.relief.candidates import Candidates, starts_first, why_left_alone
from loadgate_policies.relief.heat import HotSince, WhyNotYet
from loadgate_policies.relief.targets import Target, Targets

_MAX_MOVES_OFF_NODE = 10  # If it takes more moves than this to make a difference, no single pod is the cause.
_NEGLIGIBLE = 1e-9
_PODS_NAMED = 3  # in the reason why a node gets no move
_SATURATED = 0.9  # To cool a node that is above this, a target may come up to its threshold.


class Replacement(NamedTuple):
    """The pod that a controller would create in the place of a moved one."""

    pod: Pod
    workload_uid: str = ""


# Returns a pod's replacement, or why the pod must stay. It may ask the API server, so only chosen pods are checked.
Check = Callable[[Pod], Replacement | str]


@dataclass
class Plan:
    """The outcome of one round of planning."""

    moves: list[Move] = field(default_factory=list)  # those to start now
    cooling: dict[str, str] = field(default_factory=dict)  # for each hot node that has moves, which they are
    stuck: dict[str, str] = field(default_factory=dict)  # for every other hot node, why it gets none
    waiting: set[str] = field(default_factory=set)  # those of the stuck nodes that only wait for their turn


class _Excess(NamedTuple):
    """How far a node is above the level that relief cools it to, on one resource. All are shares of the node."""

    metric: str
    load: float
    goal: float
    taken_off: float = 0.0  # by the moves that the readings have yet to show

    @property
    def left(self) -> float:
        return self.load - self.goal


class Planner:
    """Plans one round of moves. Make a new one for each round. `pending` holds the pods that have no node."""

    def __init__(
        self,
        view: LoadView,
        log: MoveLog,
        scheduler: str,
        check: Check,
        now: float,
        pending: Iterable[Pod] = (),
        hot_since: HotSince = lambda _: -math.inf,
    ) -> None:
        self._view, self._check, self._now = view, check, now
        self._settings, self._timing = settings_of(view.policy), Timing.of(view.policy)
        self._candidates = Candidates(view, log, scheduler, pending, now, hot_since)
        self._bounds = Bounds(view, log, now)
        self._checked: dict[str, Replacement | str] = {}  # by pod uid
        self._open = [move for move in log.moves if move.is_open]
        self._earlier: dict[str, list[Move]] = {}  # by source
        for move in log.moves:
            is_recent_shadow = move.state == "shadow" and not view.policy.moves_pods and now < move.deadline
            if move.is_open or is_recent_shadow:
                self._earlier.setdefault(move.source, []).append(move)

    @cached_property
    def _targets(self) -> Targets:
        return Targets(self._view, self._open)

    def plan(self, why_not_yet: WhyNotYet, halted: str | None = None) -> Plan:
        """Plan for every hot node. With a reason in `halted`, such as a pause, no pod moves."""
        view, plan = self._view, Plan()
        hot = {name for name, load in view.loads.items() if load.hot_metric or _reads_hot(load)}
        due: dict[str, dict[Resource, _Excess]] = {}
        for name in sorted(hot | (self._earlier.keys() & view.loads.keys())):
            if reason := halted or why_left_alone(view.loads[name].node) or self._bounds.why_no_move_off(name):
                plan.stuck[name] = reason
            elif not (excess := self._excess(name, why_not_yet)):
                plan.stuck[name] = f"loadgate cannot tell which pods make it hot on {view.loads[name].hot_metric}"
            elif isinstance(excess, str):
                plan.stuck[name] = excess
                plan.waiting.add(name)
            else:
                due[name] = excess
        # Each turn goes to the node with the most excess left, so that few moves take the most off.
        while due and not (no_turn := self._bounds.why_no_turn(len(plan.moves))):
            name = max(due, key=lambda each: max(excess.left for excess in due[each].values()))
            if isinstance(move := self._next_move(name, excess := due.pop(name)), str):
                plan.stuck[name] = move
                continue
            plan.moves.append(move)
            self._candidates.add_move(move)
            self._targets.add(move)
            self._earlier.setdefault(name, []).append(move)
            if left := self._without(excess, move):
                due[name] = left
        plan.stuck |= dict.fromkeys(due, no_turn or "") if due else {}
        plan.waiting |= due.keys()
        plan.cooling = {name: _described(moves) for name, moves in self._earlier.items() if name in hot}
        hottest_first = sorted(hot - plan.cooling.keys(), key=lambda name: (-view.loads[name].pressure, name))
        plan.stuck = {name: plan.stuck[name] for name in hottest_first}
        plan.waiting &= plan.stuck.keys()
        return plan

    def _excess(self, name: str, why_not_yet: WhyNotYet) -> dict[Resource, _Excess] | str:
        """Return how much to take off the node, or the reason to wait. Both are empty if CPU and memory are not hot."""
        policy, trial, earlier = self._view.policy, Trial(self._view, self._now), self._earlier.get(name, [])
        if any(move.state == "shadow" for move in earlier):
            return "it has a move in shadow mode"
        for move in earlier:
            trial.remove(move.uid)
        load, excess, reasons = trial.load_of(name), {}, []
        for resource, metric in metrics_to_relieve(policy, load).items():
            found, moves = load.metrics[metric], [move for move in earlier if move.metric == metric]
            if found.reading is None or found.projected is None or found.threshold is None:
                continue
            # Pods in flight cause no move. Readings lag behind an eviction, and the same load must not cause another.
            value = min((found.reading.value, found.projected, *(move.source_expected for move in moves)))
            goal = self._settings.level(policy.metrics[metric], found.threshold)
            if not moves and max(found.reading.value, found.projected) <= found.threshold:
                continue
            if not moves and (reason := why_not_yet(name, metric)):
                reasons.append(reason)
            elif value <= (goal + _NEGLIGIBLE if moves else found.threshold):
                reasons.append("it is cooling already")
            else:
                taken_off = sum(move.source_load - move.source_expected for move in moves)
                excess[resource] = _Excess(metric, value, goal, taken_off)
        return excess or next(iter(reasons), "")

    def _share(self, pod: Pod, resource: Resource) -> float:
        return self._candidates.use_of(pod).of(resource) / self._view.loads[pod.node].node.capacity.of(resource)

    def _without(self, excess: Mapping[Resource, _Excess], move: Move) -> dict[Resource, _Excess]:
        """Return the excess that is left once the move's pod has gone."""
        left = {}
        for resource, each in excess.items():
            share = self._share(pod, resource) if (pod := self._view.pods.get(move.uid)) else 0.0
            if each.left - share > _NEGLIGIBLE:
                left[resource] = each._replace(load=each.load - share, taken_off=each.taken_off + share)
        return left

    def _next_move(self, name: str, excess: Mapping[Resource, _Excess]) -> Move | str:
        """Return the best move off the node, if it and those that could follow are worth making, or else why not."""
        resource, worst = max(excess.items(), key=lambda entry: entry[1].left)
        margin = self._settings.margin
        needed = min(worst.left, margin - worst.taken_off if worst.taken_off < margin else margin) - _NEGLIGIBLE
        reasons = {pod.uid: self._candidates.why_it_stays(pod, excess) for pod in self._view.pods.on(name)}

        def order(pod: Pod) -> tuple[float, ...]:
            # The pod that removes most of the excess is first. Among those that remove it all, the least disruptive is.
            parts = [self._share(pod, each) / amount.left for each, amount in excess.items()]
            return -sum(min(1.0, part + _NEGLIGIBLE) for part in parts), pod.priority, pod.eviction.cost, sum(parts)

        movable = sorted((pod for pod in self._view.pods.on(name) if not reasons[pod.uid]), key=order)
        possible, of_workload, taken_off = list[Move](), Counter[str](), 0.0
        for index, pod in enumerate(movable):
            turns_left = _MAX_MOVES_OFF_NODE - len(self._earlier.get(name, ())) - len(possible)
            rest = sorted((self._share(each, resource) for each in movable[index:]), reverse=True)[: max(0, turns_left)]
            if taken_off + sum(rest) < needed or not any(rest):
                break
            if self._candidates.moves_left(pod) <= of_workload[pod.siblings]:
                reasons[pod.uid] = "too many of its workload's pods would have to move"
            elif isinstance(move := self._move(pod, resource, worst), str):
                reasons[pod.uid] = move
            else:
                possible.append(move)
                of_workload[pod.siblings] += 1
                if (taken_off := taken_off + self._share(pod, resource)) >= needed:
                    return possible[0]
        return self._why_stuck(name, resource, reasons)

    def _use_after(self, pod: Pod, new: Pod) -> Resources:
        """Return what the replacement may use: as much as the pod does, or as its siblings do if that is more."""
        usual = self._view.sizing.use(Pod("", owner=new.owner, workload=new.workload, requests=new.requests))
        is_usual_known = pod.role in self._view.sizing.learned
        return Resources(*map(max, self._candidates.use_of(pod), usual if is_usual_known else Resources()))

    def _move(self, pod: Pod, resource: Resource, excess: _Excess) -> Move | str:
        """Return the move of this pod, or why there is none. The API server is asked only if the pod has a target."""
        checked = self._checked.get(pod.uid, Replacement(pod))
        if isinstance(checked, str):
            return checked
        new, use = checked.pod, self._use_after(pod, checked.pod)
        target = self._targets.find(pod, new, use, up_to_thresholds=False)
        if not isinstance(target, Target) and excess.load > _SATURATED:
            target = self._targets.find(pod, new, use, up_to_thresholds=True)
        if not isinstance(target, Target):
            return target
        if pod.uid not in self._checked:
            self._checked[pod.uid] = self._check(pod)
            return self._move(pod, resource, excess)
        return Move(
            starts_first=starts_first(pod),
            time=self._now,
            changed=self._now,
            deadline=self._now + self._timing.ready_timeout,
            pod=f"{pod.namespace}/{pod.name}",
            uid=pod.uid,
            workload=str(pod.owner),
            workload_uid=checked.workload_uid,
            siblings=pod.siblings,
            newest_sibling=max(each.created or 0 for each in self._candidates.replicas[pod.owner]),
            priority=new.priority,
            requests=new.requests,
            other_requests=dict(new.constraints.other_requests),
            use=use,
            source=pod.node,
            target=target.node,
            metric=excess.metric,
            source_load=round(excess.load, 4),
            source_expected=round(excess.load - self._share(pod, resource), 4),
            target_load=round(target.before.get(excess.metric, 0.0), 4),
            target_expected=round(target.after.get(excess.metric, 0.0), 4),
        )

    def _why_stuck(self, name: str, resource: Resource, reasons: Mapping[str, str | None]) -> str:
        pods = [pod for pod in self._view.pods.on(name) if reasons[pod.uid]]
        pods.sort(key=lambda pod: (-self._share(pod, resource), pod.name))
        too_little = f"the pods that may move would not take relief.margin, {self._settings.margin:.0%}, off it"
        if not pods:
            return f"{too_little}; too much of its {resource} is used outside them"
        named = "; ".join(f"{pod.namespace}/{pod.name} stays because {reasons[pod.uid]}" for pod in pods[:_PODS_NAMED])
        return f"{too_little}: {named}"


def _described(moves: Sequence[Move]) -> str:
    pods = ", ".join(f"{move.pod} to {move.target}" for move in moves)
    if moves[0].state == "shadow":
        return f"in shadow mode; relief would move {pods}"
    is_done = all(move.state == "ready" for move in moves)
    return f"relief has moved {pods}, which its readings have yet to show" if is_done else f"relief is moving {pods}"


def _reads_hot(load: NodeLoad) -> bool:
    """Return whether a fresh reading is over its threshold, without counting pods in flight."""
    return any(
        each.state == "fresh" and each.reading and each.threshold is not None and each.reading.value > each.threshold
        for each in load.metrics.values()
    )
