"""Plans the moves that cool the hot nodes, and says for every other hot node why not. Planning changes nothing."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.load.trial import Trial
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.moves import Move, MoveLog
from loadgate_policies.model.pods import Pod
from loadgate_policies.model.quantities import Resource, Resources
from loadgate_policies.relief.bounds import Pace, present_metrics, settings_of, why_nothing_moves
from loadgate_policies.relief.candidates import Candidates, why_left_alone
from loadgate_policies.relief.targets import Target, Targets

_MOST_PODS = 10  # A node that needs more moves than this is not hot because of any of them.
_NEGLIGIBLE = 1e-9
_PODS_NAMED = 3


class Replacement(NamedTuple):
    """What the API server says that a pod's controller would make in its place."""

    pod: Pod
    workload_uid: str = ""


# A function that returns a pod's replacement, or why the pod must stay. It is asked only about the chosen pods.
Vet = Callable[[Pod], Replacement | str]
# A function like `Heat.why_not_yet`.
WhyNotYet = Callable[[str, str], str | None]


@dataclass
class Plan:
    moves: list[Move] = field(default_factory=list)  # those to start now
    stuck: dict[str, str] = field(default_factory=dict)  # for every other hot node, why it gets no new move


class _Excess(NamedTuple):
    metric: str
    load: float
    amount: float  # the cores or bytes to take off the node


