"""Relief's timeouts, and the bounds on how many pods it moves."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

from loadgate_policies.load.projection import NodeLoad
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.moves import Move, MoveLog
from loadgate_policies.model.quantities import RESOURCES, Resource
from loadgate_policies.model.readings import format_time
from loadgate_policies.policy.schema import Policy
from loadgate_policies.policy.sections import Relief
from loadgate_policies.sizes.kinds import PODS_SHARE_OF_READING

HISTORY_IN_READY_TIMEOUTS = 24
_FAILURES_TO_STOP = 3
_FAILURES_OF_ONE_NODE = 2  # One may be bad luck, as when other load arrived at the same time.
# No more than this many times `maxMoves` await their verdict. The record of moves has room for that many.
_TIMES_MAX_MOVES = 4
_MAX_STALE = 0.2  # a share of a pool's nodes that are in service


def settings_of(policy: Policy) -> Relief:
    """Return the policy's relief settings, or the defaults, so that a report can show what relief would do."""
    return policy.relief or Relief()


def metrics_to_relieve(policy: Policy, load: NodeLoad) -> dict[Resource, str]:
    """Return, for CPU and for memory, the node's most up-to-date metric that has a threshold.

    Relief acts only on these. A pod's share of a metric with no resource is not known, and a metric of past peaks stays
    high after the pod that caused them has left.
    """
    found: dict[Resource, str] = {}
    for resource in RESOURCES:
        for name in policy.metrics_of(resource):
            if name in load.metrics and load.metrics[name].threshold is not None:
                found.setdefault(resource, name)
    return found


def pods_account_for(view: LoadView, name: str, metric: str) -> bool:
    """Return whether the measured use of a node's pods explains its load, so that the formula is not the cause."""
    load = view.loads.get(name)
    if not (load and (found := load.metrics.get(metric)) and found.projected is not None):
        return False
    resource = view.policy.metrics[metric].resource or "cpu"
    in_use = found.projected * load.node.capacity.of(resource)
    return view.sizing.learned_use(view.pods.on(name), resource) >= PODS_SHARE_OF_READING * in_use


class Timing(NamedTuple):
    """How long relief waits for each thing, in seconds. All of these follow from the policy's durations."""

    period: float  # between two readings
    settling: float  # until the readings show the whole effect of a move
    ready_timeout: float  # for a replacement to become ready
    history: float  # for which a move stays on record, and limits further moves of its workload

    @classmethod
    def of(cls, policy: Policy) -> "Timing":
        metrics = [policy.metrics[names[0]] for names in map(policy.metrics_of, RESOURCES) if names]
        settling = max((metric.window + 2 * metric.period for metric in metrics), default=policy.shortest_period)
        ready_timeout = settings_of(policy).after + settling
        return cls(policy.shortest_period, settling, ready_timeout, HISTORY_IN_READY_TIMEOUTS * ready_timeout)


def _failures(log: MoveLog) -> list[Move]:
    """Return the latest failed move of each cause, oldest first, if there are more causes than moves that helped."""
    failed = sorted((move for move in log.moves if move.state == "failed"), key=lambda move: move.changed)
    latest = sorted({move.blamed or move.uid: move for move in failed}.values(), key=lambda move: move.changed)
    return latest if len(latest) > sum(move.state == "helped" for move in log.moves) else []


def why_stopped(policy: Policy, log: MoveLog) -> str | None:
    """Return why the mover has stopped, if most of the recent moves have failed."""
    if len(failed := _failures(log)) < _FAILURES_TO_STOP:
        return None
    until, last = format_time(failed[-_FAILURES_TO_STOP].changed + Timing.of(policy).history), failed[-1]
    return f"relief has stopped until {until}, after moves failed for {len(failed)} causes; for {last.pod}, {last.note}"


class Bounds:
    """Tells, at one moment, which nodes may lose a pod and whether there is a turn for another move."""

    def __init__(self, view: LoadView, log: MoveLog, now: float) -> None:
        self._view, self._log, self._now = view, log, now
        self._stopped = "a named release has no mover" if view.policy.name else why_stopped(view.policy, log)
        self._open = [move for move in log.moves if move.is_open]
        self._failed_to_cool = Counter(m.source for m in log.moves if m.state == "failed" and m.blamed == m.source)

    def why_no_move_off(self, name: str) -> str | None:
        if self._stopped:
            return self._stopped
        if self._failed_to_cool[name] >= _FAILURES_OF_ONE_NODE:
            return "earlier moves did not cool it; check that its readings are right"
        is_stale = self._view.policy.pool_name(self._view.loads[name].node) in self._stale_pools
        return "over a fifth of the nodes in its pool have no fresh reading" if is_stale else None

    def why_no_turn(self, starting: int) -> str | None:
        """Return why no more moves may start, beside so many that are about to."""
        most = settings_of(self._view.policy).max_moves
        if self._turns_taken + starting >= most or len(self._open) + starting >= _TIMES_MAX_MOVES * most:
            return f"other moves have to show their effect first, because relief.maxMoves is {most}"
        # Moves that start together end at about the same time. The first failure must not make room for another.
        failed = _failures(self._log)
        if failed and any(move.time < failed[-1].changed for move in self._open):
            return "a move has just failed, so the others have to show their effect first"
        return None

    @cached_property
    def _turns_taken(self) -> int:
        """Count the moves under way, and those for which only the readings to come can rule out a wrong formula."""
        return sum(
            move.is_under_way or not pods_account_for(self._view, move.source, move.metric) for move in self._open
        )

    @cached_property
    def _stale_pools(self) -> set[str | None]:
        nodes, stale = Counter[str | None](), Counter[str | None]()
        # A node that has just joined has had no time for a reading, and it is where a hot pool's pods will go.
        joined_by = self._now - Timing.of(self._view.policy).settling
        for load in self._view.loads.values():
            if not load.node.out_of_service and load.node.created <= joined_by:
                nodes[pool := self._view.policy.pool_name(load.node)] += 1
                stale[pool] += any(m.state != "fresh" for m in load.metrics.values() if m.threshold is not None)
        return {pool for pool, count in stale.items() if count > _MAX_STALE * nodes[pool]}
