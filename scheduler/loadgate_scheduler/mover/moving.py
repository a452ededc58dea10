"""Carries out relief's plans.

Each round writes the record of moves first, and then makes the pods agree with it. Every write names the version of the
record that was read, so of two movers that both believe they lead, only one gets that far. A mover that dies at any
step leaves a record and pods from which the next one goes on, or from which the annotator gives the pod back.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from loadgate_cluster import logs
from loadgate_cluster.api.client import ApiError
from loadgate_cluster.api.evictions import Forbidden, evict, evict_released
from loadgate_cluster.api.releasing import give_back, release
from loadgate_cluster.api.sizes import joined
from loadgate_cluster.api.statuses import ExtenderStatus, StatusStore, status_name
from loadgate_cluster.relief import MoveChecker, why_extender_unreliable
from loadgate_cluster.runtime.leases import Lease, LeaseSpec
from loadgate_cluster.runtime.reloading import PolicyFile
from loadgate_cluster.state import ClusterState
from loadgate_policies.load.departures import adopt
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.moves import Move, MoveLog
from loadgate_policies.policy.schema import Policy
from loadgate_policies.relief.bounds import Timing, settings_of, why_stopped
from loadgate_policies.relief.heat import Heat
from loadgate_policies.relief.outcomes import follow_moves
from loadgate_policies.relief.planner import Planner
from loadgate_policies.routing.routes import Liveness, Routing
from loadgate_policies.sizes.learning import usable_sizes
from loadgate_scheduler.mover.reporting import Reporter

STEP = 0.25
_PLANS_PER_PERIOD = 4
_WHILE_UNDER_WAY = 1.0  # the most seconds between two rounds, so that a move that goes wrong is soon undone
_IDLE_PER_PLANNING_SECOND = 4  # After a slow round, the mover waits this many times as long.


class SchedulerLeases(NamedTuple):
    """Where the scheduler's Lease may be. A scheduler without leader election has none."""

    places: Sequence[Lease]
    required: bool

    def read(self) -> Lease | None:
        for lease in self.places:
            with suppress(ApiError):
                if lease.read() != LeaseSpec():
                    return lease
        return self.places[0] if self.required else None