class Planner:
    """Plans once, on the view as it is. `pending` holds the pods that have no node."""

    def __init__(
        self, view: LoadView, log: MoveLog, scheduler: str, vet: Vet, now: float, pending: Iterable[Pod] = ()
    ) -> None:
        self._view, self._log, self._vet, self._now = view, log, vet, now
        self._settings, self._pace = settings_of(view.policy), Pace.of(view.policy)
        self._candidates = Candidates(view, log, scheduler, pending, now)
        self._vetted: dict[str, Replacement | str] = {}  # by pod uid
        self._open = [move for move in log.moves if move.is_open]
        self._free_turns = self._settings.max_moves - sum(move.is_under_way for move in log.moves)
        self._earlier: dict[str, list[Move]] = {}  # by source
        for move in log.moves:
            is_shown = move.state == "shadow" and not view.policy.moves_pods and now < move.deadline
            if move.is_open or is_shown:
                self._earlier.setdefault(move.source, []).append(move)

    @cached_property
    def _targets(self) -> Targets:
        return Targets(self._view, self._open, self._now)

    def plan(self, why_not_yet: WhyNotYet, halted: str | None = None) -> Plan:
        """`halted` is a reason to move nothing that only the caller can know."""
        view, plan = self._view, Plan()
        names = {name for name, load in view.loads.items() if load.hot_metric or _reads_hot(load)}
        sources = sorted(names | (self._earlier.keys() & view.loads.keys()), key=lambda n: (-view.loads[n].pressure, n))
        halted = halted or (why_nothing_moves(view, self._log) if sources else None)
        for name in sources:
            outcome = halted or why_left_alone(view.loads[name].node) or self._relieve(name, why_not_yet)
            if not isinstance(outcome, str):
                plan.moves += outcome
            elif name in names:
                plan.stuck[name] = outcome
        return plan

    def why_not_now(self, move: Move) -> str | None:
        """Prove a planned move again, just before its eviction. The log must be without it."""
        view, pod = self._view, self._view.pods.get(move.uid)
        if pod is None or move.source not in view.loads:
            return "the pod has gone"
        load = view.loads[move.source]
        found = load.metrics.get(move.metric)
        resources = [each for each, name in present_metrics(view.policy, load).items() if name == move.metric]
        if not (resources and found and found.projected is not None and found.threshold is not None):
            return "its node has no fresh reading"
        if found.projected <= self._settings.level(view.policy.metrics[move.metric], found.threshold):
            return "its node has cooled"
        reason = why_nothing_moves(view, self._log) or why_left_alone(load.node)
        if reason := reason or self._candidates.why_it_stays(pod, resources):
            return reason
        if isinstance(vetted := self._vet(pod), str):
            return vetted
        target = self._targets.find(pod, vetted.pod, self._use_after(pod, vetted.pod), (), only=move.target)
        return target if isinstance(target, str) else None

    def _relieve(self, name: str, why_not_yet: WhyNotYet) -> list[Move] | str:
        earlier = self._earlier.get(name, [])
        if shown := [move for move in earlier if move.state == "shadow"]:
            return f"in shadow mode; relief would move {', '.join(move.pod for move in shown)}"
        if isinstance(excess := self._excess(name, earlier, why_not_yet), str):
            return excess
        if self._free_turns <= 0:
            return f"it waits its turn, because relief.maxMoves is {self._settings.max_moves}"
        if isinstance(chosen := self._vetted_choice(name, excess), str):
            return chosen
        # Further replicas of a workload, and moves beyond maxMoves, are planned again when their turn comes.
        firsts = [move for move in chosen if move is next(m for m in chosen if m.workload == move.workload)]
        starting, load = firsts[: self._free_turns], chosen[0].source_load
        for move in starting:
            move.source_load, move.source_expected = load, round(load - (move.source_load - move.source_expected), 4)
            load = move.source_expected
            self._candidates.note(move)
            self._targets.add(move)
        self._free_turns -= len(starting)
        return starting

    def _excess(self, name: str, earlier: list[Move], why_not_yet: WhyNotYet) -> dict[Resource, _Excess] | str:
        """Return what to take off the node, or why nothing. The resource that is furthest over comes first."""
        policy, trial = self._view.policy, Trial(self._view, self._now)
        for move in earlier:
            trial.remove(move.uid)
        load, excess, reasons = trial.load_of(name), {}, []
        for resource, metric in present_metrics(policy, load).items():
            found, expected = load.metrics[metric], [move.source_expected for move in earlier if move.metric == metric]
            if found.projected is None or found.threshold is None:
                continue
            # A reading trails an eviction, and must not cause another for the same load.
            value, goal = (
                min((found.projected, *expected)),
                self._settings.level(policy.metrics[metric], found.threshold),
            )
            if expected and value <= goal + _NEGLIGIBLE:
                reasons.append("its moves are under way, or its readings have yet to show them")
            elif not expected and value <= found.threshold:
                reasons += ["it is cooling already"] if found.reading and found.reading.value > found.threshold else []
            elif not expected and (reason := why_not_yet(name, metric)):
                reasons.append(reason)
            else:
                excess[resource] = _Excess(metric, value, (value - goal) * load.node.capacity.of(resource))
        if excess:
            return dict(sorted(excess.items(), key=lambda entry: -entry[1].amount / load.node.capacity.of(entry[0])))
        return reasons[0] if reasons else f"no pod's share of {load.hot_metric} is known"

    def _vetted_choice(self, name: str, excess: Mapping[Resource, _Excess]) -> list[Move] | str:
        """Choose pods until the API server has no objection to any of them."""
        staying = {
            pod.uid: reason
            for pod in self._view.pods.on(name)
            if (reason := self._candidates.why_it_stays(pod, excess))
        }
        while True:
            pods = self._view.pods.on(name)
            if (chosen := self._choose(pods, excess, staying)) is None:
                return self._why_stuck(name, next(iter(excess)), staying)
            unvetted = [pod for pod in pods if pod.uid not in self._vetted and any(m.uid == pod.uid for m in chosen)]
            if not unvetted:
                return chosen
            for pod in unvetted:
                if isinstance(vetted := self._vetted.setdefault(pod.uid, self._vet(pod)), str):
                    staying[pod.uid] = vetted

    def _choose(
        self, pods: Iterable[Pod], excess: Mapping[Resource, _Excess], staying: dict[str, str]
    ) -> list[Move] | None:
        """Return the fewest moves that take the excess off. A pod that turns out to have no target joins `staying`."""
        movable = [pod for pod in pods if pod.uid not in staying]
        uses, left = (
            {pod.uid: self._candidates.use_of(pod) for pod in movable},
            {r: e.amount for r, e in excess.items()},
        )
        chosen: list[Move] = []

        def order(pod: Pod) -> tuple[float, ...]:
            # Of the pods that finish the job, the least disruptive is first. Of the others, the one that does most.
            parts = [uses[pod.uid].of(resource) / amount for resource, amount in left.items()]
            done = sum(min(1.0, part + _NEGLIGIBLE) for part in parts)
            return -done, pod.priority, pod.eviction.cost, sum(parts)

        while left:
            if len(chosen) == _MOST_PODS or any(
                sum(uses[pod.uid].of(resource) for pod in movable) < amount * (1 - _NEGLIGIBLE)
                for resource, amount in left.items()
            ):
                return None
            movable.remove(pod := min(movable, key=order))
            if self._candidates.allowance(pod) <= sum(move.siblings == pod.siblings for move in chosen):
                staying[pod.uid] = "too many of its workload's pods would have to move"
            elif isinstance(move := self._move(pod, excess, chosen), str):
                staying[pod.uid] = move
            else:
                chosen.append(move)
                rest = {resource: amount - uses[pod.uid].of(resource) for resource, amount in left.items()}
                left = {r: amount for r, amount in rest.items() if amount > _NEGLIGIBLE * excess[r].amount}
        return chosen

    def _use_after(self, pod: Pod, new: Pod) -> Resources:
        """Return what the replacement may use: as much as the pod does, or as its siblings do."""
        usual = self._view.sizing.use(Pod("", owner=new.owner, workload=new.workload, requests=new.requests))
        is_usual_known = pod.role in self._view.sizing.learned
        return Resources(*map(max, self._candidates.use_of(pod), usual if is_usual_known else Resources()))

    def _move(self, pod: Pod, excess: Mapping[Resource, _Excess], chosen: list[Move]) -> Move | str:
        vetted = self._vetted.get(pod.uid)
        new, workload_uid = vetted if isinstance(vetted, Replacement) else Replacement(pod)
        use = self._use_after(pod, new)
        target = self._targets.find(pod, new, use, chosen)
        if not isinstance(target, Target):
            return target
        resource, (metric, load, _) = next(iter(excess.items()))
        load = chosen[-1].source_expected if chosen else load
        share = self._candidates.use_of(pod).of(resource) / self._view.loads[pod.node].node.capacity.of(resource)
        return Move(
            time=self._now,
            changed=self._now,
            deadline=self._now + self._pace.patience,
            pod=f"{pod.namespace}/{pod.name}",
            uid=pod.uid,
            workload=str(pod.owner),
            workload_uid=workload_uid,
            siblings=pod.siblings,
            newest_sibling=max(each.created or 0 for each in self._candidates.replicas[pod.owner]),
            priority=new.priority,
            requests=new.requests,
            other_requests=dict(new.constraints.other_requests),
            use=use,
            source=pod.node,
            target=target.node,
            metric=metric,
            source_load=round(load, 4),
            source_expected=round(load - share, 4),
            target_load=round(target.before.get(metric, 0.0), 4),
            target_expected=round(target.after.get(metric, 0.0), 4),
        )

    def _why_stuck(self, name: str, resource: Resource, staying: Mapping[str, str]) -> str:
        pods = [pod for pod in self._view.pods.on(name) if pod.uid in staying]
        pods.sort(key=lambda pod: (-self._candidates.use_of(pod).of(resource), pod.name))
        if not pods:
            return f"moving its pods would not cool it, because too much of its {resource} is used outside them"
        named = "; ".join(f"{pod.namespace}/{pod.name} stays because {staying[pod.uid]}" for pod in pods[:_PODS_NAMED])
        return f"the pods that may move would not cool it: {named}"


def _reads_hot(load: NodeLoad) -> bool:
    return any(
        each.state == "fresh" and each.reading and each.threshold is not None and each.reading.value > each.threshold
        for each in load.metrics.values()
    )
