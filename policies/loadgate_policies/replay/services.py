"""kube-scheduler with loadgate's annotator, extender and mover. They run their real rules, with no network or clock."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from loadgate_policies.annotations.writes import plan_write
from loadgate_policies.cycle import Cycle
from loadgate_policies.load.columns import Floats, Indices
from loadgate_policies.load.inference import Inference
from loadgate_policies.load.view import LoadView
from loadgate_policies.model.keys import DEFAULT_SCHEDULER
from loadgate_policies.model.moves import MoveLog
from loadgate_policies.model.pods import Pod, Release, WaitNotes
from loadgate_policies.model.readings import Reading, format_reading
from loadgate_policies.placement.sample import STOCK_PERCENT
from loadgate_policies.placement.scores import STEP_POINTS
from loadgate_policies.placement.strategies import strategy_of
from loadgate_policies.policy.schema import Policy
from loadgate_policies.relief.heat import Heat
from loadgate_policies.relief.outcomes import follow_moves
from loadgate_policies.relief.planner import Planner, Replacement
from loadgate_policies.replay.cluster import NOWHERE, Cluster, Measurements, index_of_pod
from loadgate_policies.replay.kube_scheduler import KubeScheduler
from loadgate_policies.sizes.learning import learn, usable_sizes
from loadgate_policies.sizes.table import Table

# The extender recalls a pod within moments of its first refusal, long before the next step. The first recall may only
# have the scheduler try another sample of nodes. The second nominates a node.
_IMMEDIATE_RECALLS = 2


class Loadgate(KubeScheduler):
    """Places and moves pods as loadgate would under a policy. The policy is enforced, whatever its mode."""

    def __init__(self, cluster: Cluster, policy: Policy, seed: int = 0, sample_percent: int = STOCK_PERCENT) -> None:
        super().__init__(cluster, seed, sample_percent)
        self._policy = policy.model_copy(update={"mode": "enforce"})
        self._view = LoadView(self._policy, cluster.topology)
        for node in cluster.nodes:
            self._view.set_node(replace(node), cluster.now)  # The copy's annotations are changed in place.
        self._cycle, self._inference = Cycle(self._view), Inference()
        self._sizes: Table = {}
        self._annotated = -math.inf
        self._heat, self._moves = Heat(self._view), MoveLog()
        self._releasing: set[str] = set()  # the uids of the pods that are being moved in this step
        self._is_idle = False  # whether this step is skipped, because there is nothing to decide

    def observe(self) -> None:
        # A replay has no time in which both pods run. A released pod only steers its replacement, until the next step.
        for released in list(self._view.pods.released.values()):
            self._view.drop_pod(released, self.cluster.now)
        has_open_moves = any(move.is_open for move in self._moves.moves)
        measured = self.cluster.query(self._policy, has_open_moves=has_open_moves)
        self._is_idle = measured is None
        if measured is None:
            return
        now, recalls = self.cluster.now, self._cycle.recalls
        if measured.readings:
            self._annotate(measured.readings)
        if measured.use is not None or measured.infers_sizes:
            self._update_sizes(measured)
        self._view.advance(now)
        for uid in recalls.begin_round(now):
            self._recall(uid)

    def _annotate(self, readings: Mapping[str, Floats]) -> None:
        """Write the readings to the nodes' annotations, where the annotator would find them worth a write."""
        policy, now, pods_waiting = self._policy, self.cluster.now, len(self._cycle.recalls) > 0
        # If the steps are so long that the last readings are expiring, every node is written, which needs no plan.
        is_due = all(now - self._annotated >= policy.metrics[name].max_age for name in readings)
        self._annotated, keys = now, [policy.key(name) for name in readings]
        for name, values in zip(self.cluster.names, np.column_stack(list(readings.values())).tolist(), strict=True):
            if (load := self._view.loads.get(name)) is None:
                continue
            if is_due:
                known = ((key, value) for key, value in zip(keys, values, strict=True) if not math.isnan(value))
                written = {key: format_reading(Reading(round(value, 4), now)) for key, value in known}
            else:
                measured = {
                    m: Reading(value, now) for m, value in zip(readings, values, strict=True) if not math.isnan(value)
                }
                write = plan_write(policy, load.node, measured, now=now, pods_waiting=pods_waiting)
                written = {key: text for key, text in write.annotations.items() if text} if write else {}
            if written:
                load.node.annotations = {**load.node.annotations, **written}
                self._view.reassess(name, now)

    def _update_sizes(self, measured: Measurements) -> None:
        """Learn sizes as the annotator does, and infer the others as the extender does."""
        view, now = self._view, self.cluster.now
        if self._policy.sizes and measured.use is not None:
            self._sizes = learn(self._policy.sizes, self._sizes, measured.pods, measured.use, now)
        learned, inferred = usable_sizes(self._policy, self._sizes, now), view.sizing.inferred
        if measured.infers_sizes:
            inferred = self._inference.update(view.snapshot(), learned, now)
        view.use_sizes(learned, inferred, now)

    def _recall(self, uid: str) -> bool:
        """Change a waiting pod as the extender would. Return whether the scheduler is to try the pod again at once."""
        pending, pod, now = self.cluster.pending, index_of_pod(uid), self.cluster.now
        if (recall := self._cycle.recalls.plan(uid, now)) is None:
            return False
        notes = WaitNotes(recalled_to=recall.nominate, recalled_at=now)
        pending[pod] = replace(pending[pod], nominated=recall.nominate, wait=notes)
        return recall.retry

    def pods_to_evict(self) -> list[int]:
        """Take a round of the mover, if the policy has relief."""
        if self._policy.relief is None or self._is_idle:
            return []
        now, pending = self.cluster.now, self.cluster.pending.values()
        follow_moves(self._view, self._moves, pending, DEFAULT_SCHEDULER, now, self._heat.hot_since)
        planner = Planner(self._view, self._moves, DEFAULT_SCHEDULER, Replacement, now, pending, self._heat.hot_since)
        moves = self._moves.start(planner.plan(self._heat.why_not_yet).moves, now)
        self._releasing = {move.uid for move in moves if move.starts_first}
        return [index_of_pod(move.uid) for move in moves]

    def choose(self, pod: int, feasible: Indices) -> int:
        node, uid = super().choose(pod, feasible), self.cluster.pending[pod].uid
        if uid in self._cycle.recalls.take_newcomers():
            for _ in range(_IMMEDIATE_RECALLS):
                if node != NOWHERE or not self._recall(uid):
                    break
                node = super().choose(pod, feasible)
        return node

    def filter_and_score(self, pod: int, nodes: Indices) -> tuple[Indices, Floats]:
        """Call the extender's filter, and ask for its scores if more than one node passes."""
        cluster, pending = self.cluster, self.cluster.pending[pod]
        offered = self._cycle.filter(pending, [cluster.names[node] for node in nodes.tolist()], cluster.now).offered
        self._cycle.follow_up()
        scores = self._cycle.prioritize(pending, offered, cluster.now) if len(offered) > 1 else {}
        self._cycle.follow_up()
        points = STEP_POINTS * np.array([scores.get(name, 0) for name in offered], float)
        return np.array([cluster.index_of[name] for name in offered], np.intp), points

    def stock_points(self, pod: int, nodes: Indices) -> Floats | float:
        # The scheduler configuration that loadgate generates for `pack` turns those plugins off.
        return 0.0 if strategy_of(self._policy).packs else super().stock_points(pod, nodes)

    def on_node_change(self, node: int) -> None:
        if self.cluster.has_node[node]:
            self._view.set_node(replace(self.cluster.nodes[node]), self.cluster.now)
        else:
            self._view.drop_node(self.cluster.names[node])

    def on_binding(self, pod: int, node: int) -> None:
        self._view.set_pod(self.cluster.bound[pod], self.cluster.now)

    def on_deletion(self, pod: int, deleted: Pod) -> None:
        if deleted.uid in self._releasing:
            self._view.set_pod(replace(deleted, siblings="", release=Release("", math.inf, "", "")), self.cluster.now)
        elif deleted.node:
            self._view.drop_pod(deleted, self.cluster.now)
        else:
            self._cycle.recalls.stop_following(deleted.uid)