class Mover:
    """Each round follows the open moves, finishes or undoes those that are due, and starts new ones."""

    def __init__(
        self,
        policy_file: PolicyFile,
        state: ClusterState,
        routing: Routing,
        leases: SchedulerLeases,
        leading: Callable[[], bool],
        reporter: Reporter,
    ) -> None:
        self._policy_file, self._state, self._scheduler, self._leases = policy_file, state, routing.scheduler, leases
        self._cluster, self._clock, self._leading = state.cluster, state.cluster.clock, leading
        # The lock is held for the whole of the planning, with its requests. That delays only the watches.
        self._lock, self._view = threading.Lock(), LoadView(policy_file.policy)
        self._heat, self._checker = Heat(self._view), MoveChecker(state.cluster, routing)
        state.feed(self._view, self._lock)
        self._record = StatusStore(state.cluster, state.namespace, MoveLog)
        self._extender = StatusStore(state.cluster, state.namespace, ExtenderStatus)
        self._reporter = reporter

    def set_policy(self, policy: Policy) -> None:
        with self._lock:
            self._view.set_policy(policy, self._clock.now())

    def step(self) -> float | None:
        """Run one round, and return the seconds until the next. Return None while the sizes are still being listed."""
        began, interval = self._clock.cpu_time(), self._view.policy.shortest_period / _PLANS_PER_PERIOD
        if not self._update_sizes():
            return None
        try:
            if any(move.is_under_way for move in self._round().moves):
                interval = min(interval, _WHILE_UNDER_WAY)
        except ApiError as error:
            if isinstance(error, Forbidden) and self._checker.dry_runs and not self._view.policy.moves_pods:
                # In shadow mode the chart grants dry runs only if an admission policy can refuse the real requests.
                logs.warning("going on without dry runs", error=error)
                self._checker.dry_runs = False
                return STEP
            self._reporter.note_halt(f"the mover cannot go on: {error}")
            logs.recurring("the mover cannot go on", error=error)
        return max(STEP, interval, _IDLE_PER_PLANNING_SECOND * (self._clock.cpu_time() - began))

    def _update_sizes(self) -> bool:
        """Apply the table of sizes. Return False if its first list has neither arrived nor failed yet."""
        policy, now, table = self._view.policy, self._clock.now(), self._state.size_table(None)
        learned = usable_sizes(policy, joined(table.listed() if policy.sizes else ()), now)
        with self._lock:
            self._view.use_sizes(learned, {}, now)
        return table.attempted or not policy.sizes

    def _round(self) -> MoveLog:
        log, extender = self._record.read(None) or MoveLog(), self._extender.read(None)
        halted, pending = self._why_halted(extender), self._state.pending_pods.all()
        with self._lock:
            view, now = self._view, self._clock.now()
            view.advance(now)
            adopt(view, extender.departures if extender else (), now)
            progress = follow_moves(view, log, pending, self._scheduler, now, self._heat.hot_since)
            self._checker.dry_runs |= view.policy.moves_pods
            check = self._checker.for_one_plan(settings_of(view.policy).max_moves, self._refusal_lifetime())
            planner = Planner(view, log, self._scheduler, check, now, pending, self._heat.hot_since)
            plan = planner.plan(self._heat.why_not_yet, halted)
            policy, waits, released = view.policy, self._heat.not_yet_due(), list(view.pods.released.values())
        started = log.start(plan.moves, now) if policy.moves_pods else []
        shown = [] if policy.moves_pods else log.show(plan.moves, now)
        if not (self._record.damage or (self._leading() and self._record.write(None, log))):
            self._reporter.note_halt("the mover cannot write its record of moves")
            return log
        under_way = {move.uid for move in log.moves if move.is_under_way}
        give_back(self._cluster, (pod for pod in released if pod.uid not in under_way and not pod.terminating))
        self._reporter.note_round(log, plan, waits, halted, why_stopped(policy, log))
        for move in (*progress.changed, *shown):
            self._reporter.announce(move)
        for move in progress.proven:
            if self._leading() and (obstacle := evict_released(self._cluster, move)):
                logs.debug("a released pod cannot be evicted yet", pod=move.pod, reason=obstacle)
        for move in started:
            self._start(log, move)
        return log

    def _why_halted(self, extender: ExtenderStatus | None) -> str | None:
        if self._record.damage:
            # Without the record, the limits on moves would start from nothing.
            name = status_name(MoveLog, None)
            logs.recurring("the record of moves is damaged, so no pod is moved", name=name, error=self._record.damage)
            return f"the ConfigMap {name} is damaged ({self._record.damage}); mend it, or remove its data"
        if self._view.policy.relief is None:
            return "the policy has no relief"
        if self._policy_file.is_paused:
            return "loadgate is paused"
        if (lease := self._leases.read()) and lease.liveness() is not Liveness.LIVE:
            return f"the scheduler {self._scheduler} is not running"
        return why_extender_unreliable(extender, self._cluster.server_time())

    def _refusal_lifetime(self) -> float:
        return max(settings_of(self._view.policy).after, Timing.of(self._view.policy).period)

    def _start(self, log: MoveLog, move: Move) -> None:
        """Release or evict the move's pod. If the API server does not answer, the move stays open and is followed."""
        namespace, _, name = move.pod.partition("/")
        refusal = None if self._leading() else "this mover no longer leads"
        if not refusal and not move.starts_first:
            refusal = evict(self._cluster, namespace, name, {"uid": move.uid}, dry_run=False)
        elif not refusal:
            try:
                release(self._cluster, move)
            except ApiError as error:
                if not 400 <= error.status < 500:
                    raise
                refusal = f"it could not be released from its ReplicaSet: {error}"
        if refusal:
            logs.info("a move could not start", pod=move.pod, reason=refusal)
            self._checker.refuse(move.siblings, refusal, self._refusal_lifetime())
            log.cancel(move)
            self._record.write(None, log)
        else:
            self._reporter.announce(move)
